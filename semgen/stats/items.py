"""Popularity of an item relative to its category."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from semgen.config.schema import PcpConfig
from semgen.spark.columns import AVAILABLE, CATEGORY, CLICKS, ITEM, ITEM_ID, ITEMS, POPULARITY, SID


def add_click_counts(items: DataFrame, clicks: DataFrame) -> DataFrame:
    """Add the column clicks to `items`: the number of each item's rows in `clicks`."""
    counts = clicks.groupBy(ITEM).agg(F.count("*").alias(CLICKS))
    return items.join(counts.hint("shuffle_hash"), ITEM, "left").fillna(0, CLICKS)


def compute_category_popularity(counted_items: DataFrame, pcp: PcpConfig) -> DataFrame:
    """Return each category's totals and q99, the `pcp.quantile` of clicks in `counted_items`.

    A sparse category uses the quantile over all items. q99 is at least 1.
    """
    # Most items share a few click counts, so the percentiles are taken from a histogram.
    histogram = counted_items.groupBy(CATEGORY, CLICKS).count()
    percentile = F.percentile(CLICKS, pcp.quantile, F.col("count"))
    overall = histogram.agg(percentile.alias("overall_quantile"))
    categories = histogram.groupBy(CATEGORY).agg(
        F.sum("count").alias(ITEMS),
        F.sum(F.col(CLICKS) * F.col("count")).alias(CLICKS),
        percentile.alias("category_quantile"),
    )
    is_sparse = (
        F.col(CATEGORY).isNull()
        | (F.col(ITEMS) < pcp.min_category_items)
        | (F.col(CLICKS) < pcp.min_category_clicks)
        | (F.col("category_quantile") < 1)
    )
    quantile = F.when(is_sparse, F.col("overall_quantile")).otherwise(F.col("category_quantile"))
    scale = F.greatest(quantile, F.lit(1.0))
    return categories.crossJoin(F.broadcast(overall)).select(
        CATEGORY, ITEMS, CLICKS, scale.alias("q99"), is_sparse.alias("is_sparse")
    )


def compute_item_popularity(counted_items: DataFrame, categories: DataFrame) -> DataFrame:
    """Return `counted_items` with popularity, min(log1p(clicks) / log1p(`categories`.q99), 1)."""
    scales = F.broadcast(categories.select(F.col(CATEGORY).alias("scale_category"), "q99"))
    is_same_category = F.col(CATEGORY).eqNullSafe(F.col("scale_category"))
    joined = counted_items.join(scales, is_same_category, "inner")
    popularity = F.least(F.log1p(CLICKS) / F.log1p("q99"), F.lit(1.0))
    return joined.select(
        ITEM, ITEM_ID, CATEGORY, SID, AVAILABLE, CLICKS, popularity.alias(POPULARITY)
    )


def replace_popularity_with_rank(items: DataFrame, numbers: DataFrame) -> DataFrame:
    """Replace the popularity of `items` with their rank in `numbers` (item, number), from 0 to 1.

    Ranking gives a boost's weight the same scale for a price, a date or a flag. Null ranks lowest.
    """
    rank = F.rank().over(Window.orderBy("number")) - 1
    ranked = numbers.dropna().select(ITEM, rank.alias("lower_count"))
    scaled = F.try_divide("lower_count", F.max("lower_count").over(Window.partitionBy()))
    values = ranked.select(ITEM, scaled.alias(POPULARITY))
    return items.drop(POPULARITY).join(values, ITEM, "left").fillna(0, POPULARITY)
