"""Splits users' click sequences into training windows and held-out clicks."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.ragged import Ragged, expand_ranges, find_nonzero, take

MAX_DEFAULT_VALIDATION_USERS = 4000


@dataclass(frozen=True)
class Dataset:
    windows: Ragged  # Each click is the target for the clicks before it in its window.
    validation_histories: Ragged
    validation_targets: Tensor  # [validation users]: the held-out items
    validation_rows: Tensor  # [validation users]: row indices into the split sequences

    @classmethod
    def split(
        cls,
        sequences: Ragged,
        window_length: int,
        validation_user_count: int | None,
        preferred_users: Tensor | None = None,
    ) -> Dataset:
        """Split `sequences`, which are in random order, into windows of `window_length` or fewer.

        The last click is held out for the first `validation_user_count` users with two or more
        clicks. The mask `preferred_users` restricts that choice, unless it would leave no user.
        """
        lengths, starts = sequences.lengths, sequences.offsets[:-1]
        if validation_user_count is None:
            validation_user_count = min(len(sequences) // 5, MAX_DEFAULT_VALIDATION_USERS)
        is_eligible = lengths > 1
        if preferred_users is not None and (is_eligible & preferred_users).any():
            is_eligible &= preferred_users
        validation_rows = find_nonzero(is_eligible)[:validation_user_count]
        lengths[validation_rows] -= 1
        ends = starts + lengths

        window_counts = -(-lengths // window_length)
        user, index_from_end = expand_ranges(torch.zeros_like(lengths), window_counts)
        window_end = take(ends, user) - index_from_end * window_length
        window_start = torch.maximum(window_end - window_length, take(starts, user))
        return cls(
            windows=sequences.select_slices(window_start, window_end - window_start),
            validation_histories=sequences.select_slices(
                starts[validation_rows], lengths[validation_rows]
            ),
            validation_targets=sequences.values[ends[validation_rows]],
            validation_rows=validation_rows,
        )
