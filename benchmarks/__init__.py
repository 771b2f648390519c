"""Benchmarks of semgen against its peers. See docs/benchmarks.md."""
