"""Drops the rows of erased users from a source table."""

from dataclasses import replace

from semgen.config import Config
from semgen.sources.tables import SourceTable
from semgen.warehouse.erasure import join_erased_users, read_erased_users
from semgen.warehouse.store import Store


def drop_erased_users(table: SourceTable, config: Config) -> SourceTable:
    """Return `table`, the clicks or users of `config`, without the users erased from its output."""
    erased = read_erased_users(Store(table.rows.sparkSession, config.output))
    if erased is None:
        return table
    source = config.users if table.key == "users" and config.users else config.clicks
    user_id = table.require_id_column(source.columns.user_id, "user_id")
    return replace(table, rows=join_erased_users(table.rows, user_id, erased, "left_anti"))
