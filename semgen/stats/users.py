"""Each user's niche preference, s_niche, and the calibration strength α derived from it."""

from collections.abc import Callable, Collection

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from semgen.config.schema import PcpConfig
from semgen.spark.columns import (
    AGE_DAYS,
    ALPHA,
    CLICKS,
    ITEM,
    POPULARITY,
    PRIOR_MEAN,
    S_NICHE,
    USER_ID,
)
from semgen.stats.windows import exclude_users

_BLOCK_BITS = 7
_PERCENTILE_DIGITS = 6  # of s_niche, so that one task ranks at most a million distinct values


def compute_alpha(s_niche: Column, prior_mean: Column, gamma: float, pcp: PcpConfig) -> Column:
    """Return α(u) = `gamma` / 2 × (1 + tanh(`pcp.beta` × (`s_niche` − centre))).

    The centre is `prior_mean` if `pcp.prior_mean` is auto, and otherwise 0.5.
    """
    centre = prior_mean if pcp.prior_mean == "auto" else F.lit(0.5)
    return gamma / 2 * (1 + F.tanh(pcp.beta * (s_niche - centre)))


def compute_user_alpha(
    aged_clicks: DataFrame,
    items: DataFrame,
    additional_users: DataFrame | None,
    pcp: PcpConfig,
    cache: Callable[[DataFrame], DataFrame],
    outlier_ids: Collection[object] = (),
) -> DataFrame:
    """Return s_niche and α under `pcp`, for each user of `aged_clicks` or `additional_users`.

    `items` has the popularity of every item. `cache` persists the per-user sums. The users in
    `outlier_ids` don't count for an estimated prior mean.
    """
    clicks = _join_popularity(aged_clicks, items)
    if additional_users is not None:
        clicks = clicks.unionByName(additional_users, allowMissingColumns=True)
    weight = F.exp(-F.col(AGE_DAYS) / pcp.tau_days)
    sums = cache(
        clicks.groupBy(USER_ID).agg(
            F.count(AGE_DAYS).alias(CLICKS),
            F.sum(weight).alias("weight"),
            F.sum(weight * (1 - F.col(POPULARITY))).alias("niche_sum"),
        )
    )
    mean = F.col(PRIOR_MEAN)
    smoothed = F.try_divide(
        pcp.prior_weight * mean + F.col("niche_sum"), pcp.prior_weight + F.col("weight")
    )
    users = _add_prior_mean(sums, pcp, outlier_ids).withColumn(S_NICHE, F.coalesce(smoothed, mean))
    alpha = compute_alpha(F.col(S_NICHE), mean, pcp.gamma, pcp).alias(ALPHA)
    return _add_percentile(users).select(
        USER_ID, CLICKS, S_NICHE, alpha, "s_niche_percentile", PRIOR_MEAN
    )


def _join_popularity(clicks: DataFrame, items: DataFrame) -> DataFrame:
    """Join through arrays of consecutive `items`, so that the hash table fits in the CPU cache."""
    block = F.shiftright(ITEM, _BLOCK_BITS).alias("block")
    sorted_values = F.sort_array(F.collect_list(F.struct(ITEM, POPULARITY)))[POPULARITY]
    blocks = items.groupBy(block).agg(sorted_values.alias("values"))
    popularity = F.col("values")[F.col(ITEM) % (1 << _BLOCK_BITS)].alias(POPULARITY)
    joined = clicks.select("*", block).join(F.broadcast(blocks), "block", "inner")
    return joined.select(USER_ID, AGE_DAYS, popularity)


def _add_prior_mean(sums: DataFrame, pcp: PcpConfig, outlier_ids: Collection[object]) -> DataFrame:
    if pcp.prior_mean != "auto":
        return sums.withColumn(PRIOR_MEAN, F.lit(pcp.prior_mean))
    observed = F.coalesce(F.try_divide(F.sum("niche_sum"), F.sum("weight")), F.lit(0.5))
    prior = exclude_users(sums, outlier_ids).agg(observed.alias(PRIOR_MEAN))
    return sums.crossJoin(F.broadcast(prior))


def _add_percentile(users: DataFrame) -> DataFrame:
    users = users.withColumn("bin", F.floor(F.col(S_NICHE) * 10**_PERCENTILE_DIGITS + 0.5))
    cumulative_count = F.sum("count").over(Window.orderBy("bin"))
    percentile = 100 * cumulative_count / F.sum("count").over(Window.partitionBy())
    bins = users.groupBy("bin").count().select("bin", percentile.alias("s_niche_percentile"))
    return users.join(F.broadcast(bins), "bin", "inner")
