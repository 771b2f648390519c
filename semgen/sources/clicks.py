"""Reads the clicks of a period in one scan, and counts the rows that it drops."""

import datetime as dt
import logging
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from semgen.config.sources import ClicksConfig
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.activity import UserActivity
from semgen.sources.events import parse_event
from semgen.sources.item_index import left_join_item_index
from semgen.sources.outliers import Outlier
from semgen.sources.tables import (
    TEXT,
    UNDECODED,
    SourceTable,
    apply_predicate,
    build_encoding_error,
    build_row_error,
    translate_read_errors,
)
from semgen.sources.tie_order import SEQUENCE, compute_tie_order, parse_sequence
from semgen.sources.timestamps import parse_click_time, to_date
from semgen.spark.columns import EVENT, ITEM, ITEM_ID, TIE_ORDER, TS, USER_ID, list_click_columns
from semgen.spark.expressions import to_local_day
from semgen.spark.scope import SparkScope, count_task_slots

log = logging.getLogger(__name__)

_QUARTER_HOUR_MICROS = 15 * 60 * 10**6
_MAX_NAMED_OUTLIERS = 20


@dataclass(frozen=True)
class ClickLog:
    """The usable clicks of a period, and their counts."""

    # user_id, item, ts (microseconds since the epoch), tie_order, event; without `outliers`
    rows: DataFrame
    all_rows: DataFrame  # with `outliers`, whose clicks count only for their own lists
    daily_counts: dict[dt.date, int]  # of `all_rows`, for each date that has clicks
    ordinary_daily_counts: dict[dt.date, int]  # the same, of `rows`
    daily_dropped_counts: dict[dt.date, int]  # of the dropped rows that have a time
    latest_ts: int
    dropped_counts: dict[str, int]  # the count of dropped rows, by reason
    source_rows: DataFrame  # the source rows after `where` and partition pruning
    users: UserActivity
    outliers: tuple[Outlier, ...] = ()
    event_warnings: tuple[str, ...] = ()  # about the named event types that no click has

    @property
    def count(self) -> int:
        return sum(self.daily_counts.values())

    @property
    def outlier_ids(self) -> list[object]:
        return [outlier.user_id for outlier in self.outliers]

    @property
    def warnings(self) -> list[str]:
        """The warnings about the event types and the first outliers."""
        named_outliers = self.outliers[:_MAX_NAMED_OUTLIERS]
        return [*self.event_warnings, *(outlier.format_warning() for outlier in named_outliers)]

    def exclude_outliers(self, max_share: float | None, timezone: str) -> ClickLog:
        """Remove the outliers under `max_share` from `rows`, and count the rest in `timezone`."""
        if not (outliers := self.users.find_outliers(max_share)):
            return self
        rows = self.all_rows.where(~F.col(USER_ID).isin([entry.user_id for entry in outliers]))
        counts = {day.date: day.rows for day in count_clicks_by_day(rows, timezone)}
        return replace(self, rows=rows, ordinary_daily_counts=counts, outliers=tuple(outliers))


def read_clicks(
    scope: SparkScope,
    table: SourceTable,
    settings: ClicksConfig,
    items: DataFrame,
    start: RunDate | None,
    cutoff: RunDate,
    days_after: int = 0,
) -> ClickLog:
    """Read the clicks of `table` from `start` until `days_after` days after `cutoff`, exclusive.

    `start=None` reads all history. `items` maps `item_id` to `item`. The rows are cached in
    `scope`, and `settings` names their columns and filters.
    """
    end = cutoff.add_days(days_after)
    with translate_read_errors("clicks", settings.where):
        labelled = scope.cache(label_clicks(table, settings, items, start, end))
        days = count_clicks_by_day(labelled, end.timezone, "is_dropped")
        usable_days = [day for day in days if not day.is_dropped]
        reasons = _count_drop_reasons(labelled) if len(usable_days) < len(days) else {}

    if "encoding" in reasons:
        raise build_encoding_error("clicks", reasons["encoding"].sample)
    if "rounded" in reasons:
        raise InputError(
            f"The clicks table has the ID '{reasons['rounded'].sample}', a long number that a "
            "spreadsheet has rounded.\nExport the table again, with the ID columns as text."
        )
    warnings = [
        f"{row.rows:,} "
        + _DROP_MESSAGES[reason].format(sample=row.sample or "", ts=settings.columns.ts)
        for reason, row in sorted(reasons.items())
    ]
    if not usable_days:
        period = f"from {start.date} to" if start else "before"
        remedy = "\n".join(warnings) or "Check --date, clicks.source and clicks.where."
        raise InputError(f"There are no clicks to use {period} {end.date}.\n{remedy}")
    for warning in warnings:
        log.warning("Dropped: %s", warning)
    # Each task aggregates its clicks before a shuffle, so few large tasks shuffle the least data.
    rows = select_usable_clicks(labelled).coalesce(count_task_slots(scope.spark))
    daily_counts = {day.date: day.rows for day in usable_days}
    return ClickLog(
        rows=rows,
        all_rows=rows,
        daily_counts=daily_counts,
        ordinary_daily_counts=daily_counts,
        daily_dropped_counts={day.date: day.rows for day in days if day.is_dropped and day.latest},
        latest_ts=max(day.latest for day in usable_days),
        dropped_counts={reason: row.rows for reason, row in reasons.items()},
        source_rows=_filter_source_rows(table, settings, start, end),
        users=UserActivity(scope, labelled, daily_counts, cutoff),
    )


