"""Marks the columns that Spark can't read, so that they are an error only where they are used."""

from pyspark.sql import Column
from pyspark.sql import functions as F

# The metadata of a top-level column: the cause and remedy for each unreadable dotted name in it.
UNREADABLE = "semgen.unreadable"
REPEATED_NAME = "its name is repeated, in the same or another letter case. Rename the others."


def describe_unreadable_column(name: str, reason: str) -> str:
    """Return the error message for the column `name`, which `reason` makes unreadable."""
    return f"Column '{name}' can't be read: {reason}"


def build_placeholder(name: str, reason: str) -> Column:
    """Build a column `name` that raises an error with `reason` if a query reads it."""
    error = F.raise_error(describe_unreadable_column(name, reason))
    return error.cast("string").alias(name, metadata={UNREADABLE: {name: reason}})
