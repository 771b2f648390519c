"""The statistics of one cutoff that a next-days backbone reads."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.ragged import expand_ranges, take


@dataclass(frozen=True)
class ItemTrends:
    """See `trend_schema`. Every field is a tensor, so that a `Catalog` stores them by name."""

    cutoff: Tensor  # int64 []: microseconds since 1970
    counts: Tensor  # float32 [items, half-lives]
    covisit_offsets: Tensor  # [items + 1]: each item's range of the two tensors below
    covisited: Tensor  # int32 [pairs]: item indices
    similarities: Tensor  # float32 [pairs]

    def list_covisits(self, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (index in `items`, co-visited item, similarity) for every pair of `items`."""
        start = take(self.covisit_offsets, items)
        index, pair = expand_ranges(start, take(self.covisit_offsets, items + 1) - start)
        return index, take(self.covisited, pair).long(), take(self.similarities, pair)

    def to(self, device: torch.device) -> ItemTrends:
        """Return the statistics on `device`."""
        return ItemTrends(
            self.cutoff.to(device),
            self.counts.to(device),
            self.covisit_offsets.to(device),
            self.covisited.to(device),
            self.similarities.to(device),
        )
