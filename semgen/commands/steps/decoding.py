"""Decodes one group of pools, in shards."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.checks.checklist import Checklist
from semgen.checks.models import check_few_unknown_codes
from semgen.commands.context import RunContext
from semgen.commands.steps.list_checks import check_lists
from semgen.commands.steps.match_checks import check_match_values
from semgen.commands.steps.reuse import find_reusable_lists
from semgen.config.pools import PoolConfig
from semgen.core.catalog import PoolPlan
from semgen.core.seeds import ITEM_SEED, Seed
from semgen.recall.artifact import distribute_bundle
from semgen.recall.decode import DecodeStage, decode_candidates, translate_logit_errors
from semgen.recall.histories import SharedHistories
from semgen.recall.item_seeds import build_seed_requests
from semgen.recall.planner import Planner
from semgen.recall.requests import Arm, build_cold_request, build_request_rows, is_member
from semgen.recall.reuse import exclude_reused_users
from semgen.recall.sharding import split_into_shards
from semgen.registry.model import Models
from semgen.sources.inputs import Inputs
from semgen.sources.tables import translate_spark_errors
from semgen.sources.users import read_user_attributes
from semgen.spark.columns import USER_ID
from semgen.spark.progress import track_inference
from semgen.stats.compute import Statistics
from semgen.warehouse.shards import ShardStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolGroup:
    """Pools that are decoded together, and succeed or fail together."""

    pools: Mapping[str, PoolConfig]
    models: Models
    checklist: Checklist
    is_optional: bool = False

    @property
    def seed(self) -> Seed:
        """The seed, which all the pools share."""
        return next(iter(self.pools.values())).seed


@dataclass(frozen=True)
class RecallInputs:
    """What all the groups of a run share."""

    inputs: Inputs
    statistics: Statistics
    histories: SharedHistories
    shards: ShardStore


@dataclass(frozen=True)
class DecodePlan:
    arms: dict[str, Arm]
    pool_plans: Mapping[str, PoolPlan]
    stage: DecodeStage
    requests: DataFrame
    user_count: int
    pool_sizes: dict[str, int]  # the number of users in each pool


@dataclass(frozen=True)
class GroupResult:
    lists: DataFrame
    default_lists: DataFrame
    list_count: int


def plan_decoding(
    context: RunContext,
    group: PoolGroup,
    inputs: Inputs,
    statistics: Statistics,
    histories: SharedHistories,
) -> DecodePlan:
    """Distribute the bundle of `group` for `inputs` and `statistics`, and cache its requests."""
    arms = {name: Arm(pool, statistics) for name, pool in group.pools.items()}
    with context.time_step("build_trie"):
        with group.checklist.guard("model_fits_items"):
            planner = Planner(group.models, inputs)
            planner.warn_about_unused_diversity(group.pools)
            contents, item_ids = planner.build_bundle(arms), planner.items.ids
        _check_unknown_codes(context, group.checklist, planner)
        stage = DecodeStage(
            distribute_bundle(context.spark, contents, item_ids.to_pylist()), item_ids.type
        )

    if group.seed == ITEM_SEED:
        requests = build_seed_requests(planner.inputs.items, arms, context.run_date.micros)
    else:
        attributes = read_user_attributes(context.scope, inputs, group.pools, statistics.user_alpha)
        requests = build_request_rows(histories.select(planner), arms, attributes=attributes)
    requests = context.scope.cache(requests)
    with (
        context.time_step("histories"),
        translate_spark_errors("A pool's users predicate failed", "Correct it."),
    ):
        member_counts = [F.count_if(is_member(index)) for index in range(len(arms))]
        user_count, *pool_sizes = requests.agg(F.count("*"), *member_counts).collect()[0]
    check_match_values(context, contents, requests)
    sizes_by_pool = dict(zip(arms, pool_sizes, strict=True))
    return DecodePlan(arms, contents.pools, stage, requests, user_count, sizes_by_pool)


def decode_group(context: RunContext, group: PoolGroup, shared: RecallInputs) -> GroupResult:
    """Decode the lists of `group` from the `shared` inputs, and check them."""
    plan = plan_decoding(context, group, shared.inputs, shared.statistics, shared.histories)
    requests, user_count = plan.requests, plan.user_count
    reused = find_reusable_lists(
        context, group.pools, plan.pool_plans, shared.inputs, requests, plan.stage
    )
    for pool_index, lists in reused.items():
        requests = exclude_reused_users(requests, lists, pool_index)
    if reused:
        requests = context.scope.cache(requests)
        user_count = requests.count()

    with (
        context.time_step("decode"),
        group.checklist.guard("finite_logits"),
        translate_logit_errors(),
    ):
        parts = _decode_shards(context, requests, user_count, plan.stage, shared.shards, group.seed)
        # Decoded last; as the first job, it would leave cores idle while one Python worker starts.
        cold_request = build_cold_request(context.spark, plan.arms)
        default_lists = context.scope.cache(
            decode_candidates(cold_request, plan.stage).drop(USER_ID)
        )
        default_lists.count()

    lists = reduce(
        lambda left, right: left.unionByName(right, allowMissingColumns=True),
        [*parts, *reused.values()],
    )
    with context.time_step("check_lists"):
        list_count = check_lists(context, group.checklist, lists, plan.pool_sizes)
    return GroupResult(lists, default_lists, list_count)


def _check_unknown_codes(context: RunContext, checklist: Checklist, planner: Planner) -> None:
    if unknown_count := planner.available_unreadable_count:
        context.record.add_items_with_unknown_codes(unknown_count)
    item_count = unknown_count + int(planner.items.available.sum())
    max_share = context.config.checks.max_unknown_code_share
    checklist.run(check_few_unknown_codes, unknown_count, item_count, max_share)


def _decode_shards(
    context: RunContext,
    requests: DataFrame,
    user_count: int,
    stage: DecodeStage,
    shards: ShardStore,
    seed: Seed,
) -> list[DataFrame]:
    settings = context.config.recall
    if seed == ITEM_SEED:  # Stored shards have the users' ID type, and `erase` deletes from them.
        settings = settings.model_copy(update={"max_shards": 1})
    *staged, last = split_into_shards(requests, user_count, stage, settings)
    # The shards are of nearly equal size.
    pending_share = (1 + sum(shard.key not in shards for shard in staged)) / (1 + len(staged))
    with track_inference(context.spark, "Decoding", f"{seed}s", round(pending_share * user_count)):
        for number, shard in enumerate(staged, 1):
            is_reused = shard.key in shards
            if not is_reused:
                shards.write(shard.key, decode_candidates(shard.requests, stage))
            context.record.add_shard(is_reused=is_reused)
            outcome = "reused" if is_reused else "done"
            log.info("Shard %d of %d %s", number, len(staged) + 1, outcome)
        # The last shard is not staged, so a run with one shard writes its lists only once.
        last_lists = context.scope.cache(decode_candidates(last.requests, stage))
        last_lists.count()
    context.record.add_shard(is_reused=False)
    return [last_lists, *(shards.read(shard.key) for shard in staged)]
