"""The inputs, outputs and protocol that every decoder's search shares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor

from semgen.core.models.backbone import AnyBackbone, Histories
from semgen.core.models.next_days.network import NextDays
from semgen.core.models.next_days.pointer import PointerLogits
from semgen.core.models.properties import ModelProperties
from semgen.core.ragged import Ragged, find_nonzero, take
from semgen.core.search.beam import Beam
from semgen.core.search.eligibility import UserFilter, WeightedItems
from semgen.core.search.exclusion import select_excluded_items
from semgen.core.search.spec import ExcludeSeen

# In `Requests.match_values`: the user has no value, which filters nothing, or one that no item has.
NO_VALUE, UNMATCHED_VALUE = -1, -2


@dataclass(frozen=True)
class Requests:
    """The users to decode, one row each."""

    history: Ragged  # each user's clicked items, oldest first
    seen: Ragged  # every clicked item; with the `event` feature if a pool names event types
    alpha: Mapping[str, Tensor]  # by pool: float32 [users], NaN for a user outside the pool
    targets: Ragged | None = None  # the items for which to compute `target_survival`
    now: int | None = None  # the time that ages are measured at; None: the cutoff of the trends
    # With ties in item ID order. It is set only if another backbone needs `history`'s order.
    id_ordered_history: Ragged | None = None
    # By pool: int64 [users, len(`PoolPlan.match`)], rows of the pool's `Catalog.match_masks`.
    match_values: Mapping[str, Tensor] = field(default_factory=dict)
    excluded: Ragged | None = None  # items that no list may hold, whatever its `exclude_seen`
    k: int | None = None  # replaces every pool's k

    def get_history(self, properties: ModelProperties) -> Ragged:
        """Return the histories in the tie order of a model with `properties`."""
        if self.id_ordered_history is not None and properties.orders_ties_by_item_id:
            return self.id_ordered_history
        return self.history

    def get_excluded_items(self, exclude_seen: ExcludeSeen) -> Ragged:
        """Return each user's seen items that `exclude_seen` excludes."""
        return select_excluded_items(self.seen, exclude_seen)

    def to(self, device: torch.device) -> Requests:
        """Return the requests with their tensors on `device`."""

        def move(rows: Ragged | None) -> Ragged | None:
            return None if rows is None else rows.to(device)

        return replace(
            self,
            history=self.history.to(device),
            seen=self.seen.to(device),
            alpha={name: values.to(device) for name, values in self.alpha.items()},
            targets=move(self.targets),
            id_ordered_history=move(self.id_ordered_history),
            match_values={name: values.to(device) for name, values in self.match_values.items()},
            excluded=move(self.excluded),
        )


@dataclass(frozen=True)
class CandidateLists:
    """One list for each of `users`."""

    users: Tensor  # rows of the requests, in unspecified order
    lengths: Tensor
    items: Tensor  # flat, best first
    scores: Tensor
    seconds: Tensor  # each user's share of the search's time, without encoding
    target_survival: Tensor  # [these users' targets, 2]; see `compute_target_survival`

    @classmethod
    def from_beam(
        cls, users: Tensor, items: Beam, seconds: Tensor, target_survival: Tensor
    ) -> CandidateLists:
        """Return the filled slots of `items`, which has a row for each of `users`."""
        is_filled = items.is_filled
        index = find_nonzero(is_filled)
        nodes, scores = items.node.flatten(), items.score.flatten()
        if len(index) < len(nodes):
            nodes, scores = take(nodes, index), take(scores, index)
        return cls(users, is_filled.sum(1), nodes, scores, seconds, target_survival)

    @classmethod
    def concatenate(cls, parts: list[CandidateLists]) -> CandidateLists:
        """Return the lists of all `parts`, in order, on the CPU."""
        return cls(
            users=_concatenate_on_cpu([part.users for part in parts]),
            lengths=_concatenate_on_cpu([part.lengths for part in parts]),
            items=_concatenate_on_cpu([part.items for part in parts]),
            scores=_concatenate_on_cpu([part.scores for part in parts]),
            seconds=_concatenate_on_cpu([part.seconds for part in parts]),
            target_survival=_concatenate_on_cpu([part.target_survival for part in parts]),
        )


def _concatenate_on_cpu(parts: list[Tensor]) -> Tensor:
    whole = torch.cat(parts)
    if whole.is_cpu:
        return whole
    # A copy to pinned memory is several times faster.
    return torch.empty(whole.shape, dtype=whole.dtype, pin_memory=True).copy_(whole)


@dataclass(frozen=True)
class EncodedBatch:
    """A batch of users, with the `context` that `backbone` encoded from their `histories`."""

    backbone: AnyBackbone | NextDays
    context: Any
    histories: Histories | None  # None if no pool's search reads them
    users: Tensor  # [users]: each user's row of `context` and `histories`
    seen: Ragged
    pointer: PointerLogits | None = None  # of a next-days backbone
    excluded: Ragged | None = None  # as in `Requests`, like `match_values`
    match_values: Tensor | None = None

    def select_users(self, rows: Tensor) -> EncodedBatch:
        """Return the batch of the users at `rows`."""
        return replace(
            self,
            users=take(self.users, rows),
            seen=self.seen.select_rows(rows),
            pointer=self.pointer.select_users(rows) if self.pointer else None,
            excluded=None if self.excluded is None else self.excluded.select_rows(rows),
            match_values=None if self.match_values is None else take(self.match_values, rows),
        )


@dataclass(frozen=True)
class Query:
    """The input of one pass of a search. Its tensors have a row for each user of `batch`."""

    batch: EncodedBatch
    alpha: Tensor
    width: int
    user_filter: UserFilter
    # A next-days backbone's P(item) is exp(`log_gate`) · P_trie(item) + its weight in `pointer`.
    pointer: WeightedItems | None
    log_gate: Tensor | None


@dataclass(frozen=True)
class SearchResult:
    """The output of one pass of a search."""

    # Each has an item that its user may be shown. A row with an empty slot has all such leaves.
    leaves: Beam
    beams: list[Beam]  # after each level, if the search goes from left to right
    checksum: Tensor  # []: finite unless the model returned a logit that is not


class TraceStep(Protocol):
    """An item's state after one step of a search: a dataclass, whose fields `explain` prints."""

    @property
    def location(self) -> str:
        """The step as a phrase, such as "at level 2"."""

    @property
    def rank(self) -> int:
        """The item's rank among the step's candidates, from 1."""

    @property
    def candidates(self) -> int:
        """The number of candidates in the step."""

    @property
    def margin(self) -> float:
        """The item's score minus that of the last candidate kept."""

    @property
    def kept(self) -> bool:
        """Whether the item stayed in the beam."""


class Search(Protocol):
    """One pool's search, as `DecoderSpec.build_search` returns it."""

    def __call__(self, query: Query) -> SearchResult:
        """Find the best `query.width` leaves for each user of `query`."""

    def trace_item(self, query: Query, item: int) -> Sequence[TraceStep]:
        """Follow an eligible `item` through the search for the one user of `query`.

        The trace ends at the step that pruned the item.
        """
