"""Runs `train` and `run` on a small simulated shop."""
