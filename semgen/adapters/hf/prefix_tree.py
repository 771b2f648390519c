"""A cache of the prefixes that a model has processed for one batch, so that each runs once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.adapters.hf.attention import DecodeStep, KeyValueCache, Prefill
from semgen.core.models.linear import round_row_count
from semgen.core.ragged import find_nonzero, take
from semgen.core.search.beam import pack_pair, unpack_pair

# Pools share most of their prefixes, but a parameter sweep would grow the cache without bound. It
# is cleared when a level has more nodes than this multiple of the largest row count.
_CAPACITY_FACTOR = 3

StepFunction = Callable[[DecodeStep], Tensor]  # returns the next code's scores [R, codebook]


@dataclass(frozen=True)
class _Nodes:
    """Prefixes of one length. Each holds the attention keys and values of its last token only."""

    ids: Tensor  # packed (parent row, code); at the root, (user, 0)
    scores: Tensor
    cache: KeyValueCache

    def concatenate(self, other: _Nodes) -> _Nodes:
        cache = {
            module: (
                torch.cat([self.cache[module][0], key]),
                torch.cat([self.cache[module][1], value]),
            )
            for module, (key, value) in other.cache.items()
        }
        ids, scores = torch.cat([self.ids, other.ids]), torch.cat([self.scores, other.scores])
        return _Nodes(ids, scores, cache)


class PrefixTree:
    """The scores, keys and values of the prefixes that follow the histories of `prefill`."""

    def __init__(self, prefill: Prefill) -> None:
        self._prefill = prefill
        self._levels: dict[int, _Nodes] = {}
        self._max_row_count = 0

    def score_prefixes(self, user: Tensor, prefixes: Tensor, run_step: StepFunction) -> Tensor:
        """Return the next code's scores for `user` [R] and `prefixes` [R, length].

        `run_step` computes the uncached prefixes, including ancestors that the search skipped.
        """
        self._max_row_count = max(self._max_row_count, round_row_count(len(user)))
        capacity = _CAPACITY_FACTOR * self._max_row_count
        if any(len(nodes.ids) > capacity for nodes in self._levels.values()):
            self._levels.clear()
        row = user
        for length, code in enumerate([torch.zeros_like(user), *prefixes.T]):
            ids, inverse = pack_pair(row, code).unique(return_inverse=True)
            row = take(self._ensure_nodes(length, ids, run_step), inverse)
        return take(self._levels[prefixes.shape[1]].scores, row)

    def _ensure_nodes(self, length: int, ids: Tensor, run_step: StepFunction) -> Tensor:
        """Compute the nodes of `ids` that level `length` lacks, and return the rows of all."""
        nodes = self._levels.get(length)
        if nodes is None:
            nodes = self._compute_nodes(length, ids, run_step)
        elif len(missing := find_nonzero(~torch.isin(ids, nodes.ids))):
            nodes = nodes.concatenate(self._compute_nodes(length, take(ids, missing), run_step))
        self._levels[length] = nodes
        sorted_ids, order = nodes.ids.sort()
        return take(order, torch.searchsorted(sorted_ids, ids))

    def _compute_nodes(self, length: int, ids: Tensor, run_step: StepFunction) -> _Nodes:
        # Padding rows repeat evenly spaced IDs, so that they don't all belong to one user.
        row_count = round_row_count(len(ids))
        ids = take(ids, torch.arange(row_count, device=ids.device) * len(ids) // row_count)
        row, code = unpack_pair(ids)
        ancestors: list[tuple[KeyValueCache, Tensor]] = []
        for ancestor_length in reversed(range(length)):
            ancestor_nodes = self._levels[ancestor_length]
            ancestors.insert(0, (ancestor_nodes.cache, row))
            row, _ = unpack_pair(take(ancestor_nodes.ids, row))
        step = DecodeStep(self._prefill, row, code, ancestors)
        return _Nodes(ids, run_step(step), step.cache)
