"""Expires, compacts and vacuums a table."""

import datetime as dt

from semgen.spark.columns import RUN_DATE
from semgen.warehouse.store import Store
from semgen.warehouse.tables import Retention, TableSpec

TEMPORARY_DAYS = 7
_BLOCKED_BY_CATALOG = "DELTA_UNSUPPORTED_CATALOG_MANAGED_TABLE_OPERATION"


def maintain_table(
    store: Store, spec: TableSpec, run_date: dt.date, first_retained_date: dt.date | None
) -> list[str]:
    """Delete expired dates of the table `spec`, and compact and vacuum it.

    A temporary table expires relative to `run_date`. A table with configured retention loses the
    dates before `first_retained_date`, unless that is None. Return the commands that the table's
    catalog reserves for itself.
    """
    expiry_date = {
        Retention.CONFIGURED: first_retained_date,
        Retention.TEMPORARY: run_date - dt.timedelta(days=TEMPORARY_DAYS),
        Retention.PERMANENT: None,
    }[spec.retention]
    statements = {"DELETE FROM": f"WHERE {RUN_DATE} < DATE'{expiry_date}'"} if expiry_date else {}
    if spec.retention is not Retention.TEMPORARY:
        statements["OPTIMIZE"] = ""
    statements["VACUUM"] = ""
    table, blocked_commands = store.get_table(spec.name), []
    with store.lock_table(spec.name):
        for command, clauses in statements.items():
            try:
                table.execute(command, clauses)
            except Exception as error:
                # A catalog compacts and vacuums its tables, but it does not expire their dates.
                if clauses or _BLOCKED_BY_CATALOG not in str(error):
                    raise
                blocked_commands.append(command)
    return blocked_commands
