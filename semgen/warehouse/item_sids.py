"""The `item_sids` table: the SIDs that semgen assigned. Only a provisional one can change."""

from dataclasses import asdict, dataclass, fields

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.errors import InputError, RefusedError
from semgen.run_date import RunDate
from semgen.spark.columns import ITEM_ID, RUN_DATE, RUN_ID, SID
from semgen.spark.delta import select_stored_columns
from semgen.warehouse.store import Store
from semgen.warehouse.tables import ITEM_SIDS

IS_PROVISIONAL = "is_provisional"
_REPLACED_SID, _REPLACED_ON = "replaced_sid", "replaced_on"
# Release 0.1.0 wrote none of these columns.
_ADDED_COLUMN_TYPES = {IS_PROVISIONAL: "boolean", _REPLACED_SID: "array<int>", _REPLACED_ON: "date"}


@dataclass(frozen=True)
class Codebooks:
    """Describes one fit of the codebooks. The fields are columns of `item_sids`."""

    version: int
    made_from: str
    cutoff: int  # microseconds since 1970
    codebook_sizes: list[int]
    mlflow_run_id: str


@dataclass(frozen=True)
class StoredSids:
    """The rows of one version of the codebooks, at one version of the table."""

    codebooks: Codebooks
    rows: DataFrame
    revision: int  # the number of SIDs ever assigned, so every write increases it
    table_version: int

    def select_known_on(self, run_date: RunDate) -> DataFrame:
        """Return item_id, sid and is_provisional, as a run for `run_date` may use them."""
        is_replaced_later = F.coalesce(self._is_later(_REPLACED_ON, run_date), F.lit(False))
        return self.rows.where(~self._is_later(RUN_DATE, run_date)).select(
            ITEM_ID,
            F.when(is_replaced_later, F.col(_REPLACED_SID)).otherwise(F.col(SID)).alias(SID),
            (is_replaced_later | F.col(IS_PROVISIONAL)).alias(IS_PROVISIONAL),
        )

    def select_replaceable(self, run_date: RunDate) -> DataFrame:
        """Return each item_id, and is_replaceable: whether `run_date` may replace its SID."""
        is_replaceable = F.col(IS_PROVISIONAL) & ~self._is_later(RUN_DATE, run_date)
        return self.rows.select(ITEM_ID, is_replaceable.alias("is_replaceable"))

    def select_used_sids(self) -> DataFrame:
        """Return each sid ever assigned. A replaced one is not reused, as models still know it."""
        return self.rows.select(F.explode(F.array(SID, _REPLACED_SID)).alias(SID)).dropna()

    def _is_later(self, date_column: str, run_date: RunDate) -> Column:
        """A SID derived from a later date's clicks would leak those clicks into a backfill."""
        is_from_clicks = self.codebooks.made_from == "clicks"
        return F.col(date_column) > run_date.date if is_from_clicks else F.lit(False)


@dataclass(frozen=True)
class SidUpdate:
    """The SIDs that the run `run_id` for `run_date` has assigned, and not yet stored."""

    codebooks: Codebooks
    base: StoredSids | None  # None if the codebooks are new
    run_date: RunDate
    run_id: str
    rows: DataFrame | None = None  # item_id, sid and is_provisional; None if there are none
    added_count: int = 0
    replaced_count: int = 0

    def select_sids(self) -> DataFrame:
        """Return item_id, sid and is_provisional, as they are on `run_date` after the update."""
        if self.base is None:
            assert self.rows is not None
            return self.rows
        stored = self.base.select_known_on(self.run_date)
        if self.rows is None:
            return stored
        return stored.join(self.rows, ITEM_ID, "left_anti").unionByName(self.rows)


