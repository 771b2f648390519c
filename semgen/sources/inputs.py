"""Reads all source tables of one command."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config import Config
from semgen.config.sources import UsersConfig
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.clicks import ClickLog, label_clicks, read_clicks, select_usable_clicks
from semgen.sources.erased_users import drop_erased_users
from semgen.sources.events import (
    describe_missing_event_types,
    find_event_column,
    require_event_column,
)
from semgen.sources.item_attributes import ItemAttributes
from semgen.sources.item_index import join_item_index
from semgen.sources.items import has_source_sids, read_items
from semgen.sources.tables import (
    UNDECODED,
    SourceTable,
    build_encoding_error,
    open_source,
    translate_read_errors,
)
from semgen.spark.columns import ITEM, ITEM_ID, SID, USER_ID
from semgen.spark.scope import SparkScope

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs(ItemAttributes):
    """The items, clicks and users that a command has read."""

    clicks: ClickLog
    users: DataFrame | None  # user_id
    codebook_sizes: tuple[int, ...] | None = None  # of SIDs that semgen built
    output_versions: Mapping[str, int] = field(default_factory=dict)  # of semgen's tables

    @property
    def has_source_sids(self) -> bool:
        return has_source_sids(self.tables["items"], self.config.items.columns)

    def with_sids(
        self, scope: SparkScope, sids: DataFrame, codebook_sizes: Sequence[int]
    ) -> Inputs:
        """Return a copy whose items have `sids` (`item_id`, `sid`), cached in `scope`.

        `codebook_sizes` has the size of each SID level.
        """
        indexed_sids = join_item_index(sids.select(ITEM_ID, SID), self.items, "inner").select(
            ITEM, SID
        )
        items = self.items.drop(SID).join(indexed_sids, ITEM, "left").select(self.items.columns)
        return replace(self, items=scope.cache(items), codebook_sizes=tuple(codebook_sizes))

    def count_items_without_sid(self) -> int:
        """Count the items whose SID is null, and log a warning if there are any."""
        if count := self.items.where(F.col(SID).isNull()).count():
            log.warning("%s items have no SID yet, and can't be listed", f"{count:,}")
        return count

    @property
    def versions(self) -> dict[str, int]:
        """The version of each Delta table that was read."""
        sources = {
            key: table.version for key, table in self.tables.items() if table.version is not None
        }
        return {**sources, **self.output_versions}


def read_item_attributes(scope: SparkScope, config: Config, items: DataFrame) -> ItemAttributes:
    """Open the items table of `config` for `items` stored by an earlier stage. Reads no clicks."""
    return ItemAttributes(config, {"items": open_source(scope.spark, config.items, "items")}, items)


def read_sources(
    scope: SparkScope,
    config: Config,
    run_date: RunDate,
    items: DataFrame | None = None,
    days_after: int = 0,
) -> Inputs:
    """Read the source tables of `config`. SIDs that semgen builds are still null.

    Clicks end `days_after` days after the cutoff of `run_date`. `items` replaces the item table,
    for a stage that must use the same items as an earlier stage.
    """
    sources = {"items": config.items, "clicks": config.clicks, "users": config.users}
    tables = {
        key: open_source(scope.spark, source, key) for key, source in sources.items() if source
    }
    if config.users:
        tables["users"] = drop_erased_users(tables["users"], config)
    if items is None:
        # A model of the user's own was trained on the SIDs as they are written.
        items = read_items(scope, tables["items"], config.items.columns, not config.model)
    clicks = read_clicks_before(scope, config, tables["clicks"], items, run_date, days_after)
    user_type = clicks.rows.schema[USER_ID].dataType
    users = _read_users(scope, tables["users"], config.users, user_type) if config.users else None
    return Inputs(config, tables, items, clicks, users)


def read_clicks_before(
    scope: SparkScope,
    config: Config,
    table: SourceTable,
    items: DataFrame,
    run_date: RunDate,
    days_after: int = 0,
) -> ClickLog:
    """Read the clicks of `table` on `items` in the lookback window of `run_date`.

    `days_after` extends the window past the cutoff.
    """
    table, start = drop_erased_users(table, config), _compute_lookback_start(config, run_date)
    names, keys_by_type = config.clicks.columns, config.named_event_types
    require_event_column(table, names, keys_by_type)
    clicks = read_clicks(scope, table, config.clicks, items, start, run_date, days_after)
    if keys_by_type and (event := find_event_column(table, names)) is not None:
        missing = describe_missing_event_types(clicks.rows, clicks.source_rows, event, keys_by_type)
        clicks = replace(clicks, event_warnings=tuple(missing))
    clicks = clicks.exclude_outliers(config.checks.max_user_share, run_date.timezone)
    for warning in clicks.warnings:
        log.warning(warning)
    return clicks


def read_user_clicks(
    scope: SparkScope, config: Config, run_date: RunDate, items: DataFrame, user: str
) -> DataFrame:
    """Return the rows of `ClickLog.rows` for `user` and `run_date`, caching no other user's."""
    table = drop_erased_users(open_source(scope.spark, config.clicks, "clicks"), config)
    require_event_column(table, config.clicks.columns, config.named_event_types)
    rows = label_clicks(
        table, config.clicks, items, _compute_lookback_start(config, run_date), run_date
    )
    user_rows = scope.cache(rows.where(F.col(USER_ID).cast("string") == user))
    with translate_read_errors("clicks", config.clicks.where):
        user_rows.count()
    return select_usable_clicks(user_rows)


def _compute_lookback_start(config: Config, run_date: RunDate) -> RunDate | None:
    return run_date.add_days(-config.lookback_days) if config.lookback_days else None


def _read_users(
    scope: SparkScope, table: SourceTable, settings: UsersConfig, id_type: T.DataType
) -> DataFrame:
    text = table.require_id_column(settings.columns.user_id, "user_id").cast("string")
    ids = scope.cache(table.rows.select(text.alias("text")).dropna().distinct())
    source_id, converted_id = F.col("text"), F.col("text").try_cast(id_type)
    with translate_read_errors("users"):
        invalid_row = ids.where(
            ~converted_id.cast("string").eqNullSafe(source_id) | source_id.contains(UNDECODED)
        ).head()
    if invalid_row and UNDECODED in invalid_row.text:
        raise build_encoding_error("users", invalid_row.text)
    if invalid_row:
        raise InputError(
            f"User '{invalid_row.text}' of the users table can't be stored as "
            f"{id_type.simpleString()}, the type of the clicks' user IDs. "
            "Give both columns the same type."
        )
    return ids.select(converted_id.alias(USER_ID))
