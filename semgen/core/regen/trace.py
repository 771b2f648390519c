"""Traces one item through one user's ReGen search, round by round."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from semgen.core.ragged import find_nonzero
from semgen.core.regen.cell_index import CellIndex, is_compatible
from semgen.core.regen.rounds import TensorRounds
from semgen.core.regen.step import select_children
from semgen.core.search.beam import compute_sort_keys


@dataclass(frozen=True)
class RoundTrace:
    """The item's state at the end of a round, or when it was pruned. Implements `TraceStep`."""

    round: int  # from 1
    codes: list[int]  # `UNKNOWN` where masked
    fixed: list[int]  # the positions fixed in this round, in order
    score: float
    rank: int  # from 1
    candidates: int
    margin: float  # `score` minus that of the last state kept; negative if pruned
    kept: bool

    @property
    def location(self) -> str:
        return f"in round {self.round}"


def trace_rounds(
    rounds: TensorRounds, thresholds: Sequence[float], index: CellIndex, leaf: int
) -> list[RoundTrace]:
    """Run `rounds` for one user at `thresholds`, and trace an eligible `leaf` of `index`.

    The trace ends at the step that pruned the leaf.
    """
    traces: dict[int, RoundTrace] = {}
    was_fixed = torch.zeros_like(index.sids[leaf], dtype=torch.bool)
    for number, threshold in enumerate(thresholds, 1):
        for step in rounds.iterate_steps(threshold):
            arguments = step.parents, step.position, step.candidates
            candidates = select_children(index, *arguments, width=len(index.sids)).states
            candidates = candidates.gather(find_nonzero(candidates.score > -torch.inf)[None])
            first_leaf, score = candidates.leaf[0], candidates.score[0]
            partial_sids = index.build_partial_sids(first_leaf, candidates.is_fixed[0])
            row = int(find_nonzero(is_compatible(partial_sids, index.sids[leaf])))
            keys, is_fixed = compute_sort_keys(score, first_leaf), candidates.is_fixed[0, row]
            kept, fixed_earlier = rounds.states, traces[number].fixed if number in traces else []
            is_filled = kept.score > -torch.inf
            traces[number] = RoundTrace(
                round=number,
                codes=partial_sids[row].tolist(),
                fixed=fixed_earlier + find_nonzero(is_fixed & ~was_fixed).tolist(),
                score=float(score[row]),
                rank=int((keys <= keys[row]).sum()),
                candidates=len(keys),
                margin=float(score[row] - kept.score[is_filled].min()),
                kept=bool((kept.leaf[is_filled] == first_leaf[row]).any()),
            )
            was_fixed = is_fixed
            if not traces[number].kept:
                return list(traces.values())
    return list(traces.values())
