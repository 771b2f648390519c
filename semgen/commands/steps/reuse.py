"""Finds the published lists that pools with `refresh_days` can reuse."""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.config.pools import PoolConfig
from semgen.core.catalog import PoolPlan
from semgen.recall.decode import DecodeStage
from semgen.recall.requests import is_member
from semgen.recall.reuse import select_reusable_lists
from semgen.recall.reuse_rules import RuleStage, apply_current_rules
from semgen.sources.inputs import Inputs
from semgen.spark.columns import AGE_DAYS, AVAILABLE, ITEM, ITEM_ID, SID


def find_reusable_lists(
    context: RunContext,
    pools: Mapping[str, PoolConfig],
    plans: Mapping[str, PoolPlan],
    inputs: Inputs,
    requests: DataFrame,
    stage: DecodeStage,
) -> dict[int, DataFrame]:
    """Return, by index in `pools`, the lists that users in `requests` keep from the previous date.

    Lists are reused only if the pool's model and settings are unchanged, and lose the items of
    `inputs` that are no longer eligible under the pool's entry in `plans`. A list that keeps less
    than `min_kept_share` of a full one is not reused. The bundle of `stage` has the pools' rules.
    """
    if not any(pool.refresh_days for pool in pools.values()):
        return {}
    store, date, reusable = context.store, context.run_date.date, {}
    previous_dates = store.read_published_dates(before=date)
    for index, (name, pool) in enumerate(pools.items()):
        if not pool.refresh_days or name not in previous_dates:
            continue
        run = store.find_publishing_run(name, previous_dates[name])
        if run is None or run.pool_keys.get(name) != context.record.pool_keys[name]:
            continue
        previous_lists = store.read_pool_lists(name, run.run_date, run.run_id).withColumn(
            AGE_DAYS, F.col(AGE_DAYS) + (date - run.run_date).days
        )
        eligible_items = inputs.items.where(F.col(AVAILABLE) & F.col(SID).isNotNull()).join(
            inputs.select_eligible(pool.where, f"pools.{name}.where"), ITEM, "left_semi"
        )
        members, plan = requests.where(is_member(index)), plans[name]
        min_length = pool.min_kept_share * min(pool.k, eligible_items.count())
        has_rules = plan.match or plan.max_per
        lists = select_reusable_lists(
            previous_lists,
            members,
            eligible_items.select(ITEM, ITEM_ID),
            pool.refresh_days,
            plan.settings.exclude_seen,
            0 if has_rules else min_length,  # Under rules, a full list may be shorter.
        )
        if has_rules:
            rule_stage = RuleStage(stage, name, min_length)
            lists = apply_current_rules(lists, members, rule_stage, plan, pool.match)
        reusable[index] = context.scope.cache(lists)
    return reusable
