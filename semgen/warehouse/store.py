"""The output tables: one Delta commit for each write, and reads by date."""

import datetime as dt
import hashlib
import json
import math
import os
import re
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from filelock import FileLock
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from semgen.config.schema import OutputConfig
from semgen.core.seeds import USER_SEED, Seed
from semgen.errors import InputError, RefusedError
from semgen.spark.columns import POOL, RUN_DATE, RUN_ID
from semgen.spark.delta import Commit, DeltaTable, select_stored_columns
from semgen.warehouse.tables import CANDIDATES, LIST_TABLES, RUN_ROW_SCHEMA, RUNS, TABLES

_S3_URI = re.compile(r"s3[an]?://")


@dataclass(frozen=True)
class RunIdentity:
    """Identifies the run that writes a row. For one date, the run that started last prevails."""

    run_date: dt.date
    run_id: str
    started_at: dt.datetime

    @property
    def started_at_micros(self) -> int:
        return round(self.started_at.timestamp() * 1e6)


@dataclass(frozen=True)
class Partition:
    """One date of a table, at a fixed version."""

    rows: DataFrame  # without run_id and run_date
    version: int
    run_id: str  # of the run that wrote it


def build_superseded_error(identity: RunIdentity, table: str) -> RefusedError:
    """Build the error for the run `identity` when a later run has committed to `table`."""
    return RefusedError(
        f"Commit to {table} rejected: another run for run_date={identity.run_date} started later "
        "and has already committed.\nSee `semgen status`, and run again if anything is missing."
    )


