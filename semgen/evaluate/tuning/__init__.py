"""Sweeps a pool's parameters, selects a setting, and confirms it on other users."""
