"""The order of clicks with equal times. `core.tie_order` computes the same without Spark."""

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.sources import ClickColumns
from semgen.core.tie_order import NUMBER_PATTERN
from semgen.errors import InputError
from semgen.sources.tables import TEXT, SourceTable
from semgen.spark.columns import ITEM, ITEM_ID, TS

SEQUENCE = "sequence"


def parse_sequence(table: SourceTable, names: ClickColumns) -> Column:
    """Return the sort key of the column `names.sequence` of `table`, or null if it is not read."""
    if names.sequence is None or names.orders_ties_by_item_id:
        return F.lit(None)
    column, data_type = table.require_column(names.sequence, "clicks.columns.sequence")
    if isinstance(data_type, TEXT):
        is_number = column.rlike(NUMBER_PATTERN)
        number = F.when(is_number, column.cast("decimal(38, 10)"))
        return F.struct(number.alias("number"), F.when(~is_number, column).alias("text"))
    if isinstance(data_type, T.FloatType | T.DoubleType):  # pandas writes a null as NaN.
        return F.nanvl(column, F.lit(None))
    if not _is_orderable(data_type):
        raise InputError(
            f"Column '{names.sequence}' of the clicks table is {data_type.simpleString()}, which "
            "has no order. Set clicks.columns.sequence to a column of numbers, times or text."
        )
    return column


def compute_tie_order(names: ClickColumns) -> Column:
    """Return `tie_order` under `names`, from the columns ts, item_id, item and sequence."""
    if names.orders_ties_by_item_id:
        return F.col(ITEM)  # It follows the type of the items' IDs, which the clicks' may not have.
    # The hash is of the ID as text, so it depends on neither the ID's type nor the other items.
    tie_hash = F.xxhash64(TS, F.crc32(F.col(ITEM_ID).cast("string")))
    return F.struct(SEQUENCE, tie_hash.alias("hash")) if names.sequence else tie_hash


def _is_orderable(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.ArrayType):
        return _is_orderable(data_type.elementType)
    if isinstance(data_type, T.StructType):
        return all(_is_orderable(field.dataType) for field in data_type)
    return not isinstance(data_type, T.MapType | T.VariantType | T.CalendarIntervalType)
