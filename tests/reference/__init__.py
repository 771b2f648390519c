"""Slow, obvious versions of what semgen computes."""
