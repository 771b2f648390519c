"""Controllable parallel decoding with a masked backbone, batched over users, on any device.

Each round predicts all masked positions, and fixes the confident ones, one at a time.
"""

from __future__ import annotations

from typing import Protocol, cast

import torch
from torch import Tensor

from semgen.core.catalog import PoolPlan
from semgen.core.kernels import uses_cpu_kernels
from semgen.core.regen.cell_index import CellIndex
from semgen.core.regen.rounds import TensorRounds
from semgen.core.regen.spec import RegenSettings
from semgen.core.regen.states import States
from semgen.core.regen.terms import PoolTerms, compute_control
from semgen.core.regen.trace import RoundTrace, trace_rounds
from semgen.core.search.beam import Beam
from semgen.core.search.indexes import SearchIndexes
from semgen.core.search.protocol import Query, SearchResult


class Rounds(Protocol):
    """One pass of the search, as tensor operators or as a CPU kernel."""

    checksum: Tensor  # []: a sum of the logits that the rounds have read

    @property
    def states(self) -> States:
        """The beam after the last round."""

    def run_round(self, threshold: float) -> bool:
        """Fix the positions that reach `threshold`. Return False if no state was unfinished."""


class RegenSearch:
    """One pool's ReGen search over `terms`, with `settings`. Implements `Search`."""

    def __init__(self, terms: PoolTerms, settings: RegenSettings) -> None:
        self.terms, self.settings = terms, settings

    @classmethod
    def from_pool(cls, indexes: SearchIndexes, pool: PoolPlan) -> RegenSearch:
        """Build the search of `pool`, sharing its index and terms through `indexes`."""
        catalog, eligibility = indexes.catalog, indexes.get_eligibility(pool.item_filter)
        index = indexes.get_or_build(CellIndex, lambda: CellIndex.build(catalog.trie))
        forecast = indexes.forecasts.get(pool.decoder.backbone_kind)
        terms = indexes.get_or_build(
            (PoolTerms, pool.item_filter, pool.log_ratio, pool.boost),
            lambda: PoolTerms.build(index, catalog, pool, eligibility, forecast),
        )
        return cls(terms, cast(RegenSettings, pool.settings))

    def __call__(self, query: Query) -> SearchResult:
        rounds = self._start_rounds(query)
        for threshold in self.settings.thresholds:
            if not rounds.run_round(threshold):
                break
        states, leaf_count = rounds.states, len(self.terms.index.sids)
        leaf, order = states.leaf.where(states.score > -torch.inf, leaf_count).sort(1)
        leaves = Beam(leaf.clamp_(max=leaf_count - 1), states.score.gather(1, order))
        return SearchResult(leaves, [], rounds.checksum)

    def trace_item(self, query: Query, item: int) -> list[RoundTrace]:
        """See `Search.trace_item`."""
        rounds = TensorRounds(self.terms, query, self._compute_control(query))
        leaf = int(query.user_filter.eligibility.trie.leaf[item])
        return trace_rounds(rounds, self.settings.thresholds, self.terms.index, leaf)

    def _start_rounds(self, query: Query) -> Rounds:
        if uses_cpu_kernels(query.alpha.device):
            from semgen.core.regen.kernel_rounds import KernelRounds

            return KernelRounds(self.terms, query, self._compute_control(query))
        return TensorRounds(self.terms, query, self._compute_control(query))

    def _compute_control(self, query: Query) -> Tensor | None:
        return compute_control(query.batch, self.settings, self.terms.index.codebook_size)
