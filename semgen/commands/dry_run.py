"""`run --dry-run`: every step before decoding, then a sample of the decoding. It writes nothing."""

import datetime as dt
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pyspark.sql import SparkSession

from semgen.checks.lists import check_users_decoded
from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import open_context
from semgen.commands.steps.decoding import PoolGroup, plan_decoding
from semgen.commands.steps.inputs import read_checked_inputs
from semgen.commands.steps.pools import load_groups
from semgen.commands.steps.statistics import compute_checked_statistics
from semgen.config.pools import group_pools_by_seed
from semgen.recall.decode import translate_logit_errors
from semgen.recall.estimates import estimate_decoding, estimate_stored_bytes
from semgen.recall.histories import SharedHistories
from semgen.warehouse.tables import LIST_TABLES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DryRun:
    run_date: dt.date
    model_versions: dict[str, int]
    row_counts: dict[str, int]  # exact: those that a run would record
    dropped_rows: dict[str, int]
    sampled_users: int
    parallel_tasks: int
    estimated_seconds: dict[str, int]  # without the commits
    estimated_bytes: dict[str, int]


def estimate_run(spark: SparkSession, config: ConfigLike, date: DateLike) -> DryRun:
    """See `api.dry_run`. The inputs are read first, so they are checked even with no model."""
    started = time.monotonic()
    with open_context(spark, config, date, "dry_run", is_dry_run=True) as context:
        inputs = read_checked_inputs(context)
        log.info("The config and sources are valid: %s clicks", f"{inputs.clicks.count:,}")
        context.connect_tracker()
        groups = load_groups(context, context.config.pools)
        merged = PoolGroup(
            pools={name: pool for group in groups for name, pool in group.pools.items()},
            models={kind: model for group in groups for kind, model in group.models.items()},
            checklist=context.checklist,
        )
        statistics = compute_checked_statistics(context, inputs)
        row_counts = {table: rows.count() for table, rows in statistics.tables.items()}
        histories = SharedHistories(inputs.clicks, merged.models.values())
        plans = {
            LIST_TABLES[seed].name: plan_decoding(
                context, replace(merged, pools=pools), inputs, statistics, histories
            )
            for seed, pools in group_pools_by_seed(merged.pools).items()
        }
        for plan in plans.values():
            context.checklist.run(check_users_decoded, plan.user_count)
        seconds_before_decoding = time.monotonic() - started

        table_bytes = {
            table: estimate_stored_bytes(rows, row_counts[table])
            for table, rows in statistics.tables.items()
        }
        with translate_logit_errors():
            decodings = [
                estimate_decoding(plan.requests, plan.user_count, plan.stage)
                for plan in plans.values()
            ]
    for (table, plan), decoding in zip(plans.items(), decodings, strict=True):
        row_counts |= {f"{table}.{pool}": count for pool, count in plan.pool_sizes.items()}
        row_counts[table], table_bytes[table] = sum(plan.pool_sizes.values()), decoding.bytes
    decode_seconds = sum(decoding.seconds for decoding in decodings)
    return DryRun(
        run_date=context.run_date.date,
        model_versions=context.record.model_versions,
        row_counts={"clicks": inputs.clicks.count, **row_counts},
        dropped_rows=inputs.clicks.dropped_counts,
        sampled_users=sum(decoding.sampled_users for decoding in decodings),
        parallel_tasks=max(decoding.parallel_tasks for decoding in decodings),
        estimated_seconds=_add_total(
            {"before_decoding": seconds_before_decoding, "decode": decode_seconds}
        ),
        estimated_bytes=_add_total(table_bytes),
    )


def _add_total(parts: Mapping[str, float]) -> dict[str, int]:
    rounded = {name: round(part) for name, part in parts.items()}
    return {**rounded, "total": sum(rounded.values())}
