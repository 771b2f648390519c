"""Counts, in one scan, the filled IDs and the event types of the columns that `init` considers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, Window
from pyspark.sql import functions as F

from semgen.sources.tables import SourceTable, translate_read_errors

MAX_EVENT_TYPES = 200  # listed for each column


@dataclass(frozen=True)
class ClickProfile:
    """What all rows of a clicks table contain."""

    filled_counts: dict[str, int]  # by ID column: the rows that have a value
    event_types: dict[str, list[str]]  # by event column: its types, the most frequent first
    event_type_counts: dict[str, int]  # by event column; may exceed `MAX_EVENT_TYPES`


def profile_clicks(
    table: SourceTable, id_names: Sequence[str], events: Mapping[str, Column]
) -> ClickProfile:
    """Profile the ID columns `id_names` of `table`, and the text columns `events`, by name."""
    values = [F.when(table.has_value(name), "") for name in id_names] + list(events.values())
    rows = []
    if values:
        pairs = table.rows.select(F.posexplode(F.array(values)).alias("index", "value")).dropna()
        column = Window.partitionBy("index")
        ranked = (
            pairs.groupBy("index", "value")
            .agg(F.count("*").alias("rows"))
            .select(
                "*",
                F.count("*").over(column).alias("values"),
                F.row_number().over(column.orderBy(F.desc("rows"), "value")).alias("rank"),
            )
        )
        with translate_read_errors("clicks"):
            rows = ranked.where(F.col("rank") <= MAX_EVENT_TYPES).collect()
    names = [*id_names, *events]
    profile = ClickProfile(
        dict.fromkeys(id_names, 0), {name: [] for name in events}, dict.fromkeys(events, 0)
    )
    for row in sorted(rows, key=lambda row: row.rank):
        name = names[row["index"]]
        if row["index"] < len(id_names):
            profile.filled_counts[name] = row.rows
        else:
            profile.event_types[name].append(row.value)
            profile.event_type_counts[name] = row["values"]
    return profile
