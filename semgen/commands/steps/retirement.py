"""Decides which pools a run retires, so that consumers never keep a pool that has no new lists."""

import datetime as dt
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.config.pools import PoolConfig
from semgen.errors import InputError
from semgen.spark.columns import POOL, RUN_DATE, RUN_ID
from semgen.warehouse.commits import commit_tables
from semgen.warehouse.pools import PoolState, build_tombstones, read_pool_states, read_served_states
from semgen.warehouse.store import Store
from semgen.warehouse.tables import CANDIDATES, DEFAULT_CANDIDATES, ITEM_CANDIDATES, LIST_TABLES

_ONE_DAY = dt.timedelta(days=1)


@dataclass
class RetirementPlan:
    """The pools whose rows for the run's date are not the decoded lists."""

    retired: set[str] = field(default_factory=set)  # get a tombstone
    preserved: set[str] = field(default_factory=set)  # keep their stored rows
    # A tombstone on the run's date would replace the stored lists of these pools.
    retired_next_date: set[str] = field(default_factory=set)
    restored: set[str] = field(default_factory=set)  # lose their tombstone on the next date
    warnings: list[str] = field(default_factory=list)
    item_pools: set[str] = field(default_factory=set)  # have their tombstones in item_candidates

    def apply(self, store: Store, tables: Mapping[str, DataFrame]) -> dict[str, DataFrame]:
        """Return the lists `tables` without the rows of the plan's pools, and with its tombstones.

        If the last item pool is retired, `store` gives the columns of item_candidates.
        """
        tables, name = dict(tables), ITEM_CANDIDATES.name
        if name not in tables and self.item_pools & (self.retired | self.retired_next_date):
            tables[name] = store.read(name).drop(RUN_ID, RUN_DATE).limit(0)
        for name, lists in tables.items():
            if excluded := self.retired | self.preserved:
                lists = lists.where(~F.col(POOL).isin(*excluded))
            if retired := self._select_table_pools(name, self.retired):
                lists = lists.unionByName(_build_named_tombstones(retired, lists))
            tables[name] = lists
        return tables

    def commit_next_date(self, context: RunContext, tables: Mapping[str, DataFrame]) -> None:
        """Write and delete the tombstones on the date after `context`'s, which has `tables`."""
        if pools := sorted(self.retired_next_date | self.restored):
            commit_tables(
                context.store,
                {
                    spec.name: _build_named_tombstones(
                        self._select_table_pools(spec.name, self.retired_next_date),
                        tables[spec.name],
                    )
                    for spec in (DEFAULT_CANDIDATES, *LIST_TABLES.values())
                    if self._select_table_pools(spec.name, set(pools))
                },
                replace(context.identity, run_date=context.run_date.date + _ONE_DAY),
                lambda table, commit: context.record.add_table_version(table, commit.version),
                pools,
            )

    def _select_table_pools(self, table: str, pools: set[str]) -> set[str]:
        """Return those of `pools` that have rows in `table`."""
        if table == ITEM_CANDIDATES.name:
            return pools & self.item_pools
        return pools - self.item_pools if table == CANDIDATES.name else pools


def plan_retirement(context: RunContext, only_pools: Sequence[str]) -> RetirementPlan:
    """Plan the commit of the pools that `context` has decoded: `only_pools`, or else all."""
    store, pools, date = context.store, context.config.pools, context.run_date.date
    failed = set(context.record.failed_pools)
    plan = RetirementPlan(preserved=failed)
    if not only_pools:
        # The small table lists every pool, so most runs need not read `candidates`.
        default_states = read_pool_states(store, DEFAULT_CANDIDATES)
        if names := [
            name
            for name, state in default_states.items()
            if name not in pools or name in failed or state.is_retired
        ]:
            item_states = read_pool_states(store, ITEM_CANDIDATES, names)
            states = read_pool_states(store, CANDIDATES, names) | item_states
            latest_dates = [store.read_latest_date(spec.name) for spec in LIST_TABLES.values()]
            latest_date = max(filter(None, latest_dates), default=date)
            # The next date may have only the tombstones of a rerun of this one.
            has_later_lists = any(
                state.date > date and not state.is_retired for state in default_states.values()
            )
            plan = (
                plan_backfill(date, pools, failed, states)
                if latest_date > (date if has_later_lists else date + _ONE_DAY)
                else plan_latest_date(date, pools, failed, states, default_states)
            )
            plan.item_pools = set(item_states)
    row_counts = context.record.row_counts
    empty = {name for name in pools if row_counts.get(f"{CANDIDATES.name}.{name}") == 0}
    plan.retired |= empty - plan.preserved
    return plan


