"""Reads the event type of each click, and validates the types that the config names."""

from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.config.sources import ClickColumns
from semgen.core.history_schema import encode_event
from semgen.errors import InputError
from semgen.sources.column_paths import normalize_column_name
from semgen.sources.labels import SCALAR_TYPE, find_optional_column, format_scalar
from semgen.sources.tables import SourceTable, translate_read_errors
from semgen.spark.columns import EVENT

_MAX_LISTED_TYPES = 30


def find_event_column(table: SourceTable, names: ClickColumns) -> Column | None:
    """Return the column `names.event` of `table` as text, or None if there is none."""
    if (typed_column := find_optional_column(table, names, "event")) is None:
        return None
    column, data_type = typed_column
    if isinstance(data_type, SCALAR_TYPE):
        return format_scalar(column, data_type)
    if "event" not in names.model_fields_set:  # such as a struct that holds the whole event
        return None
    raise InputError(
        f"Column '{names.event}' of the clicks table is {data_type.simpleString()}. "
        "Set clicks.columns.event to a column with one value for each click."
    )


def parse_event(table: SourceTable, names: ClickColumns) -> Column:
    """Return `encode_event` of the column `names.event` of `table`; 0 if it is null or absent."""
    text = find_event_column(table, names)
    return F.lit(0).cast("long") if text is None else F.coalesce(F.crc32(text), F.lit(0))


def require_event_column(
    table: SourceTable, names: ClickColumns, keys_by_type: Mapping[str, str]
) -> None:
    """Raise `InputError` if `keys_by_type` names a type, but `table` has no `names.event`."""
    if keys_by_type and find_event_column(table, names) is None:
        event_type, key = next(iter(keys_by_type.items()))
        raise InputError(
            f"{key} names the event type '{event_type}', but the clicks have no event column. "
            f"Their columns are: {table.listed_columns}.\nSet clicks.columns.event."
        )


def count_event_types(source_rows: DataFrame, event: Column) -> dict[str, int]:
    """Count `source_rows` by the text `event`, for the most frequent types, in that order."""
    counts = source_rows.select(event.alias(EVENT)).dropna().groupBy(EVENT).count()
    with translate_read_errors("clicks"):
        rows = counts.orderBy(F.desc("count"), EVENT).limit(_MAX_LISTED_TYPES).collect()
    return dict(map(tuple, rows))


def describe_missing_event_types(
    clicks: DataFrame, source_rows: DataFrame, event: Column, keys_by_type: Mapping[str, str]
) -> list[str]:
    """Return a warning for each type in `keys_by_type` that none of `clicks` has.

    A rare type may be missing from valid data. `InputError` is raised only for a misspelling: one
    that differs from an unnamed `event` of `source_rows` just in case, separators or a final s.
    """
    codes = {event_type: encode_event(event_type) for event_type in keys_by_type}
    named_clicks = clicks.where(F.col(EVENT).isin(*codes.values()))
    present_codes = {row[EVENT] for row in named_clicks.select(EVENT).distinct().collect()}
    missing_types = [event_type for event_type, code in codes.items() if code not in present_codes]
    if not missing_types:
        return []
    source_types = list(count_event_types(source_rows, event))
    listed_types = ", ".join(repr(text[:60]) for text in source_types) or "none"
    spellings = {_normalize_type(text): text for text in source_types if text not in codes}
    warnings = []
    for event_type in missing_types:
        message = (
            f"{keys_by_type[event_type]} names the event type '{event_type}', which no click of "
            f"this period has. The clicks table has: {listed_types}."
        )
        if spelling := spellings.get(_normalize_type(event_type)):
            raise InputError(f"{message}\nChange it to '{spelling}'.")
        warnings.append(message)
    return warnings


def _normalize_type(event_type: str) -> str:
    return normalize_column_name(event_type).removesuffix("s")
