"""Repeats one user's search on the driver, and traces an item through it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from semgen.core.bundle_format import BundleContents
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import TraceStep
from semgen.core.seeds import ITEM_SEED
from semgen.recall.requests import add_match_values, get_match_values, parse_requests
from semgen.recall.rules import ItemRules
from semgen.spark.columns import format_match_column


@dataclass(frozen=True)
class Replay:
    items: list[int]
    scores: list[float]
    traced_item: int | None  # None if the list is empty and no item was requested
    steps: Sequence[TraceStep]  # empty if the item was never searched
    sentence: str


def replay_search(
    contents: BundleContents, pool_name: str, request: pa.Table, item: int | None
) -> Replay:
    """Decode the one row of `request` in pool `pool_name` of `contents`, and trace `item`.

    The default `item` is the first of the list.
    """
    catalog, pool = contents.catalog, contents.pools[pool_name]
    requests = add_match_values(parse_requests(request, [pool_name])[0], request, contents)
    match_values = get_match_values(requests, pool_name)
    decoder = BatchDecoder(contents.backbones, catalog, contents.pools)
    lists = decoder(requests)[pool_name]
    items = lists.items.tolist()
    item = next(iter(items), None) if item is None else item

    steps: Sequence[TraceStep] = []
    if item is None and pool.match:
        sentence = "The list is empty: no item of the pool is unseen and matches the user."
    elif item is None and pool.seed == ITEM_SEED:
        sentence = "The list is empty: the seed is the only item of the pool."
    elif item is None:
        sentence = "The list is empty: the user has seen every item of the pool."
    elif not catalog.get_allowed_items(pool.item_filter)[item]:
        sentence = f"The item was never searched: it is outside pool {pool_name}."
    elif mismatch := _describe_mismatch(contents, pool_name, request, match_values[0], item):
        sentence = f"The item was never searched: {mismatch}."
    elif item in requests.get_excluded_items(pool.settings.exclude_seen).values:
        reason = "it is the seed" if pool.seed == ITEM_SEED else "the user has already seen it"
        sentence = f"The item was never searched: {reason}."
    else:
        [(_, batches)] = decoder.iterate_encoded_batches(requests)
        search = decoder.searches[pool_name]
        steps = search.trace_item(batches[pool_name], requests.alpha[pool_name], item)
        cap = _describe_reached_cap(contents, pool_name, items, item)
        sentence = _describe_outcome(steps[-1], items, item, cap)
    return Replay(items, lists.scores.tolist(), item, steps, sentence)


def _describe_mismatch(
    contents: BundleContents, pool: str, request: pa.Table, match_values: np.ndarray, item: int
) -> str | None:
    """Describe the first entry of the `match` of `pool` that `item` fails, if any."""
    rules = ItemRules.from_pool(contents.catalog, contents.pools[pool])
    for index, column in enumerate(contents.get_match_columns(pool)):
        rule = ItemRules(rules.allowed, (rules.masks[index],))
        if item not in rule.list_eligible_items((match_values[index],)):
            value = request[format_match_column(column.user_column)][0]
            return (
                f"its {column.item_column} doesn't have the user's {column.user_column}, "
                f"'{value}', as pools.{pool}.match requires"
            )
    return None


def _describe_reached_cap(
    contents: BundleContents, pool: str, items: list[int], item: int
) -> str | None:
    """Describe the first cap of `pool` that the list `items` has reached in the group of `item`."""
    for column, limit in contents.pools[pool].max_per:
        groups = contents.catalog.item_groups[column].numpy()
        ranks = np.flatnonzero(groups[items] == groups[item]) + 1
        if groups[item] >= 0 and len(ranks) >= limit:
            return (
                f"The list already has as many items with its {column} as "
                f"pools.{pool}.max_per allows, {limit}, of which the last is number {ranks[-1]}."
            )
    return None


def _describe_outcome(last_step: TraceStep, items: list[int], item: int, cap: str | None) -> str:
    """`cap` describes a cap that the list has reached in the item's group."""
    if item in items:
        return f"The item is number {items.index(item) + 1} of {len(items)} in the list."
    if last_step.kept and cap:
        return f"The item stayed in the beam, at rank {last_step.rank}, but is capped. {cap}"
    if last_step.kept:
        return (
            f"The item stayed in the beam, at rank {last_step.rank}, "
            f"but missed the top {len(items)}."
        )
    sentence = (
        f"The item left the beam {last_step.location}: it ranked {last_step.rank:,} of "
        f"{last_step.candidates:,}, and scored {abs(last_step.margin):.4f} below the last one kept."
    )
    return f"{sentence} {cap}" if cap else sentence
