"""Computes the distribution of exposure over the catalog: Gini, coverage and the Lorenz curve."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from semgen.spark.columns import ITEM

CURVE_POINT_COUNT = 50
ITEM_UNIT, NODE_UNIT = "item", "node"


def compute_exposure(
    counts: DataFrame, group_count: int, item_count: int, node_count: int
) -> DataFrame:
    """Aggregate the impression `counts` over `item_count` items and `node_count` trie leaves.

    `counts` has arm, k, item, leaf and values (the impressions in each of `group_count` user
    groups), in any number of rows for each item.

    Returns arm, k, unit (item or node), omitted_group, gini, coverage and curve. `omitted_group`
    is 0 for all users, and g for all but group g. `curve` holds (share of units, share of
    exposure) points, in ascending order of impressions.
    """
    group_values = [F.col("values")[group] for group in range(group_count)]
    units = F.explode(F.create_map(F.lit(ITEM_UNIT), ITEM, F.lit(NODE_UNIT), "leaf"))
    totals = (
        counts.select("arm", "k", "values", units.alias("unit", "id"))
        .groupBy("arm", "k", "unit", "id")
        .agg(F.array([F.sum(value) for value in group_values]).alias("values"))
        .withColumn("total", F.aggregate("values", F.lit(0.0), lambda left, right: left + right))
    )
    replicates = [F.col("total") - value for value in group_values] if group_count > 1 else []
    impressions = F.posexplode(F.array(F.col("total"), *replicates))
    key = ["arm", "k", "unit", "omitted_group"]
    histogram = (
        totals.select("arm", "k", "unit", impressions.alias("omitted_group", "impressions"))
        .where(F.col("impressions") > 0)
        .groupBy(*key, "impressions")
        .count()
    )

    unit_count = F.when(F.col("unit") == ITEM_UNIT, item_count).otherwise(node_count)
    exposure = F.col("impressions") * F.col("count")
    partition = Window.partitionBy(*key)
    cumulative = partition.orderBy("impressions")
    # Units without impressions have no row, and take the lowest ranks.
    rank = unit_count - F.sum("count").over(partition) + F.sum("count").over(cumulative)
    steps = histogram.select(
        *key,
        (F.col("count") / unit_count).alias("width"),
        (rank / unit_count).alias("x"),
        (exposure / F.sum(exposure).over(partition)).alias("share"),
        (F.sum(exposure).over(cumulative) / F.sum(exposure).over(partition)).alias("y"),
    )
    segments = steps.groupBy(*key, F.ceil(F.col("x") * CURVE_POINT_COUNT)).agg(
        F.sum(F.col("share") * (2 * F.col("x") - F.col("width") - 1)).alias("gini"),
        F.sum("width").alias("coverage"),
        F.max(F.array("x", "y")).alias("point"),
    )
    curve_point = F.when(F.col("omitted_group") == 0, F.col("point"))
    return segments.groupBy(*key).agg(
        F.sum("gini").alias("gini"),
        F.sum("coverage").alias("coverage"),
        F.array_sort(F.collect_list(curve_point)).alias("curve"),
    )
