"""ReGen's beams: SIDs with some positions masked, as tensors of a fixed shape."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.search.protocol import Query

NO_POSITION = -1


@dataclass(frozen=True)
class States:
    """A row of slots for each user, in any order. An empty slot scores −inf, and is all fixed.

    A state is its first compatible leaf and its fixed positions. No two of a user's states share a
    leaf, so the first leaf identifies a state and breaks ties. A state with one leaf is all fixed,
    because its other codes are forced and add 0.
    """

    leaf: Tensor  # int64 [users, width]
    score: Tensor  # float32 [users, width]
    is_fixed: Tensor  # [users, width, depth]
    cell: Tensor  # int64 [users, width]: the state's own cell, or an ancestor's without a table
    trie_term: Tensor  # float32 [users, width]: log(gate · P_trie) under a next-days backbone

    @classmethod
    def create_all_masked(cls, query: Query, depth: int) -> States:
        """Return one state for each user of `query`, with all `depth` positions masked."""
        score = torch.zeros(len(query.alpha), 1, device=query.alpha.device)
        is_fixed = score.new_zeros(len(score), 1, depth, dtype=torch.bool)
        trie_term = score if query.log_gate is None else query.log_gate[:, None]
        return cls(score.long(), score, is_fixed, score.long(), trie_term)

    @property
    def is_unfinished(self) -> Tensor:
        return ~self.is_fixed.all(2)

    def gather(self, slot: Tensor) -> States:
        """Return each user's states at `slot` [users, n], in that order."""
        return States(
            self.leaf.gather(1, slot),
            self.score.gather(1, slot),
            self.is_fixed.gather(1, slot[..., None].expand(-1, -1, self.is_fixed.shape[2])),
            self.cell.gather(1, slot),
            self.trie_term.gather(1, slot),
        )

    def keep_first(self, count: int) -> States:
        """Return each user's first `count` slots."""
        fields = self.leaf, self.score, self.is_fixed, self.cell, self.trie_term
        return States(*(field[:, :count] for field in fields))
