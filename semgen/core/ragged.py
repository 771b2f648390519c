"""Rows of unequal length, stored as flat tensors.

On a CPU, some functions call NumPy, whose vectorized loops are several times faster than torch's.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor


def take(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[index]` for a 1-D `index`, several times faster than general indexing."""
    return values.index_select(0, index)


def find_nonzero(mask: Tensor) -> Tensor:
    """Return the flat indices at which `mask` is true."""
    if mask.is_cpu:
        return torch.from_numpy(np.flatnonzero(mask.numpy()))
    return mask.flatten().nonzero().squeeze(1)


def sort_indices(keys: Tensor, stable: bool = False) -> Tensor:
    """Return the indices that sort each row of `keys`, keeping equal keys in order if `stable`."""
    if not keys.is_cpu:
        return keys.argsort(stable=stable)
    values, index_bits = keys.numpy(), keys.shape[-1].bit_length()
    if keys.dtype != torch.long or np.bitwise_or.reduce(values, None) >> (63 - index_bits):
        return torch.from_numpy(values.argsort(stable=stable))
    # Sorting values is three times as fast as sorting indices, so the keys carry their indices.
    packed = values << index_bits
    packed |= np.arange(keys.shape[-1])
    packed.sort()
    packed &= (1 << index_bits) - 1
    return torch.from_numpy(packed)


def find_distinct(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct `keys` [N], ascending, and the index among them of each key."""
    if not keys.is_cpu:
        return keys.unique(return_inverse=True)
    order = sort_indices(keys).numpy()
    sorted_keys, is_first = keys.numpy().take(order), np.ones(len(keys), bool)
    np.not_equal(sorted_keys[1:], sorted_keys[:-1], out=is_first[1:])
    index = np.empty_like(order)
    index[order] = is_first.cumsum() - 1
    return torch.from_numpy(sorted_keys.compress(is_first)), torch.from_numpy(index)


def compute_offsets(lengths: Tensor) -> Tensor:
    """Return the start of each row of `lengths`, followed by the total: [rows + 1]."""
    return torch.cat([lengths.new_zeros(1, dtype=torch.long), lengths.cumsum(0)])


def expand_ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges `starts[i] : starts[i] + lengths[i]`; return (i, element) for each."""
    lengths = lengths.long()
    range_index = torch.repeat_interleave(lengths)
    shift = starts - (lengths.cumsum(0) - lengths)
    return range_index, torch.arange(len(range_index), device=range_index.device) + take(
        shift, range_index
    )


def find_common_keys(sorted_keys: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return (indices in `sorted_keys`, indices in `queries`) of the keys that are in both."""
    if not len(sorted_keys):
        return queries[:0], queries[:0]
    key_index = torch.searchsorted(sorted_keys, queries).clamp_(max=len(sorted_keys) - 1)
    query_index = find_nonzero(take(sorted_keys, key_index) == queries)
    return take(key_index, query_index), query_index


def pad(values: Tensor, lengths: Tensor, fill: float) -> Tensor:
    """Reshape `values` [N, ...] into rows of `lengths`, padded with `fill`: [rows, max, ...]."""
    row_count, max_length = len(lengths), int(lengths.max())
    shape = (row_count, max_length, *values.shape[1:])
    if len(values) == row_count * max_length:
        return values.view(shape)
    _, index = expand_ranges(torch.arange(row_count, device=values.device) * max_length, lengths)
    padded = values.new_full((row_count * max_length, *values.shape[1:]), fill)
    return padded.index_copy_(0, index, values).view(shape)


def compute_group_log_softmax(values: Tensor, group: Tensor, group_count: int) -> Tensor:
    """Return the log-softmax of `values` [N] within each `group` [N], an index < `group_count`."""
    group_max = values.new_full((group_count,), -torch.inf).scatter_reduce_(
        0, group, values.detach(), "amax"
    )
    shifted = values - take(group_max, group)
    total = values.new_zeros(group_count).scatter_add_(0, group, shifted.exp())
    return shifted - take(total.log(), group)


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length. Row i is `values[offsets[i] : offsets[i + 1]]`."""

    values: Tensor  # [N]
    offsets: Tensor  # [rows + 1]
    features: Mapping[str, Tensor] = field(default_factory=dict)  # each [N], aligned with `values`

    @classmethod
    def from_lengths(cls, values: Tensor, lengths: Tensor) -> Ragged:
        """Split flat `values` into rows of `lengths`."""
        return cls(values, compute_offsets(lengths))

    @classmethod
    def from_lists(cls, rows: list[list[int]]) -> Ragged:
        """Build an int64 instance from `rows`."""
        values = torch.tensor([value for row in rows for value in row], dtype=torch.long)
        return cls.from_lengths(values, torch.tensor([len(row) for row in rows], dtype=torch.long))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @property
    def owners(self) -> Tensor:
        """The row index of each value."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.values))

    def select_slices(self, starts: Tensor, lengths: Tensor) -> Ragged:
        """Return one row for each slice of `lengths[i]` values that begins at `starts[i]`."""
        index = expand_ranges(starts, lengths)[1]
        features = {name: take(values, index) for name, values in self.features.items()}
        return Ragged(take(self.values, index), compute_offsets(lengths), features)

    def select_rows(self, index: Tensor) -> Ragged:
        """Return the rows at `index`, in that order."""
        starts = take(self.offsets, index)
        return self.select_slices(starts, take(self.offsets, index + 1) - starts)

    def filter_values(self, is_kept: Tensor) -> Ragged:
        """Return every row, with only the values where `is_kept` [N]."""
        index = find_nonzero(is_kept)
        features = {name: take(values, index) for name, values in self.features.items()}
        offsets = take(compute_offsets(is_kept), self.offsets)
        return Ragged(take(self.values, index), offsets, features)

    def keep_last(self, count: int, index: Tensor | None = None) -> Ragged:
        """Return the last `count` values of each row, or of the rows at `index`."""
        start, end = self.offsets[:-1], self.offsets[1:]
        if index is not None:
            start, end = take(start, index), take(end, index)
        lengths = (end - start).clamp_(max=count)
        return self.select_slices(end - lengths, lengths)

    def to(self, device: torch.device) -> Ragged:
        """Return the rows and their features on `device`."""
        features = {name: values.to(device) for name, values in self.features.items()}
        return Ragged(self.values.to(device), self.offsets.to(device), features)

    def to_lists(self) -> list[list[float]]:
        """Return the values of each row as a list."""
        return [row.tolist() for row in self.values.split(self.lengths.tolist())]
