"""semgen's Delta tables: their specifications, commits and retention."""
