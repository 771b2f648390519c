"""The legal codes of partial SIDs that no search has reached, as training samples them."""

from __future__ import annotations

import torch
from torch import Tensor

from semgen.core.ragged import expand_ranges, find_nonzero, take
from semgen.core.regen.cell_index import NO_TABLE, CellIndex, is_compatible

_MAX_LEAVES_PER_CHUNK = 1 << 21


class ValidCodes:
    """Looks up partial SIDs in `index`."""

    def __init__(self, index: CellIndex) -> None:
        self._index = index
        # The lists are consecutive ranges of cells, so (list start, code) ascends with the cell.
        starts = torch.zeros_like(index.code, dtype=torch.long)
        is_list = index.list_length > 0
        starts[index.list_start[is_list]] = index.list_start[is_list].long()
        self._keys = starts.cummax(0).values * index.codebook_size + index.code

    def build_mask(self, leaf: Tensor, is_fixed: Tensor, position: Tensor, size: int) -> Tensor:
        """Return whether each code below `size` is legal at the masked `position` [R]: [R, `size`].

        Row r is the partial SID with the codes of `leaf[r]` where `is_fixed[r]`.
        """
        index, partial_sids = self._index, self._index.build_partial_sids(leaf, is_fixed)
        cell = self._locate_cells(partial_sids)
        table, mask = take(index.table, cell), is_fixed.new_zeros(len(leaf) * size)
        row, child = expand_ranges(
            index.list_start[table, position], index.list_length[table, position]
        )
        mask.index_fill_(0, row * size + take(index.code, child), True)
        start, length = index.get_slices(cell)
        length *= table == NO_TABLE
        chunk = length.cumsum(0) // _MAX_LEAVES_PER_CHUNK
        for chunk_index in chunk.unique_consecutive():
            row, offset = expand_ranges(start, length * (chunk == chunk_index))
            sids = take(index.sids, take(index.leaves, offset))
            match = find_nonzero(is_compatible(take(partial_sids, row), sids))
            row = take(row, match)
            mask.index_fill_(0, row * size + sids[match, take(position, row)], True)
        return mask.view(len(leaf), size)

    def _locate_cells(self, partial_sids: Tensor) -> Tensor:
        """Descend through the tables along each of `partial_sids`, and return the last cell."""
        index, cell = self._index, partial_sids.new_zeros(len(partial_sids), dtype=torch.long)
        for position, code in enumerate(partial_sids.T):
            table = take(index.table, cell)
            keys = take(index.list_start[:, position], table).long() * index.codebook_size + code
            child = torch.searchsorted(self._keys, keys)
            cell = child.where((table != NO_TABLE) & (code >= 0), cell)
        return cell
