"""Splits users' clicks at a cutoff into histories and the next days' distinct items."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.history_schema import EVENT, TIME
from semgen.core.ragged import Ragged, compute_offsets, find_nonzero, take
from semgen.core.search.beam import pack_pair, unpack_pair
from semgen.training.next_days.period import Period
from semgen.training.validation import WEIGHT

IS_REPEAT = "is_repeat"  # a feature of a target: whether the user clicked it before the cutoff


@dataclass(frozen=True)
class Examples:
    """The users who have a target in the horizon after one cutoff."""

    sequences: Ragged  # of all users
    users: Tensor  # rows of `sequences`
    known_counts: Tensor  # [users]: their clicks before the cutoff
    targets: Ragged  # with the features WEIGHT and IS_REPEAT

    def __len__(self) -> int:
        return len(self.users)

    def select_rows(self, index: Tensor) -> Examples:
        """Return the examples at `index`."""
        users, known_counts = take(self.users, index), take(self.known_counts, index)
        return Examples(self.sequences, users, known_counts, self.targets.select_rows(index))

    def filter_targets(self, is_kept: Tensor) -> Examples:
        """Return the targets where `is_kept`, and the users who still have one."""
        targets = self.targets.filter_values(is_kept)
        examples = Examples(self.sequences, self.users, self.known_counts, targets)
        return examples.select_rows(find_nonzero(targets.lengths > 0))

    def build_histories(self, max_length: int | None = None) -> Ragged:
        """Return each user's latest `max_length` clicks before the cutoff (default: all)."""
        lengths = self.known_counts.clamp(max=max_length) if max_length else self.known_counts
        ends = take(self.sequences.offsets, self.users) + self.known_counts
        return self.sequences.select_slices(ends - lengths, lengths)


class ExampleBuilder:
    """Builds examples from `sequences`, with the horizon and the event weights of `period`."""

    def __init__(self, sequences: Ragged, period: Period) -> None:
        self._sequences, self._horizon = sequences, period.horizon
        self._user, self._times = sequences.owners, sequences.features[TIME]
        self._weights = torch.ones(len(self._user))
        for event, weight in period.event_weights.items():
            self._weights.masked_fill_(sequences.features[EVENT] == event, weight)
        self._pairs = pack_pair(self._user, sequences.values)
        distinct, group = self._pairs.unique(return_inverse=True)
        first_times = torch.zeros_like(distinct)
        first_times.scatter_reduce_(0, group, self._times, "amin", include_self=False)
        self._first_times = take(first_times, group)  # of the click's user on the click's item

    def build(self, cutoff: int) -> Examples:
        """Return the examples at `cutoff`. A target has the largest weight of its clicks."""
        is_known = self._times < cutoff
        is_target = ~is_known & (self._times < cutoff + self._horizon) & (self._weights > 0)
        clicks = find_nonzero(is_target)
        pairs, group = take(self._pairs, clicks).unique(return_inverse=True)
        weights = torch.zeros(len(pairs))
        weights.scatter_reduce_(0, group, take(self._weights, clicks), "amax")
        is_repeat = torch.zeros(len(pairs), dtype=torch.bool)
        is_repeat[group] = take(self._first_times, clicks) < cutoff
        user, item = unpack_pair(pairs)
        users, lengths = user.unique_consecutive(return_counts=True)
        known_counts = take(compute_offsets(is_known), self._sequences.offsets).diff()
        targets = Ragged(item, compute_offsets(lengths), {WEIGHT: weights, IS_REPEAT: is_repeat})
        return Examples(self._sequences, users, take(known_counts, users), targets)
