"""Reads and validates the item table."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.sources import ItemColumns
from semgen.config.values import MAX_CODEBOOK_SIZE
from semgen.core.search.spec import MAX_SID_DEPTH
from semgen.errors import InputError
from semgen.sources.item_index import join_item_index
from semgen.sources.labels import find_optional_column, parse_label, to_text
from semgen.sources.sid_notation import (
    append_missing_suffixes,
    has_collision_suffixes,
    parse_sid,
)
from semgen.sources.tables import (
    UNDECODED,
    SourceTable,
    build_encoding_error,
    build_row_error,
    translate_read_errors,
)
from semgen.spark.columns import AVAILABLE, CATEGORY, ITEM, ITEM_ID, SID
from semgen.spark.scope import SparkScope

_TOTALS_LABEL = (
    r"(?iu)^\s*((grand|sub)[ -]?)?(total[es]?|total (general|général|geral)|totaal|sum|summe"
    r"|gesamt(ergebnis)?|итого|合计|总计|合計|総計|합계)\s*:?\s*$"
)


def read_items(
    scope: SparkScope, table: SourceTable, names: ItemColumns, extend_sids: bool = True
) -> DataFrame:
    """Read and validate `table`, whose columns are `names`, and cache it in `scope`.

    The result has `item` (a dense index), `item_id`, `category`, `sid` (null if the item has none
    yet) and `available`. If only colliding SIDs have a last code, `extend_sids` gives the others
    one; without it, they are an error.
    """
    sid, raw_sid = parse_sid(table, names)
    available, raw_available = _parse_available(table, names)
    # A separate projection; otherwise Spark would parse a value again at each use.
    parsed = table.rows.select(
        table.require_id_column(names.item_id, "item_id").alias(ITEM_ID),
        parse_label(table, names, "category").alias(CATEGORY),
        sid.alias(SID),
        raw_sid.alias("raw_sid"),
        available.alias(AVAILABLE),
        raw_available.alias("raw_available"),
    )
    checked = parsed.where(~_is_totals_row(names)).select(
        ITEM_ID,
        CATEGORY,
        F.col(SID).try_cast("array<int>").alias(SID),
        F.coalesce(AVAILABLE, F.lit(False)).alias(AVAILABLE),
        _detect_row_error().alias("error"),
    )
    # Spreadsheets save empty rows as bare separators.
    has_data = F.isnotnull(ITEM_ID) | F.isnotnull(CATEGORY) | F.isnotnull(SID)
    is_repeat = F.lag(ITEM_ID).over(Window.orderBy(ITEM_ID)) == F.col(ITEM_ID)
    items = scope.cache(add_item_index(checked.where(has_data)).withColumn("is_repeat", is_repeat))
    with translate_read_errors("items"):
        depth, is_mixed = _validate_items(items, has_source_sids(table, names), extend_sids)
    if is_mixed:
        items = append_missing_suffixes(items, depth)
    if isinstance(names.sid, tuple) and depth < len(names.sid):
        raise InputError(
            f"Column '{names.sid[-1]}' of the items table, the last level of the SIDs, is empty "
            "in all rows. Restore its codes, or remove it from items.columns.sid."
        )
    if depth == 1 and "sid" not in names.model_fields_set:
        column, data_type = table.require_column("sid", "items.columns.sid")
        if not isinstance(data_type, T.ArrayType):
            raise InputError(
                "Column 'sid' of the items table contains single numbers, such as "
                f"{table.rows.agg(F.max(column)).collect()[0][0]}. If they are semantic IDs, set "
                "items.columns.sid to sid; if not, to the right column or to null."
            )
    return items.drop("error", "is_repeat")


def add_item_index(items: DataFrame) -> DataFrame:
    """Add `item` to `items`: 0, 1, 2, … in the order of `item_id`."""
    return items.withColumn(ITEM, F.row_number().over(Window.orderBy(ITEM_ID)) - 1)


def is_available(table: SourceTable, names: ItemColumns) -> Column:
    """Return the availability flag of `table`, whose columns are `names`."""
    return _parse_available(table, names)[0]


def has_source_sids(table: SourceTable, names: ItemColumns) -> bool:
    """Return whether `table` has the SID columns in `names`. If not, semgen builds SIDs."""
    return isinstance(names.sid, tuple) or find_optional_column(table, names, "sid") is not None


def select_by_item(
    table: SourceTable, names: ItemColumns, items: DataFrame, rows: DataFrame, **columns: Column
) -> DataFrame:
    """Select `item`, `item_id` and `columns` from the `rows` of `table` that are in `items`."""
    item_id = table.require_id_column(names.item_id, "item_id")
    selected = rows.select(
        item_id.alias(ITEM_ID), *(column.alias(name) for name, column in columns.items())
    )
    return join_item_index(selected, items, "inner").select(ITEM, ITEM_ID, *columns)


def _is_totals_row(names: ItemColumns) -> Column:
    """Match a spreadsheet's row of sums: an ID such as Total, no category name and no SID."""
    # Sums of level columns look like a SID.
    has_sid = F.lit(False) if isinstance(names.sid, tuple) else F.size(SID) > 1
    is_item = has_sid | F.col(CATEGORY).rlike(r"\p{L}")
    is_labelled = F.col(ITEM_ID).cast("string").rlike(_TOTALS_LABEL)
    return is_labelled.eqNullSafe(True) & ~is_item.eqNullSafe(True)


