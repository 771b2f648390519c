"""The checks of a date's statistics, and the comparison of its measures with earlier ones."""

import datetime as dt
from collections.abc import Collection, Mapping
from typing import Any

from semgen.checks.history import ITEMS_MEASURE, DatedValue, PastRun
from semgen.errors import InputError, RefusedError

_MAX_GROWTH_RATIO, _MIN_COUNT_DIFFERENCE = 1.5, 20


def check_items_available(item_count: int) -> None:
    """Refuse if `item_count`, the number of available items with a SID, is 0."""
    if not item_count:
        raise RefusedError("No item with a SID is available. Check the items table.")


def check_catalogue_intact(item_count: int, previous: DatedValue | None, min_share: float) -> None:
    """Refuse if `item_count` is under `min_share` of the `previous` served peak.

    A partly loaded items table gives lists that are valid and full, so no other check detects it.
    """
    if previous and item_count < min_share * previous[1]:
        raise RefusedError(
            f"{item_count:,} items are available and have a SID; on {previous[0]} there were "
            f"{previous[1]:,.0f}.\nFix the items table. If the catalogue did shrink, add "
            "--override catalogue_intact."
        )


def check_stats_current(
    run_date: dt.date,
    writer_run_ids: Collection[str | None],
    stored_settings: Mapping[str, Any] | None,
    settings: Mapping[str, Any],
) -> None:
    """Refuse unless one finished run wrote all statistics of `run_date`, with these `settings`.

    `writer_run_ids` has the run that wrote each table, or None where the date is missing.
    `stored_settings` are that run's, or None if `runs` has no record of its statistics.
    """
    subject = f"statistics for {run_date}"
    remedy = f"Run `semgen stats --date {run_date}` first."
    if None in writer_run_ids:
        raise InputError(f"There are no {subject}. {remedy}")
    if len(set(writer_run_ids)) > 1 or stored_settings is None:
        raise InputError(f"The {subject} are from an unfinished run. {remedy}")
    for key, value in settings.items():
        if stored_settings.get(key, value) != value:
            raise InputError(f"The {subject} were made with another {key}. {remedy}")


def check_stats_reusable(
    writer: PastRun,
    is_rolled_back: bool,
    available_count: int,
    click_counts: Mapping[str, int],
    restored_columns: Collection[str],
) -> None:
    """Refuse to publish the statistics of `writer` if they were made from faulty sources.

    They were if `writer` overrode a check and `is_rolled_back`, or if the sources were fixed since:
    they have `restored_columns`, a far larger `available_count` of items, or other `click_counts`
    (keyed as in `row_counts`).
    """
    causes = [f"{key} had no values" for key in restored_columns]
    item_count = writer.measures.get(ITEMS_MEASURE, available_count)
    item_count += writer.row_counts.get("items_without_sid", 0)
    if available_count > _MAX_GROWTH_RATIO * item_count:
        causes.append(f"{item_count:,.0f} items were available, and {available_count:,} are now")
    for key, count in click_counts.items():
        stored_count = writer.row_counts.get(key, count)
        low, high = sorted((count, stored_count))
        if high > _MAX_GROWTH_RATIO * low and high - low >= _MIN_COUNT_DIFFERENCE:
            causes.append(f"{key} was {stored_count:,}, and is now {count:,}")
    if is_rolled_back and writer.overridden_checks:
        causes.append(f"their run overrode {writer.overridden_checks[0]}, and was rolled back")
    if causes:
        raise RefusedError(
            f"The statistics for {writer.run_date} are outdated: {causes[0]}.\nRun `semgen run "
            f"--date {writer.run_date}` to compute them again. To publish from them as they are, "
            "add --override stats_reusable."
        )


def describe_drift(
    measures: Mapping[str, float], previous: Mapping[str, DatedValue], max_share: float
) -> list[str]:
    """Return a warning for each of `measures` that differs from `previous` by over `max_share`."""
    warnings = []
    for name, value in measures.items():
        date, previous_value = previous.get(name, (None, value))
        if abs(value - previous_value) > max_share * abs(previous_value):
            warnings.append(f"Drift: {name} is {value:g}; on {date} it was {previous_value:g}.")
    return warnings
