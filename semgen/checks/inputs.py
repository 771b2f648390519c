"""The checks of the source tables' rows, columns and ID types."""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from semgen.checks.history import DatedValue
from semgen.errors import InputError, RefusedError
from semgen.run_date import RunDate

_MIN_LOST_CLICKS = 20
_MIN_FILLED_RATIO, _MIN_FILLED_SHARE = 0.5, 0.05


@dataclass(frozen=True)
class IdColumn:
    """An ID column of the output table at `location`."""

    location: str
    name: str
    stored_type: str | None  # None if the table doesn't exist yet
    source_type: str


def check_few_rows_dropped(
    usable_count: int,
    dropped_counts: Mapping[str, int],
    count_source_rows: Callable[[], int],
    max_dropped_share: float,
    recent_days: Iterable[tuple[dt.date, int, int]] = (),
) -> None:
    """Refuse if `dropped_counts` (by reason) exceed `max_dropped_share` beside `usable_count`.

    A row with an unreadable time may be from any period, so those are compared with the whole
    source. `count_source_rows` costs a scan, and is called only if that decides the outcome.

    The history dilutes one bad day, so each of `recent_days` (date, usable and dropped count)
    is also tested, with twice the limit and an allowance for noise.
    """
    dropped_count = sum(dropped_counts.values())
    untimed_count = dropped_counts.get("unreadable_time", 0)
    share = dropped_count / (dropped_count + usable_count)
    if share > max_dropped_share and untimed_count:
        timed_count = dropped_count - untimed_count
        share = timed_count / (timed_count + usable_count) + untimed_count / count_source_rows()
    reasons = ", ".join(f"{reason} {count:,}" for reason, count in dropped_counts.items())
    if share > max_dropped_share:
        raise RefusedError(
            f"{dropped_count:,} of {dropped_count + usable_count:,} clicks can't be used "
            f"({reasons}); checks.max_dropped_share={max_dropped_share:g}.\n"
            "Fix the source tables, or raise the limit if these rows are expected."
        )
    for date, usable, dropped in recent_days:
        allowed = max_dropped_share * (usable + dropped)
        if dropped > allowed + max(allowed, 3 * math.sqrt(dropped)):
            raise RefusedError(
                f"{dropped:,} of the {usable + dropped:,} clicks of {date} can't be used (in all: "
                f"{reasons}); checks.max_dropped_share={max_dropped_share:g}.\nFix the source "
                "tables. If these rows are expected, add --override few_rows_dropped."
            )


def check_clicks_in_window(latest_ts: int | None, run_date: RunDate, window_days: int) -> None:
    """Refuse unless `latest_ts`, the latest click before `run_date`, is within `window_days`."""
    if latest_ts is None or latest_ts < run_date.add_days(-window_days).micros:
        detail = ""
        if latest_ts:
            detail = (
                f": the latest is from {RunDate.from_micros(latest_ts, run_date.timezone).date}"
            )
        raise InputError(
            f"There are no clicks in the {window_days} days before {run_date.date}{detail}.\n"
            "Check --date and the clicks, or raise pcp.popularity_days."
        )


def check_history_intact(periods: Mapping[str, tuple[int, int]], min_share: float) -> None:
    """Refuse if one of `periods` has under `min_share` of the clicks that the served run read.

    `periods` has the current and the served count, by description.
    """
    for period, (count, served_count) in periods.items():
        if count < min_share * served_count and served_count - count >= _MIN_LOST_CLICKS:
            raise RefusedError(
                f"The clicks table has {count:,} clicks in {period}; the served run read "
                f"{served_count:,}.\nRestore them. If they were removed on purpose, add "
                "--override history_intact."
            )


def has_lost_values(filled_share: float, reference_share: float) -> bool:
    """Return whether a column's `filled_share` is far below its `reference_share`."""
    return (
        reference_share >= _MIN_FILLED_SHARE and filled_share < _MIN_FILLED_RATIO * reference_share
    )


def check_columns_intact(
    filled_shares: Mapping[str, float], references: Mapping[str, DatedValue]
) -> None:
    """Refuse if a column of `filled_shares`, by config key, lost most values of `references`."""
    for key, share in filled_shares.items():
        date, reference_share = references.get(key, (None, 0))
        if has_lost_values(share, reference_share):
            state = f"has a value in {share:.0%} of the rows" if share else "is missing or empty"
            raise RefusedError(
                f"The column of {key} {state}; on {date}, {reference_share:.0%} had a value.\n"
                f"Restore it, or set {key} to its new name. If it was removed on purpose, add "
                "--override columns_intact."
            )


def check_id_types_unchanged(id_columns: Iterable[IdColumn]) -> None:
    """Refuse, before any commit, a type change in `id_columns` that Delta would reject."""
    for column in id_columns:
        if column.stored_type not in (None, column.source_type):
            raise InputError(
                f"{column.location} stores {column.name} as {column.stored_type}, but it is now "
                f"{column.source_type}.\nRestore the source column's type, or choose a new output."
            )
