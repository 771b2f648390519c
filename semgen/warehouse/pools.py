"""What consumers get for each pool, and the rows that retire one.

The consumers' query takes each pool's latest date, so only a later row can hide a pool's lists. A
retired pool has a tombstone: one row with empty lists and, in `candidates` or `item_candidates`,
a null ID.
"""

import datetime as dt
from collections.abc import Collection
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from semgen.spark.columns import ITEM_ID, ITEM_IDS, POOL, RUN_DATE, SCORES, USER_ID
from semgen.warehouse.store import Store
from semgen.warehouse.tables import (
    CANDIDATES,
    DEFAULT_CANDIDATES,
    ITEM_CANDIDATES,
    LIST_TABLES,
    TableSpec,
)


@dataclass(frozen=True)
class PoolState:
    """A pool's latest date in a table, and whether that date has its tombstone."""

    date: dt.date
    is_retired: bool = False


def read_pool_states(
    store: Store,
    spec: TableSpec = CANDIDATES,
    pools: Collection[str] = (),
    until: dt.date = dt.date.max,
) -> dict[str, PoolState]:
    """Return the state of `pools` (default: all) in the table `spec`, as of the date `until`."""
    if not store.has_table(spec.name):
        return {}
    rows = store.read(spec.name).where(F.col(RUN_DATE) <= until)
    if pools:
        rows = rows.where(F.col(POOL).isin(*pools))
    flagged = rows.select(POOL, RUN_DATE, F.lit(False).alias("is_retired"))
    # A separate scan, which file statistics limit to the files that have a null user_id.
    tombstones = rows.where(_is_tombstone(spec)).select(POOL, RUN_DATE, F.lit(True))
    latest = flagged.union(tombstones).groupBy(POOL).agg(F.max(F.struct(RUN_DATE, "is_retired")))
    return {pool: PoolState(*state) for pool, state in sorted(latest.collect())}


def read_served_states(
    store: Store, pools: Collection[str] = (), until: dt.date = dt.date.max
) -> dict[str, PoolState]:
    """As `read_pool_states`, for user pools and item pools, each in its table of lists."""
    tables = [read_pool_states(store, spec, pools, until) for spec in LIST_TABLES.values()]
    return {pool: state for states in tables for pool, state in states.items()}


def find_published_item_list(store: Store, pool: str, date: dt.date, item_id: str) -> Row | None:
    """Return the row of the seed `item_id` in the item pool `pool` for `date`."""
    is_selected = (F.col(RUN_DATE) == date) & (F.col(POOL) == pool)
    is_seed = F.col(ITEM_ID).cast("string") == item_id
    return store.read(ITEM_CANDIDATES.name).where(is_selected & is_seed).head()


def find_published_list(store: Store, pool: str, date: dt.date, user_id: str) -> Row | None:
    """Return the row of `user_id` in `pool` for `date`, or else the pool's default list."""
    is_selected = (F.col(RUN_DATE) == date) & (F.col(POOL) == pool)
    is_user = F.col(USER_ID).cast("string") == user_id
    return (
        store.read(CANDIDATES.name).where(is_selected & is_user).head()
        or store.read(DEFAULT_CANDIDATES.name).where(is_selected).head()
    )


def build_tombstones(keys: DataFrame, lists: DataFrame) -> DataFrame:
    """Return a tombstone with the columns of `lists` for each row of `keys`, which has `pool`."""
    return keys.select(
        [
            F.col(name)
            if name in keys.columns
            else (F.array() if name in (ITEM_IDS, SCORES) else F.lit(None)).cast(dtype).alias(name)
            for name, dtype in lists.dtypes
        ]
    )


def delete_unpublished_default_lists(store: Store, pools: Collection[str], until: dt.date) -> None:
    """Delete the default lists of `pools`, up to `until`, that are later than their other lists.

    A run that ends between its commits to the two tables leaves such lists.
    """
    states = read_served_states(store, pools, until)
    for pool, default_state in read_pool_states(store, DEFAULT_CANDIDATES, pools, until).items():
        published_date = states[pool].date if pool in states else dt.date.min
        if default_state.date > published_date:
            # The config limits pool names to letters, digits, _ and -.
            predicate = f"{RUN_DATE} > DATE'{published_date}' AND {RUN_DATE} <= DATE'{until}'"
            with store.lock_table(DEFAULT_CANDIDATES.name):
                store.get_table(DEFAULT_CANDIDATES.name).execute(
                    "DELETE FROM", f"WHERE {POOL} = '{pool}' AND {predicate}"
                )


def _is_tombstone(spec: TableSpec) -> Column:
    # A user's list is empty if they have seen every item; a default list never is.
    key = next((name for name in (USER_ID, ITEM_ID) if name in spec.comments), None)
    return F.isnull(key) if key else F.size(ITEM_IDS) == 0
