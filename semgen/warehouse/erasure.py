"""Stores the hashes of erased users, and deletes their rows from the output tables."""

import datetime as dt
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from semgen.spark.columns import POOL, RUN_DATE, RUN_ID, USER_ID
from semgen.spark.delta import select_stored_columns
from semgen.warehouse.pools import build_tombstones
from semgen.warehouse.store import RunIdentity, Store
from semgen.warehouse.tables import CANDIDATES, ERASED_USERS, USER_HASH

# Delta's defaults.
_RETENTION_PROPERTIES = {
    "delta.deletedFileRetentionDuration": "interval 7 days",
    "delta.logRetentionDuration": "interval 30 days",
}


@dataclass(frozen=True)
class RemovalTimes:
    """When Delta's retention ends for data that is deleted now."""

    data_files: dt.datetime
    log_entries: dt.datetime  # They hold the minimum and maximum user_id of each data file.


def hash_user_id(user_id: Column) -> Column:
    """Hash the text of `user_id`, so that the hash is independent of the column's type."""
    return F.sha2(user_id.cast("string"), 256)


def read_erased_users(store: Store) -> DataFrame | None:
    """Return the `user_hash` of each erased user, or None if no user was ever erased."""
    if not store.has_table(ERASED_USERS.name):
        return None
    return store.read(ERASED_USERS.name, store.read_version(ERASED_USERS.name)).select(USER_HASH)


def join_erased_users(rows: DataFrame, user_id: Column, erased: DataFrame, how: str) -> DataFrame:
    """Join `rows` by their column `user_id` with the hashes `erased`; `how` is the join type."""
    name = "_semgen_erased_hash"  # A source table can have a column named user_hash.
    return rows.join(erased.toDF(name), hash_user_id(user_id) == F.col(name), how)


def add_erased_users(store: Store, users: DataFrame, identity: RunIdentity) -> DataFrame:
    """Store the hashes of `users` (user_id) as rows of the run `identity`; return all hashes."""
    if (erased := read_erased_users(store)) is not None:
        users = join_erased_users(users, F.col(USER_ID), erased, "left_anti")
    rows = users.select(
        hash_user_id(F.col(USER_ID)).alias(USER_HASH),
        F.lit(identity.run_id).alias(RUN_ID),
        F.lit(identity.run_date).alias(RUN_DATE),
    )
    _append_rows(
        store, ERASED_USERS.name, select_stored_columns(rows, ERASED_USERS.column_comments)
    )
    return store.read(ERASED_USERS.name).select(USER_HASH)


def list_user_tables(store: Store, tables: Iterable[str]) -> list[str]:
    """Return those of `tables` that exist and have a user_id column."""
    return [
        name for name in tables if store.has_table(name) and USER_ID in store.read(name).columns
    ]


def delete_erased_users(
    store: Store, table: str, erased: DataFrame, date: dt.date | None = None
) -> int:
    """Delete the rows of the hashes `erased` from `table` at `date` (default: all); count them."""
    rows = store.read(table)
    if date:
        rows = rows.where(F.col(RUN_DATE) == date)
    if join_erased_users(rows, F.col(USER_ID), erased, "left_semi").isEmpty():
        return 0
    if table == CANDIDATES.name:
        _retire_emptied_pools(store, rows, erased)
    condition = f"sha2(string(target.{USER_ID}), 256) = source.{USER_HASH}"
    if date:
        condition += f" AND target.{RUN_DATE} = DATE'{date}'"
    return merge_rows(store, table, erased, f"{condition} WHEN MATCHED THEN DELETE")


def merge_rows(store: Store, table: str, source: DataFrame, clauses: str) -> int:
    """Merge `source` into `table` (`target`) with the `clauses` after ON; count the changed rows.

    Values reach the SQL only through `source`, so none is parsed, or kept in the Delta log.
    """
    view = f"semgen_{uuid.uuid4().hex}"
    source.createTempView(view)
    try:
        with store.lock_table(table):
            result = store.get_table(table).execute(
                "MERGE INTO", f"AS target USING {view} AS source ON {clauses}"
            )
            return result.collect()[0].num_affected_rows
    finally:
        store.spark.sql(f"DROP VIEW {view}")


def purge_deleted_rows(store: Store, tables: Collection[str]) -> RemovalTimes:
    """Rewrite the files of `tables` whose deleted rows are only masked by deletion vectors.

    Return the latest times, over `tables`, at which the replaced files can be removed.
    """
    details: list[Row] = []
    for name in tables:
        table = store.get_table(name)
        details += table.execute("DESCRIBE DETAIL").collect()
        if "deletionVectors" in details[-1].tableFeatures:
            with store.lock_table(name):
                table.execute("REORG TABLE", "APPLY (PURGE)")
    latest_times = [
        F.array_max(F.array([_add_to_now(row.properties.get(key, default)) for row in details]))
        for key, default in _RETENTION_PROPERTIES.items()
    ]
    [seconds] = store.spark.range(1, numPartitions=1).select(latest_times).collect()
    return RemovalTimes(*(dt.datetime.fromtimestamp(value + 1, dt.UTC) for value in seconds))


def _add_to_now(interval: str) -> Column:
    return F.unix_seconds(F.current_timestamp() + F.lit(interval).cast("interval"))


def _retire_emptied_pools(store: Store, lists: DataFrame, erased: DataFrame) -> None:
    """Add a tombstone to each pool and date of `lists` that has only `erased` users.

    With no row for its latest date, the consumers' query would return the pool's older lists.
    """
    keys = [POOL, RUN_DATE, RUN_ID]
    remaining = join_erased_users(lists, F.col(USER_ID), erased, "left_anti")
    emptied = lists.select(keys).subtract(remaining.select(keys))
    if not emptied.isEmpty():
        _append_rows(store, CANDIDATES.name, build_tombstones(emptied, lists))


def _append_rows(store: Store, table: str, rows: DataFrame) -> None:
    with store.lock_table(table):
        store.get_table(table).write(rows.write.partitionBy(RUN_DATE).mode("append"))
