"""Runs a round with the tensor operators. The host waits for the device twice in a round."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from semgen.core.regen.legal_codes import Extents
from semgen.core.regen.logits import compute_state_logits
from semgen.core.regen.states import NO_POSITION, States
from semgen.core.regen.step import (
    Candidates,
    Prediction,
    TrackedItems,
    TrackedStates,
    compute_confidence,
    score_children,
    select_children,
    select_positions,
)
from semgen.core.regen.terms import PoolTerms
from semgen.core.search.protocol import Query


@dataclass(frozen=True)
class Step:
    """The inputs of one call of `select_children`."""

    parents: TrackedStates
    position: Tensor
    candidates: Candidates


class TensorRounds:
    """One pass over `terms` for `query`, with the result `control` of `compute_control`."""

    def __init__(self, terms: PoolTerms, query: Query, control: Tensor | None) -> None:
        index, self._terms, self._query = terms.index, terms, query
        if control is not None:
            control = functional.pad(control, (0, 0, 0, index.depth - control.shape[1]))
        self._control = control
        states = States.create_all_masked(query, index.depth)
        self._beam = TrackedStates(
            states,
            states.leaf,
            TrackedItems.from_items(index, query.user_filter.excluded),
            TrackedItems.from_items(index, query.pointer) if query.pointer else None,
        )
        self.checksum = states.score.new_zeros(())

    @property
    def states(self) -> States:
        return self._beam.states

    def run_round(self, threshold: float) -> bool:
        """Fix the positions that reach `threshold`. Return False if no state was unfinished."""
        return sum(1 for _ in self.iterate_steps(threshold)) > 0

    def iterate_steps(self, threshold: float) -> Iterator[Step]:
        """Run a round, and yield each step after it has updated `states`."""
        index, query, states = self._terms.index, self._query, self.states
        extents = Extents.measure(index, states)
        if not extents.slot_count:
            return
        logits = compute_state_logits(index, query.batch, states.keep_first(extents.slot_count))
        self.checksum = self.checksum + logits.sum()
        prediction = Prediction(self._terms, query, logits, self._control)
        slot = torch.arange(states.leaf.shape[1], device=logits.device)
        origin = slot.clamp(max=extents.slot_count - 1).expand_as(states.leaf)
        self._beam = replace(self._beam, origin=origin)
        chosen = select_positions(compute_confidence(prediction, self._beam, extents), threshold)
        for step_index in range(int((chosen != NO_POSITION).sum(2).max())):
            parents = self._beam
            position = chosen[..., step_index].gather(1, parents.origin)
            position = position.where(parents.states.is_unfinished, NO_POSITION)
            candidates = score_children(prediction, parents, position, extents)
            self._beam = select_children(index, parents, position, candidates, query.width)
            extents = extents.cover_descendants(index, self.states.leaf.shape[1])
            yield Step(parents, position, candidates)
