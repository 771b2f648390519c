"""Measures decoded lists, and checks the measurements."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.checks.checklist import Checklist
from semgen.checks.lists import (
    PoolCounts,
    check_every_user_has_a_list,
    check_lists_full,
    check_lists_valid,
)
from semgen.commands.context import RunContext
from semgen.commands.record import TOP_LIST_LENGTH
from semgen.spark.columns import AGE_DAYS, ALPHA, IS_FULL, IS_VALID, ITEM_ID, ITEM_IDS, POOL


def check_lists(
    context: RunContext, checklist: Checklist, lists: DataFrame, pool_sizes: Mapping[str, int]
) -> int:
    """Run the checks of `lists` on `checklist`, record their counts, and return their number.

    `pool_sizes` has the number of users in each pool.
    """
    pools, max_share = _measure_pools(lists, pool_sizes), context.config.checks.max_incomplete_share
    checklist.run(check_every_user_has_a_list, pools, max_share)
    checklist.run(check_lists_valid, pools)
    checklist.run(check_lists_full, pools, max_share)
    for name, counts in pools.items():
        context.record.add_pool(name, counts, context.config.pools[name].seed)
    return sum(counts.list_count for counts in pools.values())


def _measure_pools(lists: DataFrame, pool_sizes: Mapping[str, int]) -> dict[str, PoolCounts]:
    """Reused lists were filtered, not decoded, so their null flags count as valid and full."""
    counts = lists.groupBy(POOL).agg(
        F.count("*").alias("list_count"),
        F.count_if(~F.col(IS_VALID)).alias("invalid_count"),
        F.count_if(~F.col(IS_FULL)).alias("short_count"),
        F.count_if(F.col(AGE_DAYS) > 0).alias("reused_count"),
        F.avg(ALPHA).alias("mean_alpha"),
    )
    top_items = lists.select(POOL, F.explode(F.slice(ITEM_IDS, 1, TOP_LIST_LENGTH)).alias(ITEM_ID))
    exposure = top_items.groupBy(POOL).agg(F.count_distinct(ITEM_ID).alias("top_item_count"))
    rows = [
        row.asDict()
        for row in counts.join(exposure, POOL, "left").fillna(0, "top_item_count").collect()
    ]
    measured = {row.pop(POOL): row for row in rows}
    return {name: PoolCounts(size, **measured.get(name, {})) for name, size in pool_sizes.items()}
