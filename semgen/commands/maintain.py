"""`maintain`: expires, compacts and vacuums the output tables."""

import datetime as dt

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import RunContext
from semgen.commands.record import RunRecord
from semgen.commands.recording import open_recorded_context
from semgen.errors import SemgenError
from semgen.spark.scope import count_task_slots
from semgen.warehouse.pools import read_served_states
from semgen.warehouse.retention import maintain_table
from semgen.warehouse.tables import TABLES, USER_ALPHA, TableSpec

# By default, VACUUM lists each table's files in 10,000 tasks.
_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"


def maintain_tables(spark: SparkSession, config: ConfigLike, date: DateLike) -> RunRecord:
    """See `api.maintain`."""
    with open_recorded_context(spark, config, date, "maintain") as context:
        first_retained_date, failures = _find_first_retained_date(context), {}
        with context.scope.override_setting(_LISTING_TASKS, str(count_task_slots(spark))):
            for spec in TABLES.values():
                try:
                    _maintain_if_created(context, spec, first_retained_date)
                except Exception as error:  # One table must not keep the others' files forever.
                    failures[spec.name] = context.format_error(error).strip().partition("\n")[0]
        if failures:
            raise SemgenError(
                f"Maintenance failed for {', '.join(failures)}; the other tables are maintained. "
                "Fix the cause, and run it again."
                + "".join(f"\n{name}: {reason}" for name, reason in failures.items())
            )
    return context.record


def _maintain_if_created(
    context: RunContext, spec: TableSpec, first_retained_date: dt.date | None
) -> None:
    store = context.store
    if not store.has_table(spec.name):
        return
    with context.time_step(spec.name):
        blocked_commands = maintain_table(store, spec, context.run_date.date, first_retained_date)
    context.record.add_table_version(spec.name, store.read_version(spec.name))
    if blocked_commands:
        context.record.warn(
            f"Skipped {' and '.join(blocked_commands)} of {spec.name}, which its catalog manages. "
            "Schedule that maintenance in the catalog."
        )


def _find_first_retained_date(context: RunContext) -> dt.date | None:
    """Count `retention_days` back from the oldest date that a configured pool serves.

    So neither a stopped job nor a mistyped date can expire what consumers read, or the date that a
    rollback would restore. A tombstone expires no earlier than the lists that it hides.
    """
    if not context.config.retention_days:
        return None
    retention, store = dt.timedelta(days=context.config.retention_days), context.store
    states = read_served_states(store, context.config.pools).values()
    served_dates = [state.date for state in states if not state.is_retired]
    if not served_dates and (latest := store.read_latest_date(USER_ALPHA.name)):
        served_dates = [latest]
    if served_dates and min(served_dates) < max(served_dates) - retention:
        context.record.warn(
            f"No date from {min(served_dates)} on expires, because a pool was last published then. "
            "Fix that pool, or remove it from the config."
        )
    return min([context.run_date.date, *served_dates]) - retention
