"""Commits a run's tables."""

from collections.abc import Collection, Mapping, Sequence

from pyspark.sql import DataFrame

from semgen.checks.statistics import describe_drift
from semgen.commands.context import RunContext
from semgen.commands.steps.retirement import RetirementPlan, plan_retirement
from semgen.warehouse.commits import commit_tables, produce_tables
from semgen.warehouse.erasure import delete_erased_users, list_user_tables, read_erased_users
from semgen.warehouse.pools import delete_unpublished_default_lists
from semgen.warehouse.shards import ShardStore
from semgen.warehouse.tables import Stage


def publish_tables(
    context: RunContext,
    outputs: Mapping[Stage, Mapping[str, DataFrame]],
    only_pools: Sequence[str] = (),
) -> None:
    """Commit the tables of each stage in `outputs`, for `only_pools` if given.

    Drift is reported and never blocks, because a sale causes it too.
    """
    record, limit = context.record, context.config.checks.drift_share
    for warning in describe_drift(record.measures, context.read_previous_measures(), limit):
        record.warn(warning)
    plan = RetirementPlan()
    if lists := outputs.get(Stage.RECALL):
        plan = plan_retirement(context, only_pools)
        outputs = {**outputs, Stage.RECALL: plan.apply(context.store, lists)}
    tables = {
        name: rows
        for stage, frames in outputs.items()
        for name, rows in produce_tables(stage, frames).items()
    }
    with context.time_step("commit"), context.checklist.guard("latest_attempt"):
        commit_tables(
            context.store,
            tables,
            context.identity,
            record.add_commit,
            only_pools,
            sorted(plan.preserved),
        )
        plan.commit_next_date(context, tables)
        if record.failed_pools:  # This run's commits have aligned the tables for every other pool.
            date = context.run_date.date
            delete_unpublished_default_lists(context.store, record.failed_pools, date)
    for warning in plan.warnings:
        record.warn(warning)
    _apply_concurrent_erasure(context, tables)


def clear_shards(context: RunContext, shards: ShardStore) -> None:
    """Delete the `shards` of a published run. A failure is only a warning in `context`."""
    try:
        shards.clear()
    except Exception:
        context.record.warn("The run's shards could not be deleted; `semgen maintain` will do it.")


def _apply_concurrent_erasure(context: RunContext, tables: Collection[str]) -> None:
    """Delete from `tables` the users that were erased after the run had read its sources.

    `erase` stores its hashes before it deletes, so either it sees these commits or this sees them.
    """
    if (erased := read_erased_users(context.store)) is not None:
        for table in list_user_tables(context.store, tables):
            delete_erased_users(context.store, table, erased, context.run_date.date)
