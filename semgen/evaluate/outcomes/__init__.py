"""Scores published pools against the clicks that followed, and compares them."""
