"""Compares the users' values in each `match` column with the items'."""

import re
from collections.abc import Sequence

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.core.bundle_format import BundleContents
from semgen.core.match_columns import MatchColumn, format_match_value
from semgen.errors import InputError
from semgen.recall.requests import is_member
from semgen.spark.columns import format_match_column

_DELIMITER = "[|,;]"


def check_match_values(context: RunContext, contents: BundleContents, requests: DataFrame) -> None:
    """Warn in `context` about the users whose value no item has; refuse if no value matches.

    `requests` are those of the pools of `contents`.
    """
    for index, name in enumerate(contents.pools):
        for column in contents.get_match_columns(name):
            _check_column(context, f"pools.{name}.match", column, requests.where(is_member(index)))


def find_delimited_value(values: Sequence[str]) -> str | None:
    """Return the first of `values` that is a delimited list of others, such as 'a|b'."""
    known = set(values)
    for value in values:
        parts = [format_match_value(part) for part in re.split(_DELIMITER, value)]
        if len(parts) > 1 and known.issuperset(parts):
            return value
    return None


def _check_column(context: RunContext, key: str, column: MatchColumn, requests: DataFrame) -> None:
    value = F.col(format_match_column(column.user_column))
    # Every user would match the items that have one value, and silently lose all the others.
    delimited = find_delimited_value(column.values)
    if delimited and requests.where(value.rlike(_DELIMITER)).isEmpty():
        raise InputError(
            f"Column '{column.item_column}' of the items table has several values in one text, "
            f"such as '{delimited[:80]}', which {key} would match with no user.\n"
            "Store them as an array, or as a list in brackets, such as [a, b]."
        )
    item_values = context.spark.createDataFrame(pa.table({"known": column.values}))
    unmatched = F.when(F.isnull("known"), value)
    user_count, value_count, unmatched_count, example = (
        requests.join(F.broadcast(item_values), value == F.col("known"), "left")
        .agg(F.count("*"), F.count(value), F.count(unmatched), F.min(unmatched))
        .collect()[0]
    )
    if user_count and not value_count:
        context.record.warn(
            f"No user has a value in column '{column.user_column}', so {key} filters no list by it."
        )
    if not unmatched_count:
        return
    description = (
        f"a value in column '{column.user_column}', such as '{example[:80]}', that no item has in "
        f"column '{column.item_column}'"
    )
    if unmatched_count == value_count:
        raise InputError(
            f"Every user that {key} filters has {description}, whose values are such as "
            f"'{column.values[0][:80]}'.\nWrite the values alike in both tables, and an item's "
            "several values as an array."
        )
    context.record.warn(
        f"{unmatched_count:,} of {user_count:,} users have {description}, so {key} leaves their "
        "lists empty."
    )
