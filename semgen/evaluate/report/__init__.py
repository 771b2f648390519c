"""Presents results as one self-contained HTML page, and as tables for a terminal."""
