"""Each item's most similar co-visited items. `core.trend_schema` has the definition.

The sample of clicks is bounded, so one task sums its pairs. Spark would shuffle ten rows for each
click. The result bypasses the driver: with text IDs, it exceeds 1 GB at a million items.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.core import trend_schema as schema
from semgen.spark.columns import (
    COVISITED_ITEM_IDS,
    FEATURE_PREFIX,
    HISTORY,
    ITEM,
    ITEM_ID,
    SIMILARITIES,
    TS,
    USER_ID,
)
from semgen.stats.histories import filter_clicks_with_sid, group_histories
lazy from semgen.stats.covisit_kernel import SimilarItems, select_similar_items  # imports Numba

_FIXED_POINT_SCALE = 2**30  # Integer sums don't depend on the order of the users.
_HASH_BUCKETS = 1_000_000
_TIMES = FEATURE_PREFIX + TS


def compute_covisits(clicks: DataFrame, items: DataFrame, cutoff_micros: int) -> DataFrame:
    """Return item, covisited_item_ids and similarities, most similar first.

    Only the `clicks` before `cutoff_micros` on `items` with a SID count.
    """
    clicks = filter_clicks_with_sid(clicks.where(F.col(TS) < cutoff_micros), items)
    sample = group_histories(_sample_users(clicks), schema.COVISIT_HISTORY_LENGTH)
    rows = sample.select(HISTORY, _TIMES).unionByName(
        items.select(ITEM, ITEM_ID), allowMissingColumns=True
    )
    row_type = (
        T.StructType()
        .add(ITEM, T.IntegerType())
        .add(COVISITED_ITEM_IDS, T.ArrayType(items.schema[ITEM_ID].dataType))
        .add(SIMILARITIES, T.ArrayType(T.FloatType()))
    )
    return rows.repartition(1).mapInArrow(
        lambda batches: iterate_covisits(batches, cutoff_micros), row_type
    )


def iterate_covisits(
    batches: Iterable[pa.RecordBatch], cutoff_micros: int
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `compute_covisits` for `cutoff_micros`, one block of items at a time.

    A row of `batches` has either a user's history, or an item and its ID. Its other columns are
    null. Every item has a row.
    """
    rows = pa.Table.from_batches(batches)
    item_ids = rows.select([ITEM, ITEM_ID]).drop_null().sort_by(ITEM)[ITEM_ID].combine_chunks()
    age_days = (cutoff_micros - _flatten_lists(rows[_TIMES])) / schema.MICROS_PER_DAY
    weights = 0.5 ** (age_days / schema.COVISIT_HALF_LIFE_DAYS) * _FIXED_POINT_SCALE
    for block in select_similar_items(
        _flatten_lists(rows[HISTORY]),
        (weights + 0.5).astype(np.int64),
        pc.list_value_length(rows[HISTORY]).drop_null().to_numpy(),
        len(item_ids),
    ):
        yield _convert_block(block, item_ids)


def _sample_users(clicks: DataFrame) -> DataFrame:
    """Keep the `clicks` of a hashed sample of users, about MAX_COVISIT_CLICKS at most."""
    if clicks.count() <= schema.MAX_COVISIT_CLICKS:
        return clicks
    total = F.sum(F.least("count", F.lit(schema.COVISIT_HISTORY_LENGTH)))
    [(click_count,)] = clicks.groupBy(USER_ID).count().agg(total).collect()
    bucket = F.pmod(F.xxhash64(USER_ID, F.lit("covisits")), _HASH_BUCKETS)
    return clicks.where(bucket < _HASH_BUCKETS * schema.MAX_COVISIT_CLICKS / click_count)


def _flatten_lists(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_flatten(lists).to_numpy()


def _convert_block(block: SimilarItems, item_ids: pa.Array) -> pa.RecordBatch:
    return pa.record_batch(
        {
            ITEM: block.items,
            COVISITED_ITEM_IDS: pa.ListArray.from_arrays(
                block.offsets, item_ids.take(block.others)
            ),
            SIMILARITIES: pa.ListArray.from_arrays(block.offsets, block.similarities),
        }
    )
