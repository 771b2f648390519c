"""`recall`: the pools, decoded from a date's stored statistics."""

from collections.abc import Sequence
from functools import partial

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.record import RunRecord
from semgen.commands.recording import open_recorded_context
from semgen.commands.steps.inputs import read_checked_inputs
from semgen.commands.steps.outcomes import OutcomeScoring
from semgen.commands.steps.pools import decode_groups, load_groups
from semgen.commands.steps.publishing import clear_shards, publish_tables
from semgen.commands.steps.statistics import read_stored_statistics
from semgen.spark.scope import run_concurrently
from semgen.warehouse.shards import ShardStore
from semgen.warehouse.tables import Stage


def publish_pools(
    spark: SparkSession, config: ConfigLike, date: DateLike, pool_names: Sequence[str]
) -> RunRecord:
    """See `api.recall`."""
    with open_recorded_context(spark, config, date, "recall") as context:
        pools = context.config.select_pools(pool_names)
        groups, statistics = run_concurrently(
            spark, [partial(load_groups, context, pools), partial(read_stored_statistics, context)]
        )
        inputs = read_checked_inputs(context, statistics.item_popularity)
        with OutcomeScoring(context, inputs) as scoring:
            shards = ShardStore(context.store, context.run_date.date)
            lists = decode_groups(context, groups, inputs, statistics, shards)
            scoring.start_commit()
            publish_tables(context, {Stage.RECALL: lists}, pool_names)
            clear_shards(context, shards)
    return context.record
