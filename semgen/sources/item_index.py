"""Maps `item_id` to `item`, its rank in the item table."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.spark.columns import ITEM, ITEM_ID


def join_item_index(rows: DataFrame, items: DataFrame, how: str) -> DataFrame:
    """Add `item` from `items` to `rows` by `item_id`, with the join type `how`.

    IDs of different types are compared as text; otherwise '007' would match 7.
    """
    index = items.select(ITEM_ID, ITEM)
    if rows.schema[ITEM_ID].dataType != index.schema[ITEM_ID].dataType:
        text = F.col(ITEM_ID).cast("string")
        rows, index = rows.withColumn(ITEM_ID, text), index.withColumn(ITEM_ID, text)
    return rows.join(F.broadcast(index), ITEM_ID, how)


def left_join_item_index(clicks: DataFrame, items: DataFrame) -> DataFrame:
    """Add `item` from `items` to `clicks`, null for an unknown `item_id`.

    The join is memory-bound unless its hash table fits the CPU cache. `item` is the rank of the ID,
    so 64 consecutive integer IDs share one row: a bitmap of those that exist, and the first one's
    `item`.
    """
    if not all(
        isinstance(frame.schema[ITEM_ID].dataType, T.IntegralType) for frame in (clicks, items)
    ):
        return join_item_index(clicks, items, "left")
    block = F.shiftright(F.col(ITEM_ID).cast("long"), 6).alias("block")
    bit = F.expr("shiftleft(1L, int(item_id & 63))")
    blocks = items.groupBy(block).agg(F.bit_or(bit).alias("bits"), F.min(ITEM).alias("first"))
    upper_bit_count = F.bit_count(F.expr("shiftrightunsigned(bits, int(item_id & 63))"))
    item = F.col("first") + F.bit_count("bits") - upper_bit_count
    joined = clicks.select("*", block).join(F.broadcast(blocks), "block", "left")
    return joined.withColumn(ITEM, F.when(F.col("bits").bitwiseAND(bit) != 0, item))