def _parse_available(table: SourceTable, names: ItemColumns) -> tuple[Column, Column]:
    """Return the flag (null if invalid) and the raw value as text."""
    typed_column = find_optional_column(table, names, "available")
    if typed_column is None:
        return F.lit(True), F.lit("true")
    column, data_type = typed_column
    if isinstance(data_type, T.NumericType):
        return F.nanvl(column, F.lit(0)) > 0, to_text(column)
    return to_text(column).try_cast("boolean"), to_text(column)


def _detect_row_error() -> Column:
    sid, raw_sid, flag = F.col(SID), F.col("raw_sid"), F.col("raw_available")
    names = F.concat_ws(" ", F.col(ITEM_ID).cast("string"), CATEGORY)
    valid_codes = F.forall(sid, lambda code: code.isNotNull() & (code >= 0))
    return (
        F.when(F.isnull(ITEM_ID), build_row_error("no ID", F.lit("")))
        .when(names.contains(UNDECODED), build_row_error("encoding", names))
        .when(raw_sid.isNotNull() & (sid.isNull() | ~valid_codes), build_row_error("sid", raw_sid))
        .when(F.array_max(sid) >= MAX_CODEBOOK_SIZE, build_row_error("code", raw_sid))
        .when(flag.isNotNull() & F.isnull(AVAILABLE), build_row_error("flag", flag))
    )


_ERROR_MESSAGES = {
    "no ID": "The items table has a row without an item_id. Give it one, or remove the row.",
    "sid": "The items table has a SID that can't be read: '{}'. Give an array of integers "
    "from 0 up, or text such as 12-7-201 or <a_12><b_7>, in the column that items.columns.sid "
    "names, or a code in each of the columns that it lists.",
    "code": f"The SID '{{}}' has a code over the limit of {MAX_CODEBOOK_SIZE - 1:,}. "
    "Number each level's codes from 0.",
    "flag": "The items table has '{}' for whether an item is available. "
    "Use true or false there, or set items.columns.available.",
}


def _validate_items(items: DataFrame, expects_sids: bool, extend_sids: bool) -> tuple[int, bool]:
    """Raise `InputError` for invalid `items`.

    Return the SID depth (0 unless `expects_sids`), and whether some SIDs lack a collision suffix.
    """
    by_depth = F.when(F.col(SID).isNotNull(), F.struct(F.size(SID).alias("depth"), ITEM_ID))
    summary = items.agg(
        F.min("error").alias("error"),
        F.min(F.when(F.col("is_repeat"), F.col(ITEM_ID))).alias("repeated"),
        F.min(by_depth).alias("shortest"),
        F.max(by_depth).alias("longest"),
    ).collect()[0]
    if summary.error and summary.error.kind == "encoding":
        raise build_encoding_error("items", summary.error.value)
    if summary.error:
        raise InputError(_ERROR_MESSAGES[summary.error.kind].format(summary.error.value))
    if summary.repeated is not None:
        raise InputError(
            f"The items table has a duplicate item_id, '{summary.repeated}'. "
            "Keep one row for each item."
        )
    shortest, longest = summary.shortest, summary.longest
    if not expects_sids:
        return 0, False
    if not longest:
        raise InputError(
            "No row of the items table has a SID. Check items.source and its columns, or set "
            "items.columns.sid to null to have semgen build SIDs."
        )
    is_mixed = shortest.depth != longest.depth
    may_extend = extend_sids and 1 < shortest.depth == longest.depth - 1
    if is_mixed and not (may_extend and has_collision_suffixes(items, longest.depth)):
        remedy = "Give every item the same number."
        if extend_sids:
            remedy = "Give every item the same number, or one more only to the items that collide."
        raise InputError(
            f"The SIDs are of mixed length: item '{shortest.item_id}' has {shortest.depth} codes "
            f"and item '{longest.item_id}' has {longest.depth}. {remedy}"
        )
    if longest.depth > MAX_SID_DEPTH:
        raise InputError(
            f"The SIDs have {longest.depth} codes, over the limit of {MAX_SID_DEPTH}. "
            "Check items.columns.sid."
        )
    return longest.depth, is_mixed
