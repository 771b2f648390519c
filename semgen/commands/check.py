"""`check`: the checks of a date's source tables. It writes nothing."""

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import open_context
from semgen.commands.steps.inputs import check_inputs
from semgen.sources.inputs import read_sources


def check_sources(spark: SparkSession, config: ConfigLike, date: DateLike) -> dict[str, bool]:
    """See `api.check`."""
    with open_context(spark, config, date, "check") as context:
        check_inputs(context, read_sources(context.scope, context.config, context.run_date))
    return context.record.checks
