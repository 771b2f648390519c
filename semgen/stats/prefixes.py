"""An item value aggregated along the trie: C(p), and its log ratio to the parent's."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from semgen.config.schema import PcpConfig
from semgen.spark.columns import (
    AVAILABLE,
    CATEGORY,
    CLICKS,
    ITEMS,
    LEVEL,
    LOG_RATIO,
    POPULARITY,
    PREFIX,
    SID,
)


def compute_prefix_popularity(items: DataFrame, pcp: PcpConfig) -> DataFrame:
    """Return a row for each SID prefix of the available `items`, including the empty prefix.

    Its popularity is the power mean of its items' popularity, with exponent `pcp.rho`.
    """
    level = F.explode(F.sequence(F.lit(0), F.size(SID))).alias(LEVEL)
    members = items.where(F.col(AVAILABLE) & F.col(SID).isNotNull()).select("*", level)
    # Unlike `mode`, counts and sums are compiled, and need no sort of every item at every level.
    by_category = members.groupBy(F.slice(SID, 1, F.col(LEVEL)).alias(PREFIX), CATEGORY).agg(
        F.count("*").alias(ITEMS),
        F.sum(CLICKS).alias(CLICKS),
        F.sum(F.pow(POPULARITY, pcp.rho)).alias("total"),
    )
    # Siblings share a partition, where one sort serves both the aggregation and the window. The
    # hash is the first sort key, because integers compare far faster than arrays.
    parent = F.slice(PREFIX, 1, F.greatest(F.size(PREFIX) - 1, F.lit(0)))
    with_parent = by_category.withColumns(
        {"hash": F.xxhash64(parent), "parent": parent, LEVEL: F.size(PREFIX)}
    )
    top_category = F.min(F.when(F.isnotnull(CATEGORY), F.struct(-F.col(ITEMS), CATEGORY)))
    nodes = (
        with_parent.repartition("hash")
        .groupBy("hash", "parent", LEVEL, PREFIX)
        .agg(
            *(F.sum(name).alias(name) for name in (ITEMS, CLICKS, "total")),
            top_category[CATEGORY].alias("top_category"),
        )
    )

    def compute_power_mean(total: Column, count: Column) -> Column:
        return F.pow(total / count, 1 / pcp.rho)

    # A parent's items are those of its children, so no join is needed.
    siblings = Window.partitionBy("hash", "parent", LEVEL)
    popularity = compute_power_mean(F.col("total"), F.col(ITEMS))
    parent_popularity = compute_power_mean(
        F.sum("total").over(siblings), F.sum(ITEMS).over(siblings)
    )
    log_ratio = F.log(popularity + pcp.delta) - F.log(parent_popularity + pcp.delta)
    return nodes.select(
        LEVEL,
        PREFIX,
        F.array_join(F.col(PREFIX).cast("array<string>"), "-").alias("prefix_key"),
        ITEMS,
        CLICKS,
        "top_category",
        popularity.alias(POPULARITY),
        F.when(F.col(LEVEL) > 0, log_ratio).alias(LOG_RATIO),
    )
