"""Computes the rows of `pool_metrics` for one published date."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from semgen.config import Config
from semgen.evaluate.item_metadata import ItemMetadata
from semgen.evaluate.metrics import PADDING
from semgen.evaluate.outcomes.sums import (
    BUCKET,
    BUCKET_COLUMNS,
    BUCKET_COUNT,
    IMPRESSIONS,
    MEAN_COLUMNS,
    SUM_SCHEMA,
    BatchScorer,
    PoolCutoffs,
)
from semgen.evaluate.splits import TARGET_EVENTS
from semgen.evaluate.stage import list_metric_ks
from semgen.run_date import RunDate
from semgen.spark.arrow import collect_item_values
from semgen.spark.columns import (
    AVAILABLE,
    CLICKS,
    EVENT,
    ITEM,
    ITEM_ID,
    POOL,
    SEEN,
    TARGETS,
    TS,
    USER_ID,
)
from semgen.warehouse.pool_metrics import MetricsRow, PublishedPool

_SCHEMA = pa.schema(
    {
        POOL: pa.string(),
        "k": pa.int32(),
        "days": pa.int32(),
        "users": pa.int64(),
        **dict.fromkeys((*MEAN_COLUMNS, "gini", "coverage"), pa.float64()),
        CLICKS: pa.int64(),
        **dict.fromkeys(BUCKET_COLUMNS, pa.list_(pa.float64())),
        "input_key": pa.string(),
    }
)

type Sums = Mapping[str, Mapping[int, float]]  # by the name and index of SUM_SCHEMA


@dataclass(frozen=True)
class Publication:
    """What the output tables hold for `date`."""

    date: RunDate
    pools: Mapping[str, PublishedPool]
    lists: DataFrame  # pool, user_id, item_ids
    items: DataFrame  # item_id, clicks, available


def score_publication(
    publication: Publication, clicks: DataFrame, item_ids: pa.Array, config: Config
) -> list[MetricsRow]:
    """Score `publication` against the `clicks` of `config.evaluate.days` days from its date.

    `item_ids` has the ID of each `item` of `clicks`. There is a row for each pool that has lists
    and each of its cutoffs, without the columns that describe the inputs.
    """
    days, start = config.evaluate.days, publication.date
    is_known = F.col(TS) < start.micros
    is_target = ~is_known & (F.col(TS) < start.add_days(days).micros)
    if ignored_codes := [code for code, value in config.clicks.event_weights.items() if not value]:
        is_target &= ~F.col(EVENT).isin(ignored_codes)

    items = publication.items.toArrow()
    target_counts = clicks.where(is_target).groupBy(ITEM).agg(F.count_distinct(USER_ID))
    scorer = _build_scorer(publication.pools, items, item_ids, target_counts, config)

    pairs = F.collect_set(F.when(is_target, F.struct(ITEM, EVENT)))
    users = clicks.groupBy(USER_ID).agg(
        pairs[ITEM].alias(TARGETS),
        pairs[EVENT].alias(TARGET_EVENTS),
        F.array_intersect(pairs[ITEM], F.collect_set(F.when(is_known, F.col(ITEM)))).alias(SEEN),
    )
    bucket = F.pmod(F.xxhash64(USER_ID, F.lit("outcomes")), BUCKET_COUNT)
    rows = (
        publication.lists.join(users.where(F.size(TARGETS) > 0), USER_ID, "left")
        .withColumn(BUCKET, bucket)
        .drop(USER_ID)
    )
    sums = _collect_sums(rows.mapInArrow(scorer.__call__, SUM_SCHEMA))
    available_count = int(items[AVAILABLE].to_numpy().sum())
    return [
        {POOL: pool, "k": k, "days": days, **compute_metrics(sums[pool, k], available_count)}
        for pool, k in sorted(sums)
    ]


def compute_metrics(sums: Sums, available_count: int) -> MetricsRow:
    """Compute the metrics of one pool and cutoff from `sums`, over `available_count` items.

    `sums[IMPRESSIONS]` is a histogram: the number of items for each count of impressions.
    """
    row: MetricsRow = {}
    for name in MEAN_COLUMNS:
        total, weight = (sums.get(name, {}).get(index, 0) for index in (0, 1))
        row[name] = total / weight if weight else None
    for name in BUCKET_COLUMNS:
        row[name] = [sums.get(name, {}).get(bucket, 0.0) for bucket in range(BUCKET_COUNT)]
    row |= {"users": round(sum(row["bucket_users"])), "gini": None, "coverage": None}
    if available_count and (histogram := sums.get(IMPRESSIONS)):
        impressions, item_counts = np.transpose(sorted(histogram.items()))
        # `stats` may have rewritten the date's items since its lists were decoded.
        item_count = max(available_count, item_counts.sum())
        ranks = item_count - item_counts.sum() + item_counts.cumsum()
        centred_ranks = (2 * ranks - item_counts) / item_count - 1
        row["gini"] = float(np.average(centred_ranks, weights=impressions * item_counts))
        row["coverage"] = float(item_counts.sum() / item_count)
    return row


def build_metrics_frame(spark: SparkSession, rows: list[MetricsRow]) -> DataFrame:
    """Convert `rows` to a DataFrame of one partition in `spark`, without a Python worker."""
    return spark.createDataFrame(pa.Table.from_pylist(rows, _SCHEMA)).coalesce(1)


def _build_scorer(
    pools: Mapping[str, PublishedPool],
    published_items: pa.Table,
    item_ids: pa.Array,
    target_counts: DataFrame,
    config: Config,
) -> BatchScorer:
    """Number the `published_items` that have left the items table after the current `item_ids`."""
    published_ids = published_items[ITEM_ID].combine_chunks()
    if published_ids.type != item_ids.type:
        published_ids, item_ids = published_ids.cast(pa.string()), item_ids.cast(pa.string())
    published = _find_items(published_ids, item_ids).to_numpy(zero_copy_only=False, writable=True)
    is_deleted = published == PADDING
    published[is_deleted] = len(item_ids) + np.arange(is_deleted.sum())
    item_ids = pa.concat_arrays([item_ids, published_ids.filter(is_deleted)])

    click_counts, zeros = np.zeros(len(item_ids)), np.zeros(len(item_ids), np.int32)
    click_counts[published] = published_items[CLICKS].to_numpy()
    item_metadata = ItemMetadata.build(
        click_counts, collect_item_values(target_counts, len(item_ids)), zeros, zeros, np.empty(0)
    )
    default_ids = pa.array([pool.default_item_ids for pool in pools.values()])
    default_items = _find_items(default_ids.values, item_ids).to_numpy()
    default_lists = np.split(default_items, default_ids.offsets.to_numpy()[1:-1])
    cutoffs = {
        name: PoolCutoffs(list_metric_ks(config.evaluate.ks, pool.k), default_list)
        for (name, pool), default_list in zip(pools.items(), default_lists, strict=True)
    }
    return BatchScorer(item_ids, item_metadata.group.astype(np.int8), cutoffs, config.clicks.events)


def _find_items(ids: pa.Array, item_ids: pa.Array) -> pa.Array:
    """Return the index in `item_ids` of each of `ids`, or PADDING if it has none."""
    return pc.index_in(ids.cast(item_ids.type), item_ids).fill_null(PADDING)


def _collect_sums(rows: DataFrame) -> dict[tuple[str, int], Sums]:
    """Add up the `rows` of all batches by pool and k, and turn impressions into a histogram."""
    keys = [POOL, "k", "name"]
    totals = rows.groupBy(*keys, "index").agg(F.sum("value").alias("value"))
    is_item = F.col("name") == IMPRESSIONS
    index = F.when(is_item, F.col("value").cast("long")).otherwise(F.col("index"))
    value = F.when(is_item, 1.0).otherwise(F.col("value"))
    table = totals.groupBy(*keys, index).agg(F.sum(value)).toArrow()
    sums: dict[tuple[str, int], dict[str, dict[int, float]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for pool, k, name, position, total in zip(
        *(column.to_pylist() for column in table.columns), strict=True
    ):
        sums[pool, k][name][position] = total
    return dict(sums)
