"""Simulated data, timing and process measurement, shared by the benchmarks."""
