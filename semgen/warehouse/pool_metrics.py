"""Reads `pool_metrics`, and the published rows that it is computed from."""

import datetime as dt
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import (
    AVAILABLE,
    CLICKS,
    ITEM_ID,
    ITEM_IDS,
    POOL,
    RUN_DATE,
    RUN_ID,
    SID,
    USER_ID,
)
from semgen.warehouse.store import Store
from semgen.warehouse.tables import (
    CANDIDATES,
    DEFAULT_CANDIDATES,
    ITEM_POPULARITY,
    POOL_METRICS,
    RUNS,
)

type MetricsRow = dict[str, Any]  # a row of `pool_metrics`, by column


@dataclass(frozen=True)
class InputState:
    """Identifies the inputs that a date is scored from."""

    input_key: str
    click_count: int  # the usable clicks in the date's window


@dataclass(frozen=True)
class PublishedPool:
    k: int  # as in the config of the run that published it
    default_item_ids: list[Any]


def read_input_states(store: Store, dates: Collection[dt.date]) -> dict[dt.date, InputState]:
    """Return the state that each of `dates` was last scored from, for those that were."""
    if not store.has_table(POOL_METRICS.name):
        return {}
    rows = store.read(POOL_METRICS.name).where(F.col(RUN_DATE).isin(*dates))
    states = rows.select(RUN_DATE, "input_key", CLICKS).collect()
    return {date: InputState(input_key, count) for date, input_key, count in states}


def read_published_pools(
    store: Store, dates: Collection[dt.date], configured_ks: Mapping[str, int]
) -> dict[dt.date, dict[str, PublishedPool]]:
    """Return, by date and name, the pools that are stored for `dates` and not retired.

    A default list of the length in `configured_ks` confirms that k, which saves reading `runs`.
    """
    if not store.has_table(DEFAULT_CANDIDATES.name):
        return {}
    is_selected = F.col(RUN_DATE).isin(*dates)
    default_lists = store.read(DEFAULT_CANDIDATES.name).where(is_selected)
    rows = default_lists.select(RUN_DATE, RUN_ID, POOL, ITEM_IDS).collect()
    rows = [row for row in rows if row[ITEM_IDS]]
    settings_by_run = {}
    if any(len(row[ITEM_IDS]) != configured_ks.get(row[POOL]) for row in rows):
        runs = store.read(RUNS.name).where(is_selected).select(RUN_ID, "config").collect()
        settings_by_run = {run_id: json.loads(config)["pools"] for run_id, config in runs}
    pools: dict[dt.date, dict[str, PublishedPool]] = {}
    for date, run_id, name, item_ids in rows:
        k = settings_by_run[run_id][name]["k"] if run_id in settings_by_run else len(item_ids)
        pools.setdefault(date, {})[name] = PublishedPool(k, item_ids)
    return pools


def select_published_lists(store: Store, date: dt.date) -> DataFrame:
    """Return the pool, user_id and item_ids of each list of `date`, without tombstones."""
    rows = store.read(CANDIDATES.name).where((F.col(RUN_DATE) == date) & F.isnotnull(USER_ID))
    return rows.select(POOL, USER_ID, ITEM_IDS)


def select_published_items(store: Store, date: dt.date) -> DataFrame:
    """Return the item_id and clicks of each item of `date`, and whether it was available."""
    rows = store.read(ITEM_POPULARITY.name).where(F.col(RUN_DATE) == date)
    return rows.select(ITEM_ID, CLICKS, (F.col(AVAILABLE) & F.isnotnull(SID)).alias(AVAILABLE))


def read_metrics(
    store: Store, since: dt.date | None, until: dt.date, default_day_count: int
) -> list[MetricsRow]:
    """Return the rows of the dates from `since` to `until`, inclusive, by date, pool and k.

    Without `since`, the period is the `default_day_count` days that end with the last such date.
    """
    if not store.has_table(POOL_METRICS.name):
        return []
    rows = store.read(POOL_METRICS.name).where(F.col(RUN_DATE) <= until)
    if since is None:
        if (last_date := rows.agg(F.max(RUN_DATE)).collect()[0][0]) is None:
            return []
        since = last_date - dt.timedelta(days=default_day_count - 1)
    table = rows.where(F.col(RUN_DATE) >= since).toArrow()
    return table.sort_by([(name, "ascending") for name in (RUN_DATE, POOL, "k")]).to_pylist()
