"""Trains a backbone on the items of the days after each of many past cutoffs."""
