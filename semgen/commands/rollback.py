"""`rollback`: withdraws a date's pools."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import RunContext
from semgen.commands.record import RunRecord
from semgen.commands.recording import open_recorded_context
from semgen.errors import InputError
from semgen.warehouse.commits import has_rows_to_roll_back, roll_back_tables
from semgen.warehouse.pools import PoolState, read_served_states


def roll_back_pools(
    spark: SparkSession, config: ConfigLike, date: DateLike, pool_names: Sequence[str]
) -> RunRecord:
    """See `api.rollback`."""
    with open_recorded_context(spark, config, date, "rollback") as context:
        store, record, date = context.store, context.record, context.run_date.date
        states = read_served_states(store)
        _require_known_pools(context, pool_names, states)
        latest_date = max((state.date for state in states.values()), default=None)
        list_dates = [state.date for state in states.values() if not state.is_retired]
        is_latest = date in (latest_date, max(list_dates, default=None))
        # A rerun of the latest date retires a pool on the next date, to keep the pool's lists.
        next_date = context.run_date.add_days(1).date
        restored = [
            name
            for name, state in states.items()
            if is_latest and state == PoolState(next_date, True) and name in (pool_names or states)
        ]
        # Withdrawing an earlier date must not serve a retired pool again, unless it is named.
        retired = [name for name, state in states.items() if state == PoolState(date, True)]
        preserved = restored if pool_names else [] if is_latest else retired
        withdrawn = [
            name
            for name, state in read_served_states(store, pool_names, date).items()
            if state.date == date and name not in preserved
        ]
        # Other tables outlast the lists if a rollback was killed between its commits.
        if not withdrawn and not has_rows_to_roll_back(store, date, pool_names):
            dates = [states[name].date for name in pool_names if name in states]
            latest = max(dates, default=latest_date)
            remedy = f"The latest are for {latest}. Check --date." if latest else "Check output."
            raise InputError(f"No such pools are published for {date}. {remedy}")
        for table, commit in roll_back_tables(store, context.identity, pool_names, preserved):
            record.add_table_version(table, commit.version)
        if restored:
            identity = replace(context.identity, run_date=next_date)
            for table, commit in roll_back_tables(store, identity, restored):
                record.add_table_version(table, commit.version)
        states = read_served_states(store)
        for name in sorted({*withdrawn, *restored}):
            state = states.get(name)
            served = state.date if state and not state.is_retired else "nothing"
            change = f"withdrawn for {date}" if name in withdrawn else "restored"
            record.warn(f"Pool {name} is {change}. Consumers now get {served}.")
    return context.record


def _require_known_pools(
    context: RunContext, names: Sequence[str], stored_pools: Collection[str]
) -> None:
    """Require that each of `names` is in the config or, like a retired pool, in `stored_pools`."""
    known = sorted({*context.config.pools, *stored_pools})
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no pool '{unknown[0]}'. Choose from: {', '.join(known)}.")
