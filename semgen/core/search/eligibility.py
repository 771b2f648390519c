"""The items that a pool may list, and those of them that each user of a batch may be shown."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.ragged import Ragged, compute_offsets, find_nonzero, sort_indices, take
from semgen.core.search.beam import pack_pair, unpack_pair
from semgen.core.search.item_bits import ItemBits
from semgen.core.trie import Trie


class Eligibility:
    """The items of `trie` that pass a pool's filter, `eligible` [items].

    An item's position is its index among them, when they are sorted by leaf and then by `rank`
    [items]. So the items below any node are one range of positions.
    """

    def __init__(self, trie: Trie, eligible: Tensor, rank: Tensor) -> None:
        self.trie = trie
        items = find_nonzero(eligible & (trie.leaf >= 0))
        leaf = take(trie.leaf, items).long()
        items = take(items, sort_indices(pack_pair(leaf, take(rank, items))))
        self.item_count = len(items)
        self.position = torch.full_like(trie.leaf, -1)  # [items]
        self.position[items] = torch.arange(len(items)).to(self.position)
        # [positions + 1]: an empty range may start at the last entry, which is padding.
        self.items = torch.cat([items, items.new_zeros(1)]).int()
        self.rank = take(rank, self.items).int()
        counts = torch.bincount(leaf, minlength=trie.levels[-1].children)
        self.has_shared_sids = bool(counts.max() > 1)
        self.has_closed_leaves = bool(counts.min() == 0)
        # For each level, [children + 1]: the first position below each child.
        self.first_position = [compute_offsets(counts).int()]
        for level in reversed(trie.levels[1:]):
            self.first_position.insert(0, take(self.first_position[0], level.first_child))


@dataclass(frozen=True)
class WeightedItems:
    """Some items of each user, sorted by (user, leaf). Entries of weight 0 are padding."""

    user: Tensor  # [entries], like `item` and `weight`
    item: Tensor
    weight: Tensor  # float32
    offsets: Tensor  # [users + 1]
    nodes: list[Tensor]  # for each level, int32 [entries]: the child that the item is below

    @classmethod
    def build(
        cls, trie: Trie, user: Tensor, item: Tensor, weight: Tensor, user_count: int
    ) -> WeightedItems:
        """Sort the entries. `user` must ascend, and an unavailable `item` must have `weight` 0."""
        leaf = take(trie.leaf, item).clamp_(min=0)
        order = sort_indices(pack_pair(user, leaf))
        nodes = [take(leaf, order)]
        for level in reversed(trie.levels[1:]):
            nodes.insert(0, take(level.parent, nodes[0]))
        offsets = torch.searchsorted(user, torch.arange(user_count + 1, device=user.device))
        return cls(user, take(item, order), take(weight, order), offsets, nodes)


@dataclass(frozen=True)
class UserFilter:
    """A user may be shown the items of `eligibility` that are set in `bits`, unless `excluded`."""

    eligibility: Eligibility
    bits: ItemBits | None  # None allows every position
    excluded: WeightedItems  # weight 1 for each distinct item that would be eligible otherwise

    @classmethod
    def build(
        cls, eligibility: Eligibility, bits: ItemBits | None, pairs: Tensor, user_count: int
    ) -> UserFilter:
        """Exclude `pairs`, the sorted result of `pack_excluded_pairs` for `user_count` users."""
        user, item = unpack_pair(pairs)
        position = take(eligibility.position, item)
        counts = position >= 0
        counts[1:] &= pairs[1:] != pairs[:-1]
        if bits is not None:
            counts &= bits.contains(user, position.clamp(min=0))
        excluded = WeightedItems.build(eligibility.trie, user, item, counts.float(), user_count)
        return cls(eligibility, bits, excluded)

    def count_leaf_items(self, leaves: Tensor) -> Tensor:
        """Count the items that each user may be shown at each of `leaves` [users, n]."""
        user = torch.arange(len(leaves), device=leaves.device)[:, None]
        pairs = pack_pair(self.excluded.user, self.excluded.nodes[-1])
        start, end = (torch.searchsorted(pairs, pack_pair(user, leaves + n)) for n in (0, 1))
        totals = compute_offsets(self.excluded.weight.long())
        return self.count_node_items(-1, user, leaves) - (totals[end] - totals[start])

    def count_node_items(self, level: int, user: Tensor, child: Tensor) -> Tensor:
        """Count the items of `user` below each `child` of `level`, including `excluded` ones."""
        start, end = (self.eligibility.first_position[level][child + n] for n in (0, 1))
        if self.bits is None:
            return end - start
        return self.bits.count_before(user, end) - self.bits.count_before(user, start)

    def allows_item(self, item: int) -> bool:
        """Return whether the first user may be shown `item`."""
        position = self.eligibility.position[item : item + 1]
        is_excluded = (self.excluded.item == item) & (self.excluded.user == 0)
        if position < 0 or is_excluded.any():
            return False
        return self.bits is None or bool(self.bits.contains(torch.zeros_like(position), position))


def pack_excluded_pairs(*excluded: Ragged) -> Tensor:
    """Return the (user, item) pairs of all of `excluded`, packed and sorted. Pairs may repeat."""
    pairs = torch.cat([pack_pair(rows.owners, rows.values) for rows in excluded])
    return take(pairs, sort_indices(pairs))
