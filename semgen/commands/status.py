"""`status`: the date that each pool serves, and the latest runs."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike
from semgen.commands.context import open_context
from semgen.evaluate.outcomes.comparison import describe_falls
from semgen.warehouse.pool_metrics import read_metrics
from semgen.warehouse.pools import read_served_states


@dataclass(frozen=True)
class Status:
    published: dict[str, dt.date]  # the latest date of each pool that is served
    runs: list[dict[str, Any]]  # rows of `runs`, newest first
    retired: dict[str, dt.date]  # the date of each retired pool's latest tombstone
    falls: dict[str, str]  # the served pools below their default list on the last scored date


def read_status(spark: SparkSession, config: ConfigLike, limit: int) -> Status:
    """See `api.status`."""
    with open_context(spark, config, None, "status") as context:
        states = read_served_states(context.store).items()
        published = {pool: state.date for pool, state in states if not state.is_retired}
        # A pool that failed on the last scored date has an earlier one.
        metrics = read_metrics(context.store, None, dt.date.max, default_day_count=7)
        return Status(
            published=published,
            runs=context.store.read_latest_runs(limit),
            retired={pool: state.date for pool, state in states if state.is_retired},
            falls=describe_falls(metrics, published),
        )
