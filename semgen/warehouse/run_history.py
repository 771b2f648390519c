"""Reads what earlier runs recorded and stored, for the comparison with the served date."""

import datetime as dt
from collections.abc import Collection
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import AVAILABLE, CATEGORY, CLICKS, ITEM_ID, RUN_DATE, RUN_ID, USER_ID
from semgen.warehouse.store import Store
from semgen.warehouse.tables import (
    CANDIDATES,
    ERASED_USERS,
    ITEM_CANDIDATES,
    ITEM_POPULARITY,
    RUNS,
    USER_ALPHA,
)

PAST_RUN_COLUMNS = (
    RUN_ID,
    RUN_DATE,
    "command",
    "measures",
    "row_counts",
    "dropped_rows",
    "overridden_checks",
)


def read_effective_runs(store: Store) -> list[dict[str, Any]]:
    """Return the runs that wrote statistics or lists, and the rollbacks, oldest first.

    Each has `PAST_RUN_COLUMNS`, `is_finished` and `has_stored_lists`.
    """
    if not store.has_table(RUNS.name):
        return []
    is_rollback, status = F.col("command") == "rollback", F.col("status")
    is_finished = status.isin("succeeded", "partial")
    # An interrupted command can have commits that it didn't record. A run records its measures
    # before its first commit.
    may_have_committed = (F.size("output_versions") > 0) | (
        status.isin("running", "cancelled") & (is_rollback | (F.size("measures") > 0))
    )
    rows = (
        store.read(RUNS.name)
        .where(F.col("command").isin("run", "stats", "recall", "rollback"))
        .where(is_finished | may_have_committed)
        .select(F.unix_micros("started_at"), *PAST_RUN_COLUMNS, is_finished.alias("is_finished"))
    )
    runs = [
        {name: row[name] for name in (*PAST_RUN_COLUMNS, "is_finished")}
        for row in sorted(rows.collect(), key=lambda row: row[0])
    ]
    dates = {
        run[RUN_DATE] for run in runs if run["command"] == "rollback" or not run["is_finished"]
    }
    writers = _read_writers(store, dates)
    return [
        run | {"has_stored_lists": writers.get(run[RUN_ID], False)}
        for run in runs
        if run["is_finished"] or run["command"] == "rollback" or run[RUN_ID] in writers
    ]


def select_served_users(store: Store, date: dt.date, *, from_lists: bool) -> DataFrame:
    """Return each `user_id` of `date`: in `candidates` if `from_lists`, else in `user_alpha`."""
    is_of_date = F.col(RUN_DATE) == date
    if from_lists and store.has_table(CANDIDATES.name):
        users = store.read(CANDIDATES.name).where(is_of_date).select(USER_ID).dropna()
        if not users.isEmpty():  # A date may have only item pools.
            return users.distinct()
    return store.read(USER_ALPHA.name).where(is_of_date).select(USER_ID)


def count_unerased_clicks(store: Store, date: dt.date, user_count: float) -> int | None:
    """Sum `user_alpha.clicks` for `date`. Return None if none of its `user_count` was erased."""
    if not (store.has_table(ERASED_USERS.name) and store.has_table(USER_ALPHA.name)):
        return None
    users = store.read(USER_ALPHA.name).where(F.col(RUN_DATE) == date)
    [(remaining_count, click_count)] = users.agg(F.count("*"), F.sum(CLICKS)).collect()
    return (click_count or 0) if remaining_count < user_count else None


def find_latest_statistics_date(store: Store, run_ids: Collection[str]) -> dt.date | None:
    """Return the latest date whose `item_popularity` was written by one of `run_ids`."""
    if not (run_ids and store.has_table(ITEM_POPULARITY.name)):
        return None
    items = store.read(ITEM_POPULARITY.name).where(F.col(RUN_ID).isin(*run_ids))
    return items.agg(F.max(RUN_DATE)).collect()[0][0]


def read_stored_filled_shares(store: Store, date: dt.date) -> dict[str, float]:
    """Infer the filled shares of the item columns from the statistics of `date`.

    Release 0.1.0 recorded none. An unavailable item shows that `available` was read.
    """
    if not store.has_table(ITEM_POPULARITY.name):
        return {}
    items = store.read(ITEM_POPULARITY.name).where(F.col(RUN_DATE) == date)
    shares = items.agg(
        F.avg(F.isnotnull(CATEGORY).cast("int")), F.max((~F.col(AVAILABLE)).cast("int"))
    ).collect()[0]
    keys = ("items.columns.category", "items.columns.available")
    return {key: share or 0 for key, share in zip(keys, shares, strict=True)}


def _read_writers(store: Store, dates: Collection[dt.date]) -> dict[str, bool]:
    """Map each run that has statistics or lists stored for `dates` to whether it has lists."""
    if not dates:
        return {}
    is_list = {
        ITEM_POPULARITY.name: F.lit(False),
        USER_ALPHA.name: F.lit(False),
        CANDIDATES.name: F.isnotnull(USER_ID),
        ITEM_CANDIDATES.name: F.isnotnull(ITEM_ID),
    }
    writers = [
        store.read(table).where(F.col(RUN_DATE).isin(*dates)).select(RUN_ID, flag.alias("flag"))
        for table, flag in is_list.items()
        if store.has_table(table)
    ]
    if not writers:
        return {}
    flags = reduce(lambda left, right: left.union(right), writers)
    return dict(map(tuple, flags.groupBy(RUN_ID).agg(F.max("flag")).collect()))
