"""Finds the leaves and the legal codes of any partial SID, without a scan of the catalog.

A cell is the set of leaves that share the codes at some positions. A large cell has a table, which
lists its sub-cells for each other position: one for each legal code. A state whose cell has no
table filters the cell's leaves, and so do its descendants.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semgen.core.models.backbone import UNKNOWN
from semgen.core.ragged import compute_offsets, expand_ranges, find_nonzero, take
from semgen.core.trie import Trie

NO_TABLE = 0  # the row of `list_start` and `list_length` whose lists are empty
_MAX_SLICE_LENGTH = 64  # A larger cell gets a table, unless `_compute_leaf_budget` is spent.
_MAX_OFFSET = 2**31 - 1  # `CellIndex.offsets` is int32.


@dataclass(frozen=True)
class CellIndex:
    """The cells of a trie's leaves. Cell 0 has all of them. The tensors are int32."""

    sids: Tensor  # [leaves, depth]
    codebook_sizes: tuple[int, ...]  # the largest code at each position, plus 1
    leaves: Tensor  # the ascending leaves of each cell, concatenated
    offsets: Tensor  # [cells + 1]: each cell's slice of `leaves`
    code: Tensor  # [cells], like the next two: the code that selects the cell from its parent
    first_leaf: Tensor
    table: Tensor
    list_start: Tensor  # [tables, depth], like `list_length`: a range of cells, by ascending code
    list_length: Tensor
    max_slice_length: int  # of the cells without a table

    @classmethod
    def build(cls, trie: Trie) -> CellIndex:
        """Index the leaves of `trie`, on its device."""
        device = trie.leaf.device
        all_leaves = torch.arange(trie.levels[-1].children, device=device)
        sids = trie.get_prefixes(trie.depth, all_leaves).int()
        builder = _IndexBuilder(sids.cpu())
        lengths, table = torch.cat(builder.lengths), torch.cat(builder.tables)
        return cls(
            sids,
            tuple((sids.amax(0) + 1).tolist()),
            leaves=builder.leaves.to(device),
            offsets=compute_offsets(lengths).int().to(device),
            code=torch.cat(builder.codes).to(device),
            first_leaf=torch.cat(builder.first_leaves).to(device),
            table=table.to(device),
            list_start=torch.cat(builder.list_starts).to(device),
            list_length=torch.cat(builder.list_lengths).to(device),
            max_slice_length=int((lengths * (table == NO_TABLE)).max()),
        )

    @property
    def depth(self) -> int:
        return len(self.codebook_sizes)

    @property
    def codebook_size(self) -> int:
        return max(self.codebook_sizes)

    def build_partial_sids(self, leaf: Tensor, is_fixed: Tensor) -> Tensor:
        """Return the codes of each `leaf` where `is_fixed` [..., depth], else `UNKNOWN`."""
        return select_rows(self.sids, leaf).masked_fill_(~is_fixed, UNKNOWN)

    def get_slices(self, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (start, length) in `leaves` of each `cell`."""
        start = select_rows(self.offsets, cell)
        return start, select_rows(self.offsets[1:], cell) - start


def select_rows(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[index]`, as `take` does, for an `index` of any shape."""
    return take(values, index.flatten()).view(*index.shape, *values.shape[1:])


def is_compatible(partial_sids: Tensor, sids: Tensor) -> Tensor:
    """Return whether `sids` match `partial_sids` [..., depth], where `UNKNOWN` matches any code."""
    return ((partial_sids == sids) | (partial_sids == UNKNOWN)).all(-1)


def _compute_leaf_budget(leaf_count: int, depth: int) -> int:
    """Return the most entries of `CellIndex.leaves` that tables may add.

    depth² for each leaf cover every state with one fixed position. Twice that covers every state
    up to depth 4, and at any depth those with a collision counter and one more position.
    """
    minimum = depth**2 * leaf_count
    return min(max(minimum, min(2 * minimum, 1 << 27)), _MAX_OFFSET - leaf_count)


class _IndexBuilder:
    """Splits the large cells of `sids`, by ascending number of fixed positions, on the CPU."""

    def __init__(self, sids: Tensor) -> None:
        leaf_count, depth = sids.shape
        self._columns, self._budget = sids.T.contiguous(), _compute_leaf_budget(leaf_count, depth)
        self._cell_count, self._table_count = 1, NO_TABLE + 1
        zero = sids.new_zeros(1)
        self.leaves = torch.arange(leaf_count, dtype=torch.int32)
        # These lists have a tensor for each number of fixed positions.
        self.codes, self.first_leaves, self.lengths = [zero], [zero], [zero + leaf_count]
        self.tables: list[Tensor] = []
        self.list_starts, self.list_lengths = [zero.repeat(1, depth)], [zero.repeat(1, depth)]
        fixed = zero  # for each cell of the last tensors, a bit for each fixed position
        while len(cells := self._assign_tables(fixed)):
            fixed = self._split_cells(cells, take(fixed, cells))

    def _assign_tables(self, fixed: Tensor) -> Tensor:
        """Give tables to the newest cells, longest first. Return one cell for each new table."""
        lengths, masked_count = self.lengths[-1].long(), len(self._columns) - len(self.tables)
        large = find_nonzero(lengths > _MAX_SLICE_LENGTH)
        # Several orders of fixing the same positions lead to equal cells, which share a table.
        keys = (fixed[large].long() << 32 | self.first_leaves[-1][large]).numpy()
        _, first, group = map(
            torch.from_numpy, np.unique(keys, return_index=True, return_inverse=True)
        )
        length, order = lengths[large[first]].sort(descending=True, stable=True)
        order = order[length.cumsum(0) * masked_count <= self._budget]
        self._budget -= int(length[: len(order)].sum()) * masked_count
        group_table = torch.full_like(first, NO_TABLE)
        group_table[order] = self._table_count + torch.arange(len(order))
        self._table_count += len(order)
        table = torch.full_like(fixed, NO_TABLE)
        self.tables.append(table.index_put_((large,), group_table[group].int()))
        return large[first[order]]

    def _split_cells(self, cells: Tensor, fixed: Tensor) -> Tensor:
        """Build the tables of the newest `cells`, and return `fixed` for their sub-cells."""
        depth, leaf_count = self._columns.shape
        offsets = compute_offsets(self.lengths[-1])
        start = take(offsets, cells) + (len(self.leaves) - offsets[-1])
        list_start, list_length = torch.zeros(2, len(cells), depth, dtype=torch.int32)
        leaves, parts = [self.leaves], []
        for position, column in enumerate(self._columns):
            length = take(self.lengths[-1], cells) * (fixed >> position & 1 == 0)
            row, index = expand_ranges(start, length)
            leaf, codebook_size = take(self.leaves, index), int(column.max()) + 1
            leaf_bits = leaf_count.bit_length()
            keys = row.mul_(codebook_size).add_(take(column, leaf)).bitwise_left_shift_(leaf_bits)
            keys.bitwise_or_(leaf).numpy().sort()
            leaves.append((keys & (1 << leaf_bits) - 1).int())
            pairs, lengths = keys.bitwise_right_shift_(leaf_bits).unique_consecutive(
                return_counts=True
            )
            row, first_leaf = pairs // codebook_size, take(leaves[-1], lengths.cumsum(0) - lengths)
            sub_fixed = take(fixed, row) | 1 << position
            parts.append(((pairs % codebook_size).int(), first_leaf, lengths.int(), sub_fixed))
            list_length[:, position] = counts = torch.bincount(row, minlength=len(cells))
            list_start[:, position] = self._cell_count + counts.cumsum(0) - counts
            self._cell_count += len(pairs)
        self.leaves = torch.cat(leaves)
        code, first_leaf, lengths, sub_fixed = map(torch.cat, zip(*parts, strict=True))
        self.codes.append(code)
        self.first_leaves.append(first_leaf)
        self.lengths.append(lengths)
        self.list_starts.append(list_start)
        self.list_lengths.append(list_length)
        return sub_fixed
