"""Traces one item through one user's PCP search, level by level."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from semgen.core.pcp.level import compute_child_logits, score_children
from semgen.core.search.protocol import Query

if TYPE_CHECKING:
    from semgen.core.pcp.search import PcpSearch


@dataclass(frozen=True)
class LevelTrace:
    """The item's prefix at one level. Implements `TraceStep`."""

    prefix: list[int]
    logit: float | None  # None for an only child, which needs no model call
    log_ratio: float
    boost: float
    score: float
    rank: int  # from 1
    candidates: int
    margin: float  # `score` minus that of the last prefix kept; negative if pruned
    kept: bool

    @property
    def location(self) -> str:
        return f"at level {len(self.prefix)}"


def trace_levels(search: PcpSearch, query: Query, item: int) -> list[LevelTrace]:
    """Trace an eligible `item` through `search`, for the one user of `query`.

    The trace ends at the level that pruned the item.
    """
    trie, traces = query.user_filter.eligibility.trie, []
    path = trie.get_path(query.batch.users.new_tensor([item]))
    levels = zip(search.edges, search.iterate_levels(query), strict=True)
    for edges, (level_query, parents, children) in levels:
        level, parent, node = edges.level, path[edges.index], path[edges.index + 1]
        table = search.compute_logits(edges, parents.beam, level_query)
        logit, _ = compute_child_logits(edges, parents, table, level_query)
        scores = score_children(edges, parents, table, level_query)[0].flatten()
        slot, _ = parents.beam.find_slots(torch.zeros_like(parent), parent)
        cell = int(slot * edges.column_count + node - level.first_child[parent])
        score, kept = scores[cell], children.beam.is_filled
        traces.append(
            LevelTrace(
                prefix=edges.sids[item, : edges.index + 1].tolist(),
                logit=float(logit.flatten()[cell]) if level.count_children(parent) > 1 else None,
                log_ratio=float(edges.log_ratio[node]),
                boost=0.0 if edges.boost is None else float(edges.boost[node]),
                score=float(score),
                rank=int((scores[:cell] >= score).sum() + (scores[cell:] > score).sum()) + 1,
                candidates=int((scores > -torch.inf).sum()),
                margin=float(score - scores.topk(int(kept.sum())).values[-1]),
                kept=bool((children.beam.node[kept] == node).any()),
            )
        )
        if not traces[-1].kept:
            break
    return traces
