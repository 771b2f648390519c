"""Accesses a Delta table through SQL and the DataFrame API only, so Spark Connect works too."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random

from semgen.errors import InputError
from semgen.spark.delta_log import LocalLog
from semgen.spark.isolation import open_session_clone
from semgen.spark.paths import qualify_path

_MISSING_TABLE_ERRORS = re.compile(
    r"PATH_NOT_FOUND|DELTA_(PATH_DOES_NOT_EXIST|TABLE_NOT_FOUND|MISSING_DELTA_TABLE|SCHEMA_NOT_SET)"
)
_COMMIT_CONFLICT_ERRORS = re.compile(
    r"DELTA_(CONCURRENT_|PROTOCOL_CHANGED|METADATA_CHANGED|CREATE_TABLE_WITH_NON_EMPTY_LOCATION)"
    r"|TABLE_OR_VIEW_ALREADY_EXISTS"
)
_MISSING_DELTA_ERRORS = re.compile(r"DATA_SOURCE_NOT_FOUND|DELTA_CONFIGURE_SPARK_SESSION")
_EXTENSIONS = "spark.sql.extensions"
# The commit to find may not be the latest: runs for other dates can commit after it.
_COMMIT_SEARCH_LIMIT = 100

_retry_on_conflict = retry(
    retry=retry_if_exception(lambda error: bool(_COMMIT_CONFLICT_ERRORS.search(str(error)))),
    stop=stop_after_attempt(8),
    wait=wait_random(0, 2),
    reraise=True,
)


def select_stored_columns(rows: DataFrame, comments: Mapping[str, str]) -> DataFrame:
    """Select the columns of `rows` that are keys of `comments`, and attach their comments.

    The cast removes the collation that Spark Connect adds to strings, which other readers reject.
    """
    types = dict(rows.dtypes)
    return rows.select(
        [
            F.col(name).cast(types[name]).alias(name, metadata={"comment": comment})
            for name, comment in comments.items()
        ]
    )


@dataclass(frozen=True)
class Commit:
    """The table version that a commit created, and the number of rows that it wrote."""

    version: int
    row_count: int


@dataclass(frozen=True)
class DeltaTable:
    """A Delta table, at a path or in a catalog. It need not exist yet."""

    spark: SparkSession
    location: str  # a path or URI, or a catalog name that the config has validated
    in_catalog: bool

    def is_created(self) -> bool:
        """Return whether the table exists."""
        if self.in_catalog:
            return self.spark.catalog.tableExists(self.location)
        if log := self.find_local_log():
            return log.version is not None
        try:
            return bool(self.read().columns)
        except Exception as error:
            if _MISSING_DELTA_ERRORS.search(str(error)):
                raise InputError(
                    "The Spark session has no Delta Lake. Start it with the Delta package, "
                    "extension and catalog, as in conf/spark-cluster.conf."
                ) from None
            if isinstance(error, AnalysisException) and _MISSING_TABLE_ERRORS.search(str(error)):
                return False
            raise

    def read(self, version: int | None = None) -> DataFrame:
        """Return the rows at `version` (default: the latest)."""
        reader = self.spark.read.format("delta")
        if version is not None:
            reader = reader.option("versionAsOf", version)
        return (reader.table if self.in_catalog else reader.load)(qualify_path(self.location))

    def read_version(self, reader_options: Mapping[str, str] | None = None) -> int:
        """Return the latest version of the table, using the Hadoop settings in `reader_options`."""
        if (log := self.find_local_log()) and log.version is not None:
            return log.version
        # SQL takes no options, but Hadoop also reads the session's settings.
        settings = {key: value for key, value in (reader_options or {}).items() if "." in key}
        if settings:
            with open_session_clone(self.spark, settings) as clone:
                return replace(self, spark=clone).read_version()
        return self.execute("DESCRIBE HISTORY", "LIMIT 1").collect()[0].version

    def find_commit(self, user_metadata: str) -> Commit | None:
        """Return the latest commit whose `userMetadata` equals `user_metadata`, if it is recent."""
        history: Iterable[dict[str, Any]]
        if log := self.find_local_log():
            history = log.read_history(_COMMIT_SEARCH_LIMIT)
        else:
            rows = self.execute("DESCRIBE HISTORY", f"LIMIT {_COMMIT_SEARCH_LIMIT}").collect()
            history = (row.asDict() for row in rows)
        for commit in history:
            if commit.get("userMetadata") == user_metadata:
                # Replacing some pools rewrites the other rows of their files.
                written, copied = (
                    int(commit["operationMetrics"].get(name, 0))
                    for name in ("numOutputRows", "numCopiedRows")
                )
                return Commit(commit["version"], written - copied)
        return None

    def find_local_log(self) -> LocalLog | None:
        """Return the table's log if this process can read it. A session without Delta has none."""
        if self.in_catalog or is_remote():
            return None
        has_delta = "DeltaSparkSessionExtension" in str(self.spark.conf.get(_EXTENSIONS, ""))
        return LocalLog.find(self.location) if has_delta else None

    @_retry_on_conflict
    def write(self, writer: DataFrameWriter) -> None:
        """Commit `writer` to the table, creating it if necessary. Retry on a conflict."""
        # A table written by an earlier release gains the columns that were added since.
        writer = writer.format("delta").option("mergeSchema", "true")
        if not self.in_catalog:
            return writer.save(qualify_path(self.location))
        schema = self.location.rpartition(".")[0]
        if not self.spark.catalog.databaseExists(schema):
            self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        writer.saveAsTable(self.location)

    @_retry_on_conflict
    def execute(self, command: str, clauses: str = "") -> DataFrame:
        """Execute the SQL `command`, followed by the table's name and `clauses`."""
        path = qualify_path(self.location).replace("`", "``")
        name = self.location if self.in_catalog else f"delta.`{path}`"
        return self.spark.sql(f"{command} {name} {clauses}")
