"""`stats`: the statistics tables. It imports no torch."""

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.record import RunRecord
from semgen.commands.recording import open_recorded_context
from semgen.commands.steps.inputs import read_checked_inputs
from semgen.commands.steps.publishing import publish_tables
from semgen.commands.steps.sids import store_run_sids
from semgen.commands.steps.statistics import compute_checked_statistics
from semgen.warehouse.tables import Stage


def publish_statistics(spark: SparkSession, config: ConfigLike, date: DateLike) -> RunRecord:
    """See `api.stats`."""
    with open_recorded_context(spark, config, date, "stats") as context:
        statistics = compute_checked_statistics(context, read_checked_inputs(context))
        publish_tables(context, {Stage.STATS: statistics.tables})
        store_run_sids(context)
    return context.record
