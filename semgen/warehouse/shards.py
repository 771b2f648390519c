"""Stores decoded shards until they are published, so that a retry need not decode them again."""

import datetime as dt
import uuid

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import RUN_DATE
from semgen.spark.delta import select_stored_columns
from semgen.warehouse.store import Store
from semgen.warehouse.tables import CANDIDATE_SHARDS

_SHARD = "shard"


class ShardStore:
    """The shards of `date` in `store`, by key.

    Reads are pinned to a table version, so another run's `clear` can't remove their rows.
    """

    def __init__(self, store: Store, date: dt.date) -> None:
        self._store, self._table, self._date = store, store.get_table(CANDIDATE_SHARDS.name), date
        self._version_by_key: dict[str, int] = {}
        if self._table.is_created():
            version = self._table.read_version()
            keys = self._table.read(version).where(F.col(RUN_DATE) == date).select(_SHARD)
            self._version_by_key = {row[_SHARD]: version for row in keys.distinct().collect()}

    def __contains__(self, key: str) -> bool:
        return key in self._version_by_key

    def write(self, key: str, rows: DataFrame) -> None:
        """Store `rows` as the shard `key`, replacing any earlier rows of it."""
        commit_id = uuid.uuid4().hex
        rows = rows.withColumns({RUN_DATE: F.lit(self._date), _SHARD: F.lit(key)})
        rows = select_stored_columns(rows, dict.fromkeys(rows.columns, "For semgen's own use"))
        writer = (
            rows.write.partitionBy(RUN_DATE, _SHARD)
            .mode("overwrite")
            .options(replaceWhere=self._build_predicate(key), userMetadata=commit_id)
        )
        with self._store.lock_table(CANDIDATE_SHARDS.name):
            self._table.write(writer)
        commit = self._table.find_commit(commit_id)
        self._version_by_key[key] = commit.version if commit else self._table.read_version()

    def read(self, key: str) -> DataFrame:
        """Return the rows of the shard `key`."""
        rows = self._table.read(self._version_by_key[key])
        return rows.where(self._build_predicate(key)).drop(RUN_DATE, _SHARD)

    def clear(self) -> None:
        """Delete all shards of the date."""
        if self._version_by_key:
            with self._store.lock_table(CANDIDATE_SHARDS.name):
                self._table.execute("DELETE FROM", f"WHERE {RUN_DATE} = DATE'{self._date}'")

    def _build_predicate(self, key: str) -> str:
        # `key` is a hex digest, so it needs no escaping.
        return f"{RUN_DATE} = DATE'{self._date}' AND {_SHARD} = '{key}'"