def label_clicks(
    table: SourceTable,
    settings: ClicksConfig,
    items: DataFrame,
    start: RunDate | None,
    end: RunDate,
) -> DataFrame:
    """Return the click columns, `error` and `is_dropped` for the rows of `table`.

    Rows outside the period from `start` to `end` are removed, unless their time can't be parsed.
    `settings` and `items` are as in `read_clicks`.
    """
    names = settings.columns
    ts = parse_click_time(table, settings)
    rows = _filter_source_rows(table, settings, start, end)
    is_in_period = ts < F.timestamp_micros(F.lit(end.micros))
    if start:
        is_in_period &= ts >= F.timestamp_micros(F.lit(start.micros))
    raw_ts = table.require_column(names.ts, "clicks.columns.ts")[0].cast("string")
    clicks = rows.where(ts.isNull() | is_in_period).select(
        table.require_id_column(names.user_id, "user_id").alias(USER_ID),
        table.require_id_column(names.item_id, "item_id").alias(ITEM_ID),
        F.unix_micros(ts).alias(TS),
        F.when(ts.isNull(), raw_ts).alias("unparsed_ts"),
        parse_event(table, names).alias(EVENT),
        parse_sequence(table, names).alias(SEQUENCE),
    )
    indexed = left_join_item_index(clicks, items)
    return _add_row_errors(indexed.withColumn(TIE_ORDER, compute_tie_order(names)))


def select_usable_clicks(labelled: DataFrame) -> DataFrame:
    """Return the click columns of the rows of `labelled` that are not dropped."""
    return labelled.where(~F.col("is_dropped")).select(*list_click_columns())


def _count_drop_reasons(labelled: DataFrame) -> dict[str, Row]:
    errors = labelled.where("is_dropped").select("error.*").groupBy("kind")
    counts = errors.agg(F.count("*").alias("rows"), F.min("value").alias("sample"))
    return {row.kind: row for row in counts.collect()}


_DROP_MESSAGES = {
    "null_key": "rows have no user_id or no item_id.",
    "unreadable_time": "rows have no time in '{ts}', or one that can't be read, such as "
    "'{sample}'. For text that isn't ISO, set clicks.options.timestampFormat.",
    "unknown_item": "rows have an item_id that is not in the items table, such as '{sample}'.",
}


def _add_row_errors(clicks: DataFrame) -> DataFrame:
    """Add `error`, the reason for dropping a row with the invalid value, and `is_dropped`."""
    user, item, is_unknown = F.col(USER_ID), F.col(ITEM_ID), F.col(ITEM).isNull()
    # Numeric IDs have no encoding errors, and casting them to text would double the scan time.
    user_text, item_text = (
        F.col(name) if isinstance(clicks.schema[name].dataType, TEXT) else F.lit("")
        for name in (USER_ID, ITEM_ID)
    )
    errors: list[tuple[str, Column, Column]] = [
        ("null_key", user.isNull() | item.isNull(), F.lit("")),
        ("unreadable_time", F.col(TS).isNull(), F.col("unparsed_ts")),
        ("encoding", user_text.contains(UNDECODED), user),
        ("encoding", is_unknown & item_text.contains(UNDECODED), item),
        ("rounded", _is_rounded(user_text), user),
        ("rounded", is_unknown & _is_rounded(item_text), item),
        ("unknown_item", is_unknown, item),
    ]
    error = F.coalesce(
        *(F.when(condition, build_row_error(name, value)) for name, condition, value in errors)
    )
    return clicks.select(
        *list_click_columns(), error.alias("error"), F.isnotnull(error).alias("is_dropped")
    )


def _is_rounded(text: Column) -> Column:
    """Match scientific notation such as 1.23457E+11, to which many IDs round."""
    return text.contains("E+") & text.rlike(r"^\d([.,]\d+)?E\+\d\d$")


def _filter_source_rows(
    table: SourceTable, settings: ClicksConfig, start: RunDate | None, end: RunDate
) -> DataFrame:
    rows = apply_predicate(table.rows, settings.where, "clicks.where")
    if settings.date_column is None:
        return rows
    date = to_date(table.require_column(settings.date_column, "clicks.date_column")[0])
    # The partition dates may be in another time zone, up to 26 hours apart.
    is_near_period = date <= F.lit(end.add_days(1).date)
    if start:
        is_near_period &= date >= F.lit(start.add_days(-2).date)
    return rows.where(date.isNull() | is_near_period)


def count_clicks_by_day(clicks: DataFrame, timezone: str, *keys: str) -> list[Row]:
    """Count `clicks` by date in `timezone` and by `keys`.

    Each result has `keys`, `date`, `rows` (the count) and `latest` (the maximum ts).
    """
    # UTC offsets are multiples of 15 minutes, so one conversion for each such interval suffices.
    quarters = clicks.groupBy(*keys, F.expr(f"ts div {_QUARTER_HOUR_MICROS}")).agg(
        F.count("*").alias("rows"), F.max(TS).alias(TS)
    )
    date = F.date_from_unix_date(F.greatest(to_local_day(timezone), F.lit(0)).cast("int"))
    days = quarters.coalesce(1).groupBy(*keys, date.alias("date"))
    return days.agg(F.sum("rows").alias("rows"), F.max(TS).alias("latest")).collect()
