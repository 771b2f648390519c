"""`run`: the statistics and every pool, all computed and checked before the first commit."""

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.record import RunRecord
from semgen.commands.recording import open_recorded_context
from semgen.commands.steps.inputs import read_checked_inputs
from semgen.commands.steps.outcomes import OutcomeScoring
from semgen.commands.steps.pools import decode_groups, load_groups
from semgen.commands.steps.publishing import clear_shards, publish_tables
from semgen.commands.steps.sids import store_run_sids
from semgen.commands.steps.statistics import compute_checked_statistics
from semgen.warehouse.shards import ShardStore
from semgen.warehouse.tables import Stage


def run_pipeline(spark: SparkSession, config: ConfigLike, date: DateLike) -> RunRecord:
    """See `api.run`."""
    with open_recorded_context(spark, config, date, "run") as context:
        groups = load_groups(context, context.config.pools)
        inputs = read_checked_inputs(context)
        with OutcomeScoring(context, inputs) as scoring:
            statistics = compute_checked_statistics(context, inputs)
            shards = ShardStore(context.store, context.run_date.date)
            lists = decode_groups(context, groups, inputs, statistics, shards)
            scoring.start_commit()
            publish_tables(context, {Stage.STATS: statistics.tables, Stage.RECALL: lists})
            store_run_sids(context)
            clear_shards(context, shards)
    return context.record
