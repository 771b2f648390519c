"""Implements `refresh_days`: users with no new click reuse their previous list."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.core.search.spec import ExcludeSeen
from semgen.recall.requests import is_in_any_pool, select_excluded_column
from semgen.spark.columns import (
    AGE_DAYS,
    ALPHAS,
    ITEM,
    ITEM_ID,
    ITEM_IDS,
    LAST_CLICK,
    LAST_CLICK_AT,
    SCORES,
    USER_ID,
)


def select_reusable_lists(
    previous_lists: DataFrame,
    requests: DataFrame,
    eligible_items: DataFrame,
    refresh_days: int,
    exclude_seen: ExcludeSeen,
    min_length: float = 0,
) -> DataFrame:
    """Select the `previous_lists` up to `refresh_days` old, without ineligible items.

    `previous_lists` are rows of `candidates`, with their age as of this run. `requests` are those
    of the pool's users, and `eligible_items` (item, item_id) are the pool's items.
    `exclude_seen` is the pool's resolved setting. A list is not selected if it ends up empty, or
    shorter than `min_length`.
    """
    excluded = select_excluded_column(exclude_seen).alias("excluded")
    # Comparing the stored time of the last click also detects a click that arrived late.
    unchanged = (
        previous_lists.where(F.col(AGE_DAYS) <= refresh_days)
        .join(requests.select(USER_ID, excluded, LAST_CLICK), USER_ID, "inner")
        .where(F.col(LAST_CLICK_AT).eqNullSafe(F.timestamp_micros(LAST_CLICK)))
    )
    removed = (
        unchanged.select(USER_ID, "excluded", F.explode(ITEM_IDS).alias(ITEM_ID))
        .join(F.broadcast(eligible_items), ITEM_ID, "left")
        .where(F.col(ITEM).isNull() | F.array_contains("excluded", F.col(ITEM)))
        .groupBy(USER_ID)
        .agg(F.collect_list(ITEM_ID).alias("removed"))
    )
    entries = F.filter(
        F.arrays_zip(ITEM_IDS, SCORES),
        lambda entry: F.col("removed").isNull() | ~F.array_contains("removed", entry[ITEM_IDS]),
    )
    return (
        unchanged.join(removed, USER_ID, "left")
        .withColumn("entries", entries)
        .where(F.size("entries") >= max(min_length, 1))
        .withColumns({name: F.col("entries")[name] for name in (ITEM_IDS, SCORES)})
        .select(*previous_lists.columns)
    )


def exclude_reused_users(
    requests: DataFrame, reused_lists: DataFrame, pool_index: int
) -> DataFrame:
    """Remove the users of `reused_lists` from the pool at `pool_index` of `requests`' alphas."""
    flags = reused_lists.select(USER_ID, F.lit(True).alias("is_reused"))

    def mask_alpha(alpha: Column, index: Column) -> Column:
        return F.when(F.col("is_reused") & (index == pool_index), float("nan")).otherwise(alpha)

    return (
        requests.join(flags, USER_ID, "left")
        .withColumn(ALPHAS, F.transform(ALPHAS, mask_alpha))
        .drop("is_reused")
        .where(is_in_any_pool())
    )
