"""Measures the source tables, and runs the input checks that the commands share."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from pyspark.sql import Row

from semgen.checks.history import (
    ITEMS_MEASURE,
    USERS_MEASURE,
    WINDOW_CLICKS_KEY,
    ErasedClicks,
    PastRun,
)
from semgen.checks.inputs import (
    check_clicks_in_window,
    check_columns_intact,
    check_few_rows_dropped,
    check_history_intact,
)
from semgen.checks.statistics import check_catalogue_intact
from semgen.checks.users import DayActivity, check_users_plausible, check_users_retained
from semgen.checks.volume import (
    check_days_loaded_once,
    check_last_day_arrived,
    check_recent_days_arrived,
    list_new_dates,
)
from semgen.commands.context import RunContext
from semgen.run_date import RunDate
from semgen.sources.activity import PERIOD_DAYS, count_duplicates_by_day
from semgen.sources.clicks import ClickLog
from semgen.spark.scope import run_concurrently
from semgen.warehouse.run_history import (
    count_unerased_clicks,
    read_stored_filled_shares,
    select_served_users,
)
from semgen.warehouse.tables import USER_ALPHA

FILLED_PREFIX = "filled."  # of the keys of `runs.measures` that hold a column's filled share
PERIOD_KEYS = {days: f"clicks_in_{days}_days" for days in PERIOD_DAYS}  # in `runs.row_counts`


def check_clicks(context: RunContext, clicks: ClickLog) -> None:
    """Check `clicks` for `context`'s date and against the served one; record their counts."""
    run_date, history = context.run_date, context.read_history()
    served = history.find_served(run_date.date)
    new_dates = list_new_dates(run_date, served.run_date if served else None)
    context.record.add_input_counts(count_period_clicks(clicks, run_date))

    # A row with an unreadable time has no date, so those added since the served date count as new.
    dropped_counts = [clicks.daily_dropped_counts.get(date, 0) for date in new_dates]
    if served and not history.is_backfill(run_date.date):
        untimed_count, served_count = (
            counts.get("unreadable_time", 0)
            for counts in (clicks.dropped_counts, served.dropped_rows)
        )
        elapsed_days = max((run_date.date - served.run_date).days, 1)
        dropped_counts[0] += max(untimed_count - served_count, 0) // elapsed_days
    check_dropped_rows(context, clicks, dict(zip(new_dates, dropped_counts, strict=True)))

    context.checklist.run(
        check_clicks_in_window, clicks.latest_ts, run_date, context.config.pcp.popularity_days
    )
    overridden_date = history.find_last_override("last_day_arrived", run_date.date)
    duplicate_counts, overlap = run_concurrently(
        context.spark,
        [
            partial(
                count_duplicates_by_day,
                clicks.rows,
                clicks.ordinary_daily_counts,
                run_date,
                new_dates,
            ),
            partial(_measure_user_overlap, context, clicks, served),
        ],
    )
    check_click_volume(context, clicks, run_date, duplicate_counts, new_dates, overridden_date)
    _check_against_served_clicks(context, clicks, served, overlap)


def check_dropped_rows(
    context: RunContext, clicks: ClickLog, daily_dropped_counts: Mapping[dt.date, int]
) -> None:
    """Run `few_rows_dropped` on all `clicks`, and on each date of `daily_dropped_counts`."""
    context.checklist.run(
        check_few_rows_dropped,
        clicks.count,
        clicks.dropped_counts,
        clicks.source_rows.count,
        context.config.checks.max_dropped_share,
        [(date, clicks.daily_counts.get(date, 0), n) for date, n in daily_dropped_counts.items()],
    )


def check_click_volume(
    context: RunContext,
    clicks: ClickLog,
    cutoff: RunDate,
    duplicate_counts: Mapping[dt.date, tuple[int, int]],
    new_dates: Sequence[dt.date],
    overridden_date: dt.date = dt.date.min,
) -> None:
    """Check the volume and the users of `clicks` on the `new_dates` before `cutoff`.

    `duplicate_counts` and `overridden_date` are as in `checks.volume`.
    """
    checklist, min_share = context.checklist, context.config.checks.min_last_day_share
    counts, users = clicks.ordinary_daily_counts, clicks.users
    checklist.run(check_last_day_arrived, counts, cutoff, min_share, overridden_date)
    checklist.run(check_recent_days_arrived, counts, new_dates, min_share)
    checklist.run(check_days_loaded_once, duplicate_counts, new_dates)
    last_day, reference_day = (
        DayActivity(
            day.date,
            counts.get(day.date, 0),
            users.summary[f"{name}_users"],
            users.summary[f"{name}_returning_users"],
        )
        for name, day in users.compared_days.items()
    )
    checklist.run(
        check_users_plausible, users.summary.user_count, clicks.count, last_day, reference_day
    )


