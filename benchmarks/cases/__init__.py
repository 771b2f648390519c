"""The measurements behind the rows of `benchmarks/run.py`."""