class Store:
    """The tables under `output`, a directory or a catalog schema, accessed through `spark`."""

    def __init__(self, spark: SparkSession, output: OutputConfig) -> None:
        self.spark = spark
        self._output = output
        path = re.sub("^file:/+", "/", output.path or "")
        self._local_directory = path if path and os.path.isabs(path) and not is_remote() else None
        # Called once, before this store's first `replace`.
        self.before_first_commit: Callable[[], None] | None = None
        self._first_commit = threading.Lock()

    def get_location(self, table: str) -> str:
        """Return the path or the qualified catalog name of `table`."""
        if self._output.path:
            return f"{self._output.path.rstrip('/')}/{table}"
        return f"{self._output.catalog_schema}.{table}"

    def get_table(self, name: str) -> DeltaTable:
        """Return the Delta table `name`, which need not exist yet."""
        return DeltaTable(self.spark, self.get_location(name), in_catalog=not self._output.path)

    def has_table(self, table: str) -> bool:
        """Return whether `table` exists."""
        return self.get_table(table).is_created()

    def read(self, table: str, version: int | None = None) -> DataFrame:
        """Return the rows of all dates in `table`, at `version` (default: the latest)."""
        return self.get_table(table).read(version)

    def read_version(self, table: str) -> int:
        """Return the latest version of `table`."""
        return self.get_table(table).read_version()

    def read_partition(self, table: str, date: dt.date) -> Partition | None:
        """Return the rows of `date` in `table`, or None if there are none."""
        if not self.has_table(table):
            return None
        version = self.read_version(table)
        rows = self.read(table, version).where(F.col(RUN_DATE) == date)
        writer = rows.select(RUN_ID).head()
        return Partition(rows.drop(RUN_ID, RUN_DATE), version, writer.run_id) if writer else None

    def read_latest_date(self, table: str) -> dt.date | None:
        """Return the latest date of `table`, or None if it has no rows."""
        return (
            self.read(table).agg(F.max(RUN_DATE)).collect()[0][0] if self.has_table(table) else None
        )

    def read_pool_lists(self, pool: str, date: dt.date, run_id: str) -> DataFrame:
        """Return the lists that the run `run_id` published for `pool` and `date`."""
        rows = self.read(CANDIDATES.name, self.read_version(CANDIDATES.name))
        is_selected = (F.col(RUN_DATE) == date) & (F.col(RUN_ID) == run_id) & (F.col(POOL) == pool)
        return rows.where(is_selected).drop(RUN_ID, RUN_DATE)

    def find_run(self, date: dt.date, run_id: str) -> Row | None:
        """Return the row in `runs` of the run `run_id` for `date`."""
        if not self.has_table(RUNS.name):
            return None
        return (
            self.read(RUNS.name).where((F.col(RUN_DATE) == date) & (F.col(RUN_ID) == run_id)).head()
        )

    def read_latest_runs(self, limit: int) -> list[dict[str, Any]]:
        """Return the latest `limit` rows of `runs`, newest first, without their config."""
        if not self.has_table(RUNS.name):
            return []
        runs = self.read(RUNS.name).drop("config").orderBy(F.desc("started_at")).limit(limit)
        # Arrow keeps a timestamp's zone; `collect` would convert it to the machine's local time.
        return runs.toArrow().to_pylist(maps_as_pydicts="strict")

    def is_written_after(self, table: str, date: dt.date, run_id: str) -> bool:
        """Return whether `date` in `table` is from a run later than `run_id`, or an unknown one."""
        is_of_date = F.col(RUN_DATE) == date
        writer = self.read(table).where(is_of_date).select(RUN_ID).head()
        runs = self.read(RUNS.name).where(is_of_date).select(RUN_ID, F.unix_micros("started_at"))
        start_times = dict(map(tuple, runs.collect()))
        return writer is None or start_times.get(writer.run_id, math.inf) > start_times[run_id]

    def read_published_dates(self, before: dt.date = dt.date.max) -> dict[str, dt.date]:
        """Return each pool's latest date earlier than `before`, as the consumers' query does."""
        if not self.has_table(CANDIDATES.name):
            return {}
        lists = self.read(CANDIDATES.name).where(F.col(RUN_DATE) < before)
        return dict(sorted(map(tuple, lists.groupBy(POOL).agg(F.max(RUN_DATE)).collect())))

    def find_publishing_run(self, pool: str, date: dt.date, seed: Seed = USER_SEED) -> Row | None:
        """Return the row in `runs` of the run that published `pool`, with `seed`, for `date`."""
        table = LIST_TABLES[seed].name
        if not (self.has_table(table) and self.has_table(RUNS.name)):
            return None
        lists = self.read(table).where((F.col(RUN_DATE) == date) & (F.col(POOL) == pool))
        writer = lists.select(RUN_DATE, RUN_ID).limit(1)
        return self.read(RUNS.name).join(writer, [RUN_DATE, RUN_ID], "left_semi").head()

    def require_writable(self, create: bool = True) -> None:
        """Fail before any computation if the output is a local directory that is not writable.

        With `create`, create the directory. Otherwise test its nearest existing ancestor.
        """
        if path := self._local_directory:
            try:
                if create:
                    os.makedirs(path, exist_ok=True)
                while not os.path.exists(path):
                    path = os.path.dirname(path)
                tempfile.TemporaryFile(dir=path).close()
            except OSError as error:
                raise InputError(
                    f"Can't write to {path}: {error.strerror}. Change output."
                ) from None

    def read_column_type(self, table: str, column: str) -> str | None:
        """Return the Spark type of `column` in `table`, or None if the table doesn't exist."""
        return dict(self.read(table).dtypes)[column] if self.has_table(table) else None

    def replace(
        self,
        table: str,
        rows: DataFrame,
        identity: RunIdentity,
        only_pools: Collection[str] = (),
        preserved_pools: Collection[str] = (),
    ) -> Commit:
        """Replace the rows of `identity`'s date in `table` with `rows`, in one commit.

        Only `only_pools` (default: all) are replaced, and never `preserved_pools`.

        Delta skips a write whose `txnVersion` is below one that it has committed. So each table
        keeps the rows of the run that started last, whatever the order of two runs' commits.
        """
        # The lock is never released, so of concurrent commits only the first acquires it.
        if self.before_first_commit and self._first_commit.acquire(blocking=False):
            self.before_first_commit()
        predicate = f"{RUN_DATE} = DATE'{identity.run_date}'"
        for operator, pools in (("IN", only_pools), ("NOT IN", preserved_pools)):
            if pools:  # The config limits their names to letters, digits, _ and -.
                predicate += f" AND {POOL} {operator} ({', '.join(map(repr, pools))})"
        transaction = {
            "txnAppId": f"semgen-{identity.run_date}",
            "txnVersion": str(identity.started_at_micros),
        }
        self._write(table, rows, identity, "overwrite", replaceWhere=predicate, **transaction)
        if commit := self.get_table(table).find_commit(identity.run_id):
            return commit
        raise build_superseded_error(identity, table)

    def record_run(
        self, values: Mapping[str, Any], identity: RunIdentity, *, is_new: bool = False
    ) -> None:
        """Make `values` the one row of the run `identity` in `runs`.

        If the run `is_new`, the row is appended, which costs less than replacing it.
        """
        # One JSON literal: a DataFrame built from Python rows would start a Python worker.
        text = json.dumps(values, default=lambda time: time.isoformat())
        row = self.spark.range(1, numPartitions=1).select(
            F.from_json(F.lit(text), RUN_ROW_SCHEMA).alias("row")
        )
        row = row.select("row.*")
        if is_new:
            self._write(RUNS.name, row, identity, "append")
        else:
            predicate = f"{RUN_DATE} = DATE'{identity.run_date}' AND {RUN_ID} = '{identity.run_id}'"
            self._write(RUNS.name, row, identity, "overwrite", replaceWhere=predicate)

    @contextmanager
    def lock_table(self, table: str) -> Iterator[None]:
        """Hold an inter-process lock on `table` if the output is a local directory or on S3.

        There, Delta serializes commits only within one JVM. The lock is released if its process is
        killed.
        """
        directory = self._local_directory
        if _S3_URI.match(location := self.get_location(table)):
            digest = hashlib.sha256(_S3_URI.sub("", location).encode()).hexdigest()
            # A container's user may have no home directory.
            directory = os.path.join(tempfile.gettempdir(), f"semgen-locks-{os.getuid()}", digest)
        if directory is None:
            yield
            return
        os.makedirs(directory, exist_ok=True)
        with FileLock(os.path.join(directory, f".{table}.lock")):
            yield

    def _write(
        self, table: str, rows: DataFrame, identity: RunIdentity, mode: str, **options: str
    ) -> None:
        rows = rows.withColumns(
            {RUN_ID: F.lit(identity.run_id), RUN_DATE: F.lit(identity.run_date)}
        )
        writer = (
            select_stored_columns(rows, TABLES[table].select_comments(rows.columns))
            .write.partitionBy(RUN_DATE)
            .mode(mode)
        )
        with self.lock_table(table):
            self.get_table(table).write(writer.options(userMetadata=identity.run_id, **options))
