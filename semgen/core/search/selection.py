"""Selects a list greedily from its candidates, under caps and a penalty for repeated categories."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.search.beam import Beam, pack_pair

NO_CATEGORY = NO_GROUP = -1


@dataclass(frozen=True)
class Cap:
    """At most `limit` items of a list share a value of `groups` [items], other than `NO_GROUP`."""

    groups: Tensor
    limit: int


def select_diverse_items(candidates: Beam, categories: Tensor, penalty: float, k: int) -> Beam:
    """As `select_capped_items` without caps, where the greedy loop is a sort.

    The first item selected from a category is its best one, so the penalties are known in advance.
    """
    category = candidates.lookup(categories).long()
    column = torch.arange(category.shape[1], device=category.device)
    sorted_category, order = (keys := pack_pair(category, column).sort().values) >> 32, keys.int()
    is_repeat = sorted_category == NO_CATEGORY
    is_repeat[:, 1:] |= sorted_category[:, 1:] == sorted_category[:, :-1]
    is_redundant = torch.empty_like(is_repeat).scatter_(1, order.long(), is_repeat)
    return Beam(candidates.node, candidates.score - penalty * is_redundant).rank_top_k(k, column)


def select_capped_items(
    candidates: Beam,
    categories: Tensor,
    penalty: float,
    k: int,
    caps: Sequence[Cap],
    selected: Beam | None = None,
) -> Beam:
    """Select `k` of `candidates`, which are best first: each time the best that `caps` allow.

    An item loses `penalty` unless it adds a new value of `categories` [items] to the list, and the
    returned scores include that. `selected` [users, k] is a list to extend, with none of the
    `candidates`.
    """
    user_count, device = len(candidates.node), candidates.node.device
    nodes = torch.zeros(user_count, k, dtype=torch.long, device=device)
    scores = torch.full((user_count, k), -torch.inf, device=device)
    category = candidates.lookup(categories)
    is_penalized = category == NO_CATEGORY
    value = candidates.score - penalty * is_penalized
    groups = [candidates.lookup(cap.groups) for cap in caps]
    counts = [torch.zeros_like(group, dtype=torch.int16) for group in groups]
    for index in range(k):
        score, column = value.max(1, keepdim=True)  # Ties go to the first column.
        item, consumed = candidates.node.gather(1, column), torch.full_like(score, -torch.inf)
        if selected is not None:
            is_kept = selected.score[:, index, None] > -torch.inf
            consumed = score.where(is_kept, consumed)
            item = selected.node[:, index, None].where(is_kept, item)
            score = selected.score[:, index, None].where(is_kept, score)
        nodes[:, index, None], scores[:, index, None] = item, score
        value.scatter_(1, column, consumed)
        for cap, group, count in zip(caps, groups, counts, strict=True):
            item_group = cap.groups[item]
            count += group == item_group.masked_fill_(item_group == NO_GROUP, NO_GROUP - 1)
            value.masked_fill_(count >= min(cap.limit, k), -torch.inf)
        if penalty:
            is_covered = (category == categories[item]) & ~is_penalized
            value -= penalty * is_covered
            is_penalized |= is_covered
    return Beam(nodes, scores).rank_top_k(k, torch.arange(k, device=device))
