"""Readers for the user's clicks, items and users tables."""
