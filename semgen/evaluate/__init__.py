"""Offline evaluation, through the same search that serves the pools."""