def plan_latest_date(
    date: dt.date,
    pools: Mapping[str, PoolConfig],
    failed: Collection[str],
    states: Mapping[str, PoolState],
    default_states: Mapping[str, PoolState],
) -> RetirementPlan:
    """Retire on `date` the pools that are not in `pools`, or that have `failed` for too long.

    `states` are those in `candidates`, and `default_states` those in `default_candidates`.
    """
    plan = RetirementPlan()
    for name in sorted(default_states.keys() - pools.keys()):
        state = states.get(name)
        is_retired = state is not None and state.is_retired and state == default_states[name]
        if state and (state.date > date or state == PoolState(date)):
            plan.preserved.add(name)
            if not is_retired:
                plan.retired_next_date.add(name)
        # A rerun replaces its whole date, so it must write that date's tombstones again.
        elif not is_retired or default_states[name].date == date:
            plan.retired.add(name)
        if not is_retired:
            plan.warnings.append(f"Pool {name} is retired, because it is not in the config.")
    plan.restored = {
        name
        for name, state in default_states.items()
        if name in pools and name not in failed and state.is_retired and state.date > date
    }
    for name in sorted(failed):
        state, limit = states.get(name), pools[name].max_stale_days
        if state and state.date <= date and (state.is_retired or (date - state.date).days > limit):
            plan.retired.add(name)
            plan.warnings.append(
                f"Pool {name} is retired until it succeeds, because it has no lists within "
                f"pools.{name}.max_stale_days={limit}."
            )
        else:
            plan.preserved.add(name)
    return plan


def plan_backfill(
    date: dt.date, pools: Collection[str], failed: Collection[str], states: Mapping[str, PoolState]
) -> RetirementPlan:
    """Plan a `date` before the latest one, which must neither retire nor restore a pool.

    `pools` are those of the config, some of which `failed`. `states` are those in `candidates`.
    """
    plan = RetirementPlan(preserved=set(failed))
    for name, state in states.items():
        if name not in pools and state.date >= date:
            plan.preserved.add(name)
        elif name in pools and name not in failed and state.is_retired and state.date <= date:
            plan.preserved.add(name)
            plan.warnings.append(
                f"Pool {name} stays retired, because {date} is not the latest date. "
                f"`semgen recall --date {date} --pool {name}` publishes it."
            )
    return plan


def select_unretired_pools(context: RunContext, names: Sequence[str]) -> dict[str, PoolConfig]:
    """Return the pools `names` (default: all), without those that are retired at `context`'s date.

    It is an error if a retired pool is in `names`, or if no pool remains.
    """
    pools, date = context.config.select_pools(names), context.run_date.date
    states = read_served_states(context.store, pools, date)
    retired = [name for name, state in states.items() if state.is_retired]
    if retired and (names or len(retired) == len(pools)):
        raise InputError(
            f"Pool {retired[0]} has no lists for {date}: it is retired as of "
            f"{states[retired[0]].date}. Give another --pool, or an earlier --date."
        )
    return {name: pool for name, pool in pools.items() if name not in retired}


def _build_named_tombstones(pools: Collection[str], lists: DataFrame) -> DataFrame:
    names = F.explode(F.lit(sorted(pools)).cast("array<string>")).alias(POOL)
    return build_tombstones(lists.sparkSession.range(1, numPartitions=1).select(names), lists)