class SidTable:
    """Reads and updates the `item_sids` table of `store`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.location = self._store.get_location(ITEM_SIDS.name)

    def list_versions(self) -> list[StoredSids]:
        """Return every version of the codebooks with its SIDs, sorted by cutoff and version."""
        if not self._store.has_table(ITEM_SIDS.name):
            return []
        table_version = self._store.read_version(ITEM_SIDS.name)
        rows = _add_missing_columns(self._store.read(ITEM_SIDS.name, table_version))
        codebook_columns = [field.name for field in fields(Codebooks)]
        counts = (
            rows.withColumn("cutoff", F.unix_micros("cutoff"))
            .groupBy(*codebook_columns)
            .agg((F.count("*") + F.count(_REPLACED_SID)).alias("revision"))
        )
        return [
            StoredSids(
                Codebooks(**{column: group[column] for column in codebook_columns}),
                rows.where(rows.version == group.version),
                group.revision,
                table_version,
            )
            for group in sorted(counts.collect(), key=lambda group: (group.cutoff, group.version))
        ]

    def find_active_version(self, run_date: RunDate) -> StoredSids | None:
        """Return the version that applies on `run_date`, or None."""
        return select_active_version(self.list_versions(), run_date)

    def require_active_version(self, run_date: RunDate) -> StoredSids:
        """Return the version that applies on `run_date`, or raise an error with the remedy."""
        versions = self.list_versions()
        if active := select_active_version(versions, run_date):
            return active
        remedy = f"Run `semgen train --date {run_date.date}` or `semgen tokenize` to build them"
        if versions:
            first_date = RunDate.from_micros(versions[0].codebooks.cutoff, run_date.timezone).date
            raise RefusedError(
                f"The SIDs were built from the clicks before {first_date}, so {run_date.date} has "
                f"none.\n{remedy} for that date."
            )
        raise InputError(
            f"The items table has no column 'sid', and {self.location} holds no SIDs.\n"
            f"{remedy}, or set items.columns.sid to your SID column."
        )

    def commit(self, update: SidUpdate) -> int | None:
        """Write `update`, and return the table's version; None if another job wrote first.

        The revision that `update` is based on is part of the transaction ID. Delta commits an ID
        once, so only one of the jobs that read the same rows writes.
        """
        base, version = update.base, update.codebooks.version
        if update.rows is None:
            return base.table_version if base else None
        values = asdict(update.codebooks) | {RUN_ID: update.run_id, RUN_DATE: update.run_date.date}
        constants = {name: F.lit(value) for name, value in values.items()}
        constants["cutoff"] = F.timestamp_micros(F.lit(update.codebooks.cutoff))
        rows = _add_missing_columns(update.rows.withColumns(constants))
        mode, options = "append", {}
        if base and update.replaced_count:
            rows = _merge_rows(base.rows, rows)
            mode, options = "overwrite", {"replaceWhere": f"version = {version}"}
        writer = select_stored_columns(rows, ITEM_SIDS.column_comments).write.mode(mode)
        writer = writer.partitionBy(RUN_DATE).options(
            txnAppId=f"semgen-sids-{version}-{base.revision if base else 0}",
            txnVersion=0,
            userMetadata=update.run_id,
            **options,
        )
        table = self._store.get_table(ITEM_SIDS.name)
        with self._store.lock_table(ITEM_SIDS.name):
            table.write(writer)
        commit = table.find_commit(update.run_id)
        return commit.version if commit else None

    def find_equal_commit(self, update: SidUpdate) -> int | None:
        """Return the table's version if another job has stored all SIDs of `update`, else None."""
        stored = self.require_active_version(update.run_date)
        missing = update.select_sids().subtract(stored.select_known_on(update.run_date))
        return stored.table_version if missing.isEmpty() else None

    def require_same_id_type(self, sids: DataFrame) -> None:
        """Raise `InputError` if the table stores item_id with another type than `sids` has."""
        stored_type = self._store.read_column_type(ITEM_SIDS.name, ITEM_ID)
        current_type = dict(sids.dtypes)[ITEM_ID]
        if stored_type not in (None, current_type):
            raise InputError(
                f"{self.location} stores item_id as {stored_type}, but it is now {current_type}.\n"
                f"Cast the source column to {stored_type}, or choose a new output."
            )


def _add_missing_columns(rows: DataFrame) -> DataFrame:
    nulls = {
        name: F.lit(None).cast(sql_type)
        for name, sql_type in _ADDED_COLUMN_TYPES.items()
        if name not in rows.columns
    }
    return rows.withColumns(nulls).fillna(False, IS_PROVISIONAL)


def _merge_rows(stored: DataFrame, new: DataFrame) -> DataFrame:
    """Add `new` to `stored`. An item in both keeps its row, with the SID of `new`."""
    replacements = new.select(ITEM_ID, F.col(SID).alias("new_sid"), F.col(RUN_DATE).alias("date"))
    replaced = stored.join(replacements, ITEM_ID, "inner").withColumns(
        {
            SID: F.col("new_sid"),
            IS_PROVISIONAL: F.lit(False),
            _REPLACED_SID: F.col(SID),
            _REPLACED_ON: F.col("date"),
        }
    )
    return (
        stored.join(new, ITEM_ID, "left_anti")
        .unionByName(replaced.select(stored.columns))
        .unionByName(new.join(stored, ITEM_ID, "left_anti"))
    )


def select_active_version(versions: list[StoredSids], run_date: RunDate) -> StoredSids | None:
    """Return the latest of `versions` whose cutoff is not after `run_date`'s.

    If there is none, return the first that was not fitted on clicks, as it can't leak later ones.
    """
    earlier = [stored for stored in versions if stored.codebooks.cutoff <= run_date.micros]
    if earlier:
        return earlier[-1]
    return next((stored for stored in versions if stored.codebooks.made_from != "clicks"), None)
