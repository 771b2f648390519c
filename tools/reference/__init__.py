"""Generates the pages in docs/reference from the source."""
