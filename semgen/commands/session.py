"""Starts the Spark session of a command-line invocation."""

lazy from pyspark.sql import SparkSession

from semgen.commands.arguments import DateLike
from semgen.config import Config
from semgen.run_date import RunDate
lazy from semgen.spark.session import require_persistent_catalog, start_session


def start_configured_session(config: Config, date: DateLike, *, read_only: bool) -> SparkSession:
    """Start the session that `config` describes. A malformed `date` fails before the JVM starts.

    With `read_only`, Spark creates nothing in the working directory.
    """
    RunDate.parse(date, config.timezone)
    spark = start_session(config.spark, config.delta_jars, read_only)
    if schema := config.output.catalog_schema:
        require_persistent_catalog(spark, schema)
    return spark
