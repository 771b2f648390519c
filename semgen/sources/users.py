"""The users table's columns that pools read, with one row for each user."""

import re
from collections.abc import Mapping

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.pools import PoolConfig
from semgen.errors import InputError
from semgen.sources.column_paths import quote_column
from semgen.sources.erased_users import drop_erased_users
from semgen.sources.item_attributes import ItemAttributes
from semgen.sources.labels import SCALAR_TYPE, format_match_value
from semgen.sources.tables import SourceTable, apply_predicate, open_source, translate_read_errors
from semgen.spark.columns import USER_ID, format_match_column
from semgen.spark.scope import SparkScope

_CONFLICT = "_semgen_conflict"
# A string literal or a function's name, or else a captured identifier, quoted or not.
_SQL_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | \w+\( | `((?:[^`]|``)+)` | (\w+)""", re.VERBOSE
)


def read_user_attributes(
    scope: SparkScope,
    inputs: ItemAttributes,
    pools: Mapping[str, PoolConfig],
    user_rows: DataFrame,
    user: str | None = None,
) -> DataFrame | None:
    """Return `user_id` and the users table's columns that `pools` read, or None if they read none.

    A column of `match` is text, named by `format_match_column`. A column that a `users` predicate
    names keeps its name, unless `user_rows`, the predicate's other columns, has that name too.
    `user` limits the result to one ID. The result is cached in `scope`.
    """
    config = inputs.config
    if config.users is None or not any(pool.match or pool.users for pool in pools.values()):
        return None
    table = inputs.tables.get("users") or drop_erased_users(
        open_source(scope.spark, config.users, "users"), config
    )
    columns = _select_predicate_columns(table, pools, user_rows) | _select_match_columns(
        table, pools
    )
    if not columns:
        return None
    text = table.require_id_column(config.users.columns.user_id, "user_id").cast("string")
    user_id = text.try_cast(user_rows.schema[USER_ID].dataType)
    rows = table.rows.where(user_id.cast("string") == text)  # Otherwise '007' would be user 7.
    if user is not None:
        rows = rows.where(text == user)
    rows = rows.select(
        user_id.alias(USER_ID), *(column.alias(name) for name, (_, column) in columns.items())
    )
    return _merge_duplicates(scope, rows, {name: label for name, (label, _) in columns.items()})


def list_identifiers(predicate: str) -> set[str]:
    """Return the words of the SQL `predicate` that may name a column, in lowercase."""
    names = (quoted.replace("``", "`") or word for quoted, word in _SQL_TOKEN.findall(predicate))
    return {name.lower() for name in names if name}


def _select_predicate_columns(
    table: SourceTable, pools: Mapping[str, PoolConfig], user_rows: DataFrame
) -> dict[str, tuple[str, Column]]:
    """Return (name in `table`, column) for each column of `table` in a predicate of `pools`."""
    names = [name for name in table.rows.columns if name.lower() not in user_rows.columns]
    columns = {}
    for pool_name, pool in pools.items():
        if pool.users is None:
            continue
        key, identifiers = f"pools.{pool_name}.users", list_identifiers(pool.users)
        # Only validates the predicate, with an error that lists the columns of both tables.
        apply_predicate(
            user_rows.crossJoin(table.rows.select(*map(quote_column, names))), pool.users, key
        )
        for name in names:
            if name.lower() in identifiers:
                columns[name] = (name, table.require_column(name, key)[0])
    return columns


def _select_match_columns(
    table: SourceTable, pools: Mapping[str, PoolConfig]
) -> dict[str, tuple[str, Column]]:
    """Return (name in `table`, column as text) for each users column in a `match` of `pools`."""
    columns = {}
    for pool_name, pool in pools.items():
        for name in pool.match:
            key = f"pools.{pool_name}.match"
            column, data_type = table.require_column(name, key)
            if not isinstance(data_type, SCALAR_TYPE) or isinstance(data_type, T.BinaryType):
                raise InputError(
                    f"Column '{name}' of the users table is {data_type.simpleString()}. "
                    f"Give {key} a users column with one text or number for each user."
                )
            columns[format_match_column(name)] = (name, format_match_value(column, data_type))
    return columns


def _merge_duplicates(scope: SparkScope, rows: DataFrame, labels: Mapping[str, str]) -> DataFrame:
    """Merge each user's `rows`, and refuse two non-null values in a column.

    `labels` has the name in the users table of each column of `rows` but `user_id`.
    """
    values, conflicts = [], []
    for name, label in labels.items():
        column = quote_column(name)
        values.append(F.first(column, ignorenulls=True).alias(name))
        # JSON is ordered, whatever the type.
        text = F.when(column.isNotNull(), F.to_json(F.array(column)))
        conflicts.append(F.when(F.min(text) != F.max(text), label))
    users = scope.cache(rows.groupBy(USER_ID).agg(*values, F.coalesce(*conflicts).alias(_CONFLICT)))
    with translate_read_errors("users"):
        conflict = users.where(F.isnotnull(_CONFLICT)).select(USER_ID, _CONFLICT).head()
    if conflict:
        raise InputError(
            f"User '{conflict[0]}' has several rows in the users table, with different values in "
            f"column '{conflict[1]}'.\nKeep one row for each user."
        )
    return users.drop(_CONFLICT)
