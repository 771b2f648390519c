"""The beams of a batch of users, as tensors of a fixed shape."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.ragged import sort_indices, take


def pack_pair(user: Tensor, node: Tensor) -> Tensor:
    """Pack `user` and `node` into int64 keys that sort by (user, node)."""
    return user << 32 | node


def unpack_pair(pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (user, node) that `pack_pair` packed into `pairs`."""
    return pairs >> 32, pairs & 0xFFFFFFFF


def compute_sort_keys(score: Tensor, tie_break: Tensor) -> Tensor:
    """Return int64 keys that sort by descending float32 `score`, then by ascending `tie_break`.

    Scores are at most 0, and the bits of a non-negative float sort as the float does.
    """
    return pack_pair(score.abs().view(torch.int32).long(), tie_break)


@dataclass(frozen=True)
class Beam:
    """A row of slots for each user. A slot with a score of −inf is empty.

    In a search, the nodes of a row ascend, and its empty slots come last and hold the level's last
    node. In a list, the nodes are items, best first.
    """

    node: Tensor  # int64 [users, width]
    score: Tensor  # float32 [users, width]: log-probabilities

    @property
    def is_filled(self) -> Tensor:
        return self.score > -torch.inf

    def lookup(self, values: Tensor) -> Tensor:
        """Return the element of `values` [nodes] for each slot."""
        return take(values, self.node.flatten()).view(self.node.shape)

    def select_users(self, rows: Tensor) -> Beam:
        """Return the beams of the users at `rows`."""
        return Beam(take(self.node, rows), take(self.score, rows))

    def gather(self, column: Tensor) -> Beam:
        """Return each user's slots at `column` [users, n], in that order."""
        return Beam(self.node.gather(1, column), self.score.gather(1, column))

    def rank_top_k(self, k: int, tie_break: Tensor, stable: bool = False) -> Beam:
        """Return each user's `k` best slots, by descending score and then by `tie_break`.

        Set `stable` if two filled slots can be equal in both.
        """
        return self.gather(sort_indices(compute_sort_keys(self.score, tie_break), stable)[:, :k])

    def find_slots(self, user: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
        """Return (flat slot index, whether the slot holds it) for each (`user`, `node`)."""
        rows = torch.arange(len(self.node), device=user.device)
        pairs, queries = pack_pair(rows[:, None], self.node).flatten(), pack_pair(user, node)
        slot = torch.searchsorted(pairs, queries).clamp_(max=len(pairs) - 1)
        return slot, (take(pairs, slot) == queries) & take(self.is_filled.flatten(), slot)
