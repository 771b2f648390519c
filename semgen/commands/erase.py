"""`erase`: removes users from every table and date, and from all later commands."""

import datetime as dt
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from semgen.commands.arguments import ConfigLike
from semgen.commands.context import RunContext
from semgen.commands.recording import open_recorded_context
from semgen.config.sources import UserColumns, UsersConfig
from semgen.errors import InputError, SemgenError
from semgen.sources.tables import UNDECODED, open_source, translate_read_errors
from semgen.spark.columns import USER_ID
from semgen.warehouse.erasure import (
    add_erased_users,
    delete_erased_users,
    list_user_tables,
    purge_deleted_rows,
)
from semgen.warehouse.run_redaction import UserRedactor, redact_stored_runs
from semgen.warehouse.tables import ERASED_USERS, RUNS, TABLES, USER_ALPHA

log = logging.getLogger(__name__)

_SOURCE_KEY = "--users"
# A sentence that advises a reader setting, which a config section has and --users doesn't.
_SETTING_ADVICE = re.compile(rf"{_SOURCE_KEY}\.\w|the option ")


@dataclass(frozen=True)
class Erasure:
    run_id: str
    user_count: int  # the distinct IDs in the request
    deleted_rows: dict[str, int]  # by table
    redacted_runs: list[str]  # the run_id of each row of `runs` that named one of the users
    files_removable_at: dt.datetime
    log_entries_removable_at: dt.datetime
    sentence: str
    warnings: list[str]


def erase_users(
    spark: SparkSession, config: ConfigLike, users: Sequence[str | int], source: str | Path | None
) -> Erasure:
    """See `api.erase`."""
    if isinstance(users, str | int) or any(type(user) is float for user in users):
        raise InputError("users must be a list of text or integer IDs. For a table, give source.")
    if bool(len(users)) == bool(source):
        raise InputError("Give either the IDs with --user, or a table of them with --users.")
    with open_recorded_context(spark, config, None, "erase") as context:
        store, record = context.store, context.record
        store.require_writable()
        ids = _read_source_ids(context, str(source)) if source else _create_ids(context, users)
        ids = context.scope.cache(ids.where(F.trim(USER_ID) != "").distinct())
        user_count = _validate_ids(context, ids, is_from_source=bool(source))
        # First, so that no later or concurrent run can publish the users again.
        erased = add_erased_users(store, ids, context.identity)
        tables = list_user_tables(store, TABLES)
        deleted_rows = {table: delete_erased_users(store, table, erased) for table in tables}
        redacted_runs = redact_stored_runs(store, ids)
        _redact_own_record(context, ids)
        if not any(deleted_rows.values()):
            record.warn("No table had a row for these IDs. If one should, check them and output.")
        if redacted_runs:
            record.warn(
                "MLflow's copies of past configs can't be changed. If a predicate had one of these "
                "IDs, delete the MLflow runs that logged it."
            )
        purged = [name for name in (*tables, RUNS.name, ERASED_USERS.name) if store.has_table(name)]
        times = purge_deleted_rows(store, purged)
        record.row_counts |= {ERASED_USERS.name: user_count, **deleted_rows}
    sentence = (
        "The users' rows are deleted. The files that held them are physically removed by the first "
        f"`semgen maintain` after {times.data_files:%Y-%m-%d %H:%M:%S} UTC; until then, time "
        "travel can read them. The Delta log has each file's lowest and highest user ID until its "
        f"first checkpoint after {times.log_entries:%Y-%m-%d}."
    )
    return Erasure(
        run_id=record.run_id,
        user_count=user_count,
        deleted_rows=deleted_rows,
        redacted_runs=redacted_runs,
        files_removable_at=times.data_files,
        log_entries_removable_at=times.log_entries,
        sentence=sentence,
        warnings=record.warnings,
    )


def _create_ids(context: RunContext, users: Sequence[str | int]) -> DataFrame:
    return context.spark.createDataFrame([(str(user),) for user in users], f"{USER_ID} string")


def _read_source_ids(context: RunContext, source: str) -> DataFrame:
    # The configured column is first: in an export of the clicks, `user_id` may hold other IDs.
    names = list(dict.fromkeys([context.config.clicks.columns.user_id, USER_ID]))
    settings = UsersConfig(source=source, columns=UserColumns(user_id=names[0]))
    with _redact_read_errors(context):
        table = open_source(context.spark, settings, _SOURCE_KEY)
        if name := next(filter(table.find_field, names), None):
            table = table.explode_ids(name)
            ids = table.require_id_column(name, USER_ID)
            return table.rows.select(ids.cast("string").alias(USER_ID))
    # The columns are not listed: in a file with no header, the first ID is the column's name.
    raise InputError(
        f"--users has no column {' or '.join(map(repr, names))}. Give its IDs that column name."
    )


@contextmanager
def _redact_read_errors(context: RunContext) -> Iterator[None]:
    """Log the message of a reader's error, which may quote IDs, and raise one for `runs`."""
    try:
        with translate_read_errors(_SOURCE_KEY):
            yield
    except Exception as error:
        sentences = re.split(r"(?<=\.)\s+|\n", context.format_error(error))
        log.error(" ".join(text for text in sentences if not _SETTING_ADVICE.search(text)))
        message = (
            "Can't read the IDs, so nothing is erased. The cause is in the log, not in `runs`."
        )
        if not isinstance(error, InputError):
            raise SemgenError(message) from error
        raise InputError(
            f"{message}\nGive --users a catalog table, Delta, Parquet, or a UTF-8 file named "
            "*.csv, *.tsv or *.jsonl, with a column of text or integer IDs."
        ) from error


def _validate_ids(context: RunContext, ids: DataFrame, *, is_from_source: bool) -> int:
    """Return the number of `ids`. The errors quote none, because `runs` stores them."""
    store, text = context.store, F.col(USER_ID)
    stored_type = store.read_column_type(USER_ALPHA.name, USER_ID)
    id_type = stored_type or "string"
    is_invalid = ~text.try_cast(id_type).cast("string").eqNullSafe(text) | text.contains(UNDECODED)
    with _redact_read_errors(context):
        user_count, invalid_count = ids.agg(F.count("*"), F.count_if(is_invalid)).collect()[0]
    if not user_count:
        raise InputError("There is no ID to erase. Check --user or --users.")
    if invalid_count:
        raise InputError(
            f"{invalid_count:,} of {user_count:,} IDs can't match a user_id of type {id_type}, so "
            "nothing is erased. Write each as the tables have it, in UTF-8: 7, not 007 or 7.0."
        )
    if is_from_source and stored_type:
        stored = store.read(USER_ALPHA.name).select(text.cast("string").alias(USER_ID))
        if not stored.isEmpty() and stored.join(ids, USER_ID, "left_anti").isEmpty():
            raise InputError(
                "--users contains every ID in user_alpha, so nothing is erased. Give the table of "
                "the users to erase. To remove all of them, delete the output tables."
            )
    return user_count


def _redact_own_record(context: RunContext, ids: DataFrame) -> None:
    run = asdict(context.record)
    config = UserRedactor.for_runs(ids, [run]).redact_run(run)["config"]
    if config != context.record.config:
        context.record.config = config
        context.record.warn(
            "clicks.where or a pool's users predicate contains one of these IDs. Remove it from "
            "the config and erase again, or later runs will store it."
        )
