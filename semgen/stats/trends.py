"""Each item's clicks, decayed to a cutoff at several half-lives."""

import math

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.core.trend_schema import HALF_LIFE_DAYS
from semgen.run_date import MICROS_PER_DAY
from semgen.spark.columns import DECAYED_CLICKS, ITEM, ITEM_ID, TS

_FIXED_POINT_SCALE = 2**30  # A long holds the sum of 2**33 clicks.


def compute_item_trends(clicks: DataFrame, items: DataFrame, cutoff_micros: int) -> DataFrame:
    """Return a row for each of `items` that has one of `clicks` before `cutoff_micros`.

    Its decayed_clicks has the sum of 2 ** (-age / half-life) for each of `HALF_LIFE_DAYS`.

    The sums are in fixed point, so they don't depend on Spark's order of summation. They are
    relative to the item's latest click, so a small count keeps the precision of a large one.
    """
    clicks = clicks.where(F.col(TS) < cutoff_micros).select(ITEM, TS)
    latest = clicks.groupBy(ITEM).agg(F.max(TS).alias("latest"))

    def compute_count(half_life_days: float) -> Column:
        rate = math.log(2) / (half_life_days * MICROS_PER_DAY)
        weight = F.exp((F.col(TS) - F.col("latest")) * rate) * _FIXED_POINT_SCALE
        count_at_latest = F.sum((weight + 0.5).cast("long")) / _FIXED_POINT_SCALE
        return (count_at_latest * F.exp((F.max("latest") - cutoff_micros) * rate)).cast("float")

    counts = (
        clicks.join(F.broadcast(latest), ITEM, "inner")
        .groupBy(ITEM)
        .agg(F.array([compute_count(days) for days in HALF_LIFE_DAYS]).alias(DECAYED_CLICKS))
    )
    with_ids = counts.join(F.broadcast(items.select(ITEM, ITEM_ID)), ITEM, "inner")
    return with_ids.select(ITEM, ITEM_ID, DECAYED_CLICKS)