def check_columns(context: RunContext, filled_shares: Mapping[str, float]) -> None:
    """Record the `filled_shares` of the optional columns, and compare them with the served date."""
    history, date = context.read_history(), context.run_date.date
    context.record.add_measures({FILLED_PREFIX + key: n for key, n in filled_shares.items()})
    references = {
        key: reference
        for key in filled_shares
        if (reference := history.find_reference(FILLED_PREFIX + key, "columns_intact", date))
    }
    if (served := history.find_served()) and not select_filled_shares(served):
        stored_shares = read_stored_filled_shares(context.store, served.run_date)
        references = {key: (served.run_date, share) for key, share in stored_shares.items()}
    context.checklist.run(check_columns_intact, filled_shares, references)


def check_catalogue(context: RunContext, item_count: int) -> None:
    """Run `catalogue_intact` on `item_count`."""
    history, date = context.read_history(), context.run_date.date
    reference = history.find_reference(ITEMS_MEASURE, "catalogue_intact", date)
    min_share = context.config.checks.min_items_share
    context.checklist.run(check_catalogue_intact, item_count, reference, min_share)


def checks_catalogue_in_statistics(context: RunContext) -> bool:
    """Return whether `catalogue_intact` waits for the statistics' count of items with a SID.

    A backfill counts the source's items instead, because its date may have fewer built SIDs.
    """
    is_backfill = context.read_history().is_backfill(context.run_date.date)
    return context.record.command in ("run", "dry_run", "stats") and not is_backfill


def count_period_clicks(clicks: ClickLog, cutoff: RunDate) -> dict[str, int]:
    """Return the entries of `runs.row_counts` that later runs compare their `clicks` with."""
    counts = clicks.ordinary_daily_counts
    return {
        "outlier_clicks": clicks.count - sum(counts.values()),
        **{key: _sum_days(counts, cutoff.date, days) for days, key in PERIOD_KEYS.items()},
    }


def select_filled_shares(run: PastRun) -> dict[str, float]:
    """Return the filled shares that `run` recorded, by config key."""
    return {
        key.removeprefix(FILLED_PREFIX): share
        for key, share in run.measures.items()
        if key.startswith(FILLED_PREFIX)
    }


def read_erased_clicks(context: RunContext, run: PastRun) -> ErasedClicks | None:
    """Return the effect of `erase` on the click counts of `run`, or None if it had none."""
    count = count_unerased_clicks(context.store, run.run_date, run.measures[USERS_MEASURE])
    if count is None:
        return None
    pcp = context.config.pcp
    # Under `once_per_day`, `user_alpha` counts only some of the clicks.
    stored_count = run.row_counts.get(WINDOW_CLICKS_KEY) if pcp.count == "every_click" else None
    erased_count = None if stored_count is None else max(stored_count - count, 0)
    return ErasedClicks(pcp.window_days, count, erased_count)


def _measure_user_overlap(
    context: RunContext, clicks: ClickLog, served: PastRun | None
) -> Row | None:
    if served is None or not context.store.has_table(USER_ALPHA.name):
        return None
    # A later run may have replaced the served statistics. It passed this check, unless overridden.
    writer = context.read_history().statistics_writers[served.run_date]
    is_unchecked = writer.run_id != served.run_id and bool(writer.overridden_checks)
    users = select_served_users(context.store, served.run_date, from_lists=is_unchecked)
    cutoff = RunDate(served.run_date, context.run_date.timezone)
    return clicks.users.count_overlap(users, int(served.measures[USERS_MEASURE]), cutoff)


def _check_against_served_clicks(
    context: RunContext, clicks: ClickLog, served: PastRun | None, overlap: Row | None
) -> None:
    if served is None or overlap is None:
        return
    config, end = context.config, served.run_date
    min_share = config.checks.min_history_share
    # Dropped rows count as present: `few_rows_dropped` reports those.
    row_counts = Counter(clicks.daily_counts) + Counter(clicks.daily_dropped_counts)
    covered_days = (config.lookback_days or math.inf) - (context.run_date.date - end).days
    served_counts: dict[float, int] = {
        days: served.row_counts[key]
        for days, key in PERIOD_KEYS.items()
        if days <= covered_days and key in served.row_counts
    }
    if config.lookback_days is None:
        outlier_count = served.row_counts.get("outlier_clicks", 0)
        served_counts[math.inf] = served.row_counts["clicks"] - outlier_count
    erased, periods = read_erased_clicks(context, served), {}
    for days, count in served_counts.items():
        period = f"the {days} days" if days < math.inf else "the time"
        expected_count = erased.compute_min_count(count, days) if erased else count
        periods[f"{period} before {end}"] = (_sum_days(row_counts, end, days), expected_count)
    context.checklist.run(check_history_intact, periods, min_share)

    # Users leave a lookback window, and those of a users table need not have a click.
    is_complete = config.lookback_days is None and config.users is None
    expected_count = overlap.earlier if is_complete else min(overlap.earlier, overlap.current)
    context.checklist.run(check_users_retained, overlap.shared, expected_count, end, min_share)


def _sum_days(daily_counts: Mapping[dt.date, int], end: dt.date, day_count: float) -> int:
    return sum(count for date, count in daily_counts.items() if 0 < (end - date).days <= day_count)
