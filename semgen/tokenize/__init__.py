"""Builds item vectors, and quantizes them to semantic IDs (SIDs)."""
