"""Popularity-calibrated beam search, batched over users, on any device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.kernels import CompiledFunction, uses_cpu_kernels
from semgen.core.models.backbone import UNKNOWN, ExternalBackbone
from semgen.core.models.head import FactorizedBackbone
from semgen.core.pcp.level import Edges, LevelState, LogitTable, score_children, select_children
from semgen.core.pcp.spec import PcpSettings
from semgen.core.pcp.trace import LevelTrace, trace_levels
from semgen.core.ragged import find_nonzero, take
from semgen.core.search.beam import Beam
from semgen.core.search.indexes import SearchIndexes
from semgen.core.search.protocol import Query, SearchResult

_MIN_COMPILED_CELLS = 1 << 24  # Below this, compiling for a GPU costs more than it saves.
_score_children_compiled = CompiledFunction(score_children)


class PcpSearch:
    """One pool's PCP search over `edges`, one for each level. Implements `Search`."""

    def __init__(self, edges: Sequence[Edges], leaf_cost: Tensor | None = None) -> None:
        self.edges = edges
        self._leaf_cost = leaf_cost  # [leaves]: if set, it replaces the calibration of each level

    @classmethod
    def from_pool(cls, indexes: SearchIndexes, pool: PoolPlan) -> PcpSearch:
        """Build the search of `pool`, sharing what it derives from the trie through `indexes`."""
        catalog, settings = indexes.catalog, cast(PcpSettings, pool.settings)
        forecast = indexes.forecasts.get(pool.decoder.backbone_kind)
        log_ratios, boosts = catalog.get_log_ratios(pool), catalog.get_boosts(pool)
        edges = [
            replace(
                edges,
                log_ratio=log_ratios[edges.index],
                boost=boosts[edges.index] if boosts else None,
                is_normalized=not settings.full_softmax,
            )
            for edges in indexes.get_or_build(Edges, lambda: _build_edges(catalog, forecast))
        ]
        if not settings.rerank:
            return cls(edges)
        # log(C(leaf) + δ) minus its minimum.
        total = catalog.trie.sum_along_paths(log_ratios)
        return cls(edges, total - total.min())

    def __call__(self, query: Query) -> SearchResult:
        states = [state for _, _, state in self.iterate_levels(query)]
        leaves = states[-1].beam
        if self._leaf_cost is not None:
            cost = query.alpha[:, None] * leaves.lookup(self._leaf_cost)
            leaves = Beam(leaves.node, leaves.score - cost)
        return SearchResult(leaves, [state.beam for state in states], states[-1].checksum)

    def trace_item(self, query: Query, item: int) -> list[LevelTrace]:
        """See `Search.trace_item`."""
        return trace_levels(self, query, item)

    def iterate_levels(self, query: Query) -> Iterator[tuple[Query, LevelState, LevelState]]:
        """Yield (the query that it applies, parents, children) for each level."""
        zeros = query.alpha.new_zeros(len(query.alpha), 1)
        trie_term = None if query.log_gate is None else query.log_gate[:, None]
        state = LevelState(Beam(zeros.long(), zeros), trie_term, zeros.new_zeros(()))
        if self._leaf_cost is not None:
            query = replace(query, alpha=zeros[:, 0])
        for edges in self.edges:
            parents, state = state, self._expand_level(edges, state, query)
            yield query, parents, state

    def compute_logits(self, edges: Edges, beam: Beam, query: Query) -> LogitTable:
        """Call the backbone of `query` for the slots of `beam`, the parents of `edges`.

        A built-in backbone on a GPU scores every slot. Elsewhere, a model call costs more than
        finding the slots that need one: those that are filled, and have several children.
        """
        batch, (user_count, width) = query.batch, beam.node.shape
        row = slots = torch.arange(user_count * width, device=beam.node.device)
        if beam.node.is_cpu or not isinstance(batch.backbone, FactorizedBackbone):
            is_scored = beam.is_filled.flatten()
            if edges.is_normalized:
                is_scored &= edges.level.count_children(beam.node.flatten()) > 1
            slots, row = find_nonzero(is_scored), is_scored.cumsum(0).sub_(1).clamp_(min=0)
        if not len(slots):
            values = beam.score.new_zeros(1, edges.codebook_size)
        else:
            item = take(edges.sample_item, take(beam.node.flatten(), slots))
            codes = take(edges.sids, item).long()
            codes[:, edges.index :] = UNKNOWN
            backbone = cast(ExternalBackbone, batch.backbone)
            score_codes = backbone.logits if edges.is_normalized else backbone.log_probs
            user = take(batch.users[:, None].expand(-1, width).flatten(), slots)
            values = score_codes(batch.context, user, codes, edges.index).float()
        _require_codebook(edges, values.shape[1])
        return LogitTable(values, row.view(user_count, width))

    def _expand_level(self, edges: Edges, state: LevelState, query: Query) -> LevelState:
        beam, batch = state.beam, query.batch
        if uses_cpu_kernels(beam.node.device):
            from semgen.core.pcp.level_kernel import expand_level

            if isinstance(batch.backbone, FactorizedBackbone):
                head = batch.backbone.factorize_head(take(batch.context, batch.users), edges.index)
                _require_codebook(edges, len(head.output))
                if head.is_zero:  # Training found no gain in preferences, and left them at 0.
                    zeros = beam.score.new_zeros(1, edges.codebook_size)
                    table = LogitTable(zeros, torch.zeros_like(beam.node))
                    return expand_level(edges, state, table, query)
                return expand_level(edges, state, head, query)
            return expand_level(edges, state, self.compute_logits(edges, beam, query), query)
        is_large = beam.node.numel() * edges.column_count >= _MIN_COMPILED_CELLS
        score = _score_children_compiled if beam.node.is_cuda and is_large else score_children
        scored = score(edges, state, self.compute_logits(edges, beam, query), query)
        return select_children(edges, beam, *scored, query)


def _require_codebook(edges: Edges, code_count: int) -> None:
    """Raise unless a model's `code_count` covers `edges`. The kernel has no bounds checks."""
    if code_count < edges.codebook_size:
        raise ValueError(
            f"the model scores {code_count} codes at level {edges.index + 1}, "
            f"but an item has the code {edges.codebook_size - 1} there"
        )


def _build_edges(catalog: Catalog, forecast: Tensor | None) -> list[Edges]:
    """Build the edges of `catalog`, without a pool's terms. `forecast` [items] has log shares."""
    trie, sids = catalog.trie, catalog.features.sids.int()
    shares = None if forecast is None else trie.sum_below_nodes(forecast.double().exp())
    items = find_nonzero(trie.leaf >= 0)
    sample_item = items.new_zeros(trie.levels[-1].children)
    sample_item = sample_item.scatter_(0, take(trie.leaf, items).long(), items).int()
    edges: list[Edges] = []
    for index, level in reversed(list(enumerate(trie.levels))):
        sample_item = take(sample_item, level.first_child[:-1])
        edges.append(
            Edges(
                index,
                level,
                column_count=1 << (int(level.first_child.diff().max()) - 1).bit_length(),
                codebook_size=int(level.code.max()) + 1,
                sids=sids,
                sample_item=sample_item,
                log_ratio=sample_item.new_zeros(0),
                boost=None,
                log_share=shares[index].log().float() if shares else None,
            )
        )
    return edges[::-1]
