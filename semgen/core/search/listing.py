"""Turns the leaves that a search found into each user's items, best first."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.ragged import take
from semgen.core.search.beam import Beam
from semgen.core.search.eligibility import UserFilter, WeightedItems

_FIRST_RANK_KEY = 1 << 31  # above the bits of every non-negative float32


@dataclass(frozen=True)
class LeafItems:
    """The range of positions that each of `leaves` adds to the candidates."""

    leaves: Beam
    user_filter: UserFilter
    pointer: WeightedItems | None
    first: Tensor  # [users, width], like `count`
    count: Tensor

    @classmethod
    def build(
        cls, leaves: Beam, user_filter: UserFilter, pointer: WeightedItems | None, k: int | None
    ) -> LeafItems:
        """Locate the items of `leaves`. With `k`, leave out those that can't reach the top k."""
        eligibility = user_filter.eligibility
        first_position = eligibility.first_position[-1]
        first, count = leaves.lookup(first_position), leaves.is_filled.long()
        if eligibility.has_shared_sids:
            count *= leaves.lookup(first_position[1:]) - first
            if k is not None and user_filter.bits is None:
                limit = k + user_filter.excluded.offsets.diff()
                if pointer:
                    position = take(eligibility.position, pointer.item)
                    index = position - take(first_position, pointer.nodes[-1])
                    limit.scatter_reduce_(0, pointer.user, index.long() + 1, "amax")
                count = torch.minimum(count, limit[:, None])
        return cls(leaves, user_filter, pointer, first, count)

    @property
    def max_candidate_count(self) -> Tensor:
        return self.count.sum(1).max().clamp_(min=1)

    def rank_items(self, candidate_count: int, k: int | None) -> Beam:
        """Return each user's best `k` items, or all. `candidate_count` is `max_candidate_count`.

        Equal scores are ordered by rank. Of the items that share a SID, those with mass in
        `pointer` come first.
        """
        eligibility = self.user_filter.eligibility
        if eligibility.has_shared_sids:
            positions, tie_break = self._expand_shared_sids(candidate_count)
        else:
            positions = Beam(self.first, self.leaves.score)
            tie_break = positions.lookup(eligibility.rank)
        may_tie = eligibility.has_shared_sids and self.pointer is not None
        best = positions.rank_top_k(k or candidate_count, tie_break, may_tie)
        return Beam(best.lookup(eligibility.items).long(), best.score)

    def _expand_shared_sids(self, candidate_count: int) -> tuple[Beam, Tensor]:
        """Return a slot for each position of each leaf, and its tie-break key."""
        eligibility, bits = self.user_filter.eligibility, self.user_filter.bits
        end = self.count.cumsum(1)
        shift = self.first - (end - self.count)  # a position minus its column
        # The last column is empty, and takes the writes for items that are not candidates.
        column = torch.arange(candidate_count + 1, device=end.device)
        slot = end.new_zeros(len(end), len(column)).scatter_add_(1, end, torch.ones_like(end))
        slot = slot.cumsum_(1).clamp_(max=end.shape[1] - 1)
        position = shift.gather(1, slot).add_(column).clamp_(max=eligibility.item_count)
        is_absent = column >= end[:, -1:]
        if bits is not None:
            user = torch.arange(len(end), device=end.device)
            is_absent |= ~bits.contains(user[:, None], position)
        positions = Beam(position, self.leaves.score.gather(1, slot))
        score = positions.score.masked_fill_(is_absent, -torch.inf)
        tie_break = positions.lookup(eligibility.rank).long().add_(_FIRST_RANK_KEY)

        def find_cells(entries: WeightedItems, min_count: int) -> Tensor:
            leaf_slot, is_found = self.leaves.find_slots(entries.user, entries.nodes[-1])
            count = take(self.count.flatten(), leaf_slot)
            entry_position = take(eligibility.position, entries.item)
            index = entry_position - take(self.first.flatten(), leaf_slot)
            is_found &= (entries.weight > 0) & (index >= 0) & (index < count) & (count >= min_count)
            entry_column = entry_position - take(shift.flatten(), leaf_slot)
            return entries.user * len(column) + entry_column.where(is_found, candidate_count)

        score.view(-1).index_fill_(0, find_cells(self.user_filter.excluded, 1), -torch.inf)
        if self.pointer:
            keys = _FIRST_RANK_KEY - 1 - self.pointer.weight.view(torch.int32).long()
            tie_break.view(-1).index_put_((find_cells(self.pointer, 2),), keys)
        return positions, tie_break
