"""The recall stage: one group for each seed's required pools, and one for each optional pool."""

from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial, reduce

from pyspark.sql import DataFrame

from semgen.checks.lists import check_users_decoded
from semgen.commands.context import RunContext
from semgen.commands.steps.decoding import GroupResult, PoolGroup, RecallInputs, decode_group
from semgen.commands.steps.models import check_model_ages, compute_pool_key, load_serving_model
from semgen.commands.steps.seed_checks import require_unchanged_seeds
from semgen.config.pools import PoolConfig, group_pools_by_seed, list_backbone_kinds
from semgen.core.models.properties import get_model_properties
from semgen.core.seeds import ITEM_SEED, USER_SEED, Seed
from semgen.errors import RefusedError
from semgen.recall.histories import SharedHistories
from semgen.recall.item_seeds import build_empty_user_lists, convert_to_item_lists
from semgen.registry.failures import MissingModelError
from semgen.sources.inputs import Inputs
from semgen.stats.compute import Statistics
from semgen.warehouse.shards import ShardStore
from semgen.warehouse.tables import CANDIDATES, DEFAULT_CANDIDATES, ITEM_CANDIDATES


def load_groups(context: RunContext, pools: Mapping[str, PoolConfig]) -> list[PoolGroup]:
    """Group `pools`, load each group's models, and record their versions in `context`."""
    require_unchanged_seeds(context.store, pools)
    load_model, groups = cache(partial(load_serving_model, context)), []
    for group in _split_into_groups(context, pools):
        with _isolate_optional_failure(context, group):
            with group.checklist.guard("model_before_cutoff", MissingModelError):
                kinds = list_backbone_kinds(group.pools.values())
                resolved = {kind: load_model(kind) for kind in kinds}
            check_model_ages(context, group.checklist, resolved.values())
            groups.append(
                replace(group, models={kind: entry.model for kind, entry in resolved.items()})
            )
            for entry in resolved.values():
                context.record.add_model(entry.version.name, entry.version.number)
            for name, pool in group.pools.items():
                entry = resolved[pool.backbone_kind]
                context.record.add_pool_key(name, compute_pool_key(context.config, name, entry))
                context.record.add_exclude_seen(
                    name,
                    pool.resolve_exclude_seen(get_model_properties(entry.model.backbone)),
                    is_auto=pool.exclude_seen == "auto",
                )
    _require_any_group(context, groups)
    return groups


def decode_groups(
    context: RunContext,
    groups: list[PoolGroup],
    inputs: Inputs,
    statistics: Statistics,
    shards: ShardStore,
) -> dict[str, DataFrame]:
    """Decode and check `groups` from `inputs` and `statistics`; return the tables of lists.

    `shards` holds the finished shards, for a retry.
    """
    models = [model for group in groups for model in group.models.values()]
    user_group_count = sum(group.seed == USER_SEED for group in groups)
    cache_histories = context.scope.cache if user_group_count > 1 else None
    histories = SharedHistories(inputs.clicks, models, cache_histories)
    recall_inputs = RecallInputs(inputs, statistics, histories, shards)
    by_seed: dict[Seed, list[GroupResult]] = {USER_SEED: [], ITEM_SEED: []}
    for group in groups:
        with _isolate_optional_failure(context, group):
            by_seed[group.seed].append(decode_group(context, group, recall_inputs))
    user_results, item_results = by_seed[USER_SEED], by_seed[ITEM_SEED]
    _require_any_group(context, results := user_results + item_results)
    tables = {
        DEFAULT_CANDIDATES.name: _concatenate_frames([result.default_lists for result in results])
    }
    if item_results:
        lists = _concatenate_frames([result.lists for result in item_results])
        tables[ITEM_CANDIDATES.name] = convert_to_item_lists(lists)
        # With no user pool, candidates is still committed, since it may need tombstones.
        tables[CANDIDATES.name] = build_empty_user_lists(lists, statistics.user_alpha)
    if user_results:
        list_count = sum(result.list_count for result in user_results)
        context.checklist.run(check_users_decoded, list_count)
        tables[CANDIDATES.name] = _concatenate_frames([result.lists for result in user_results])
    return tables


def _split_into_groups(context: RunContext, pools: Mapping[str, PoolConfig]) -> list[PoolGroup]:
    optional = {name: pool for name, pool in pools.items() if pool.optional and len(pools) > 1}
    required = {name: pool for name, pool in pools.items() if name not in optional}
    groups = [
        PoolGroup(group, {}, context.checklist) for group in group_pools_by_seed(required).values()
    ]
    for name, pool in optional.items():
        checklist = replace(context.checklist, prefix=f"{name}.")
        groups.append(PoolGroup({name: pool}, {}, checklist, is_optional=True))
    return groups


@contextmanager
def _isolate_optional_failure(context: RunContext, group: PoolGroup) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not group.is_optional:
            raise
        [name] = group.pools
        context.record.add_failed_pool(name, context.format_error(error).strip())


def _require_any_group(context: RunContext, succeeded: Sized) -> None:
    if not succeeded:
        failures = context.record.failed_pools.items()
        raise RefusedError(
            "\n".join(["Every pool failed.", *(f"{name}: {reason}" for name, reason in failures)])
        )


def _concatenate_frames(frames: list[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)
