"""Lists the legal codes of states, and aggregates a pool's terms over the leaves of each code.

A query is a state and one of its masked positions. No shape here depends on a tensor's values:
`Extents` bounds them all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from semgen.core.regen.cell_index import NO_TABLE, CellIndex, is_compatible, select_rows
from semgen.core.regen.states import States
from semgen.core.regen.terms import (
    BOOST,
    ELIGIBLE_COUNT,
    ITEM_COUNT,
    LOG_RATIO,
    SHARE,
    SUM_COUNT,
    PoolTerms,
)
from semgen.core.search.eligibility import UserFilter

_MAX_LEAVES_PER_CHUNK = 1 << 22  # for all users together; it bounds memory where slices are long


@dataclass(frozen=True)
class Extents:
    """Upper bounds for the unfinished states of a batch. Each is 0 if it applies to none."""

    slot_count: int  # They are in each user's first `slot_count` slots.
    list_length: int  # the legal codes of a query whose state has a table
    slice_length: int  # the leaves in the cell of a state without one
    table_leaf_count: int  # the leaves of all of one user's states with a table

    @classmethod
    def measure(cls, index: CellIndex, states: States) -> Extents:
        """Read the bounds of `states`, with one synchronization."""
        is_unfinished, table = states.is_unfinished, select_rows(index.table, states.cell)
        length, has_table = index.get_slices(states.cell)[1] * is_unfinished, table != NO_TABLE
        bounds = (
            is_unfinished.sum(1),
            select_rows(index.list_length, table * is_unfinished),
            length * ~has_table,
            (length * has_table).sum(1),
        )
        return cls(*torch.stack([bound.max().long() for bound in bounds]).tolist())

    def cover_descendants(self, index: CellIndex, slot_count: int) -> Extents:
        """Return bounds that hold for all descendants, in a beam of `slot_count` slots."""
        slice_length = index.max_slice_length if self.list_length else self.slice_length
        return replace(self, slot_count=slot_count, slice_length=slice_length)


@dataclass(frozen=True)
class LegalCodes:
    """Each field is [users, slots, positions, columns]. A legal code has one column."""

    is_legal: Tensor
    code: Tensor  # int64; any valid index in a column that is not legal
    log_ratio: Tensor
    boost: Tensor | None
    log_share: Tensor | None


@dataclass(frozen=True)
class Children:
    """The states that one position's `LegalCodes` lead to: [users, slots, 1, columns]."""

    first_leaf: Tensor
    cell: Tensor
    is_single_leaf: Tensor
    item_count: Tensor  # of the items that the user may be shown, including excluded ones


def list_table_codes(
    terms: PoolTerms, states: States, position: Tensor, extents: Extents
) -> tuple[LegalCodes, Tensor]:
    """Return the codes and cells at `position` [users, slots, n] of the `states` with a table."""
    index = terms.index
    table = select_rows(index.table, states.cell)
    start, length = (
        select_rows(values, table).gather(2, position)[..., None]
        for values in (index.list_start, index.list_length)
    )
    column = torch.arange(extents.list_length, dtype=torch.int32, device=table.device)
    cell = (start + column).clamp_(max=len(index.code) - 1)
    codes = LegalCodes(
        column < length,
        select_rows(index.code, cell).long(),
        select_rows(terms.log_ratio, cell),
        None if terms.boost is None else select_rows(terms.boost, cell),
        None if terms.log_share is None else select_rows(terms.log_share, cell),
    )
    return codes, cell


def list_table_children(
    terms: PoolTerms, states: States, position: Tensor, extents: Extents, user_filter: UserFilter
) -> tuple[LegalCodes, Children]:
    """As `list_table_codes` for one `position` of each state, with the children."""
    index, (codes, cell) = terms.index, list_table_codes(terms, states, position, extents)
    if user_filter.bits is None:
        item_count = select_rows(terms.eligible_count, cell)
    else:
        counts = _count_matching_items(index, states, position[..., 0], extents, user_filter)
        item_count = counts[:, :, None].gather(3, codes.code)
    first_leaf, is_single_leaf = select_rows(index.first_leaf, cell), index.get_slices(cell)[1] == 1
    return codes, Children(first_leaf, cell, is_single_leaf, item_count)


def _count_matching_items(
    index: CellIndex, states: States, position: Tensor, extents: Extents, user_filter: UserFilter
) -> Tensor:
    """Count each user's items in the `states` with a table, by their code at `position`.

    Returns [users, slots, codebook]. It reads every leaf of those states.
    """
    (user_count, slot_count), device = position.shape, position.device
    start, length = index.get_slices(states.cell)
    length = length * (states.is_unfinished & (select_rows(index.table, states.cell) != NO_TABLE))
    end = length.cumsum(1)
    shift, user = start - (end - length), torch.arange(user_count, device=device)[:, None]
    counts = torch.zeros(user_count, slot_count * index.codebook_size, device=device)
    step = max(_MAX_LEAVES_PER_CHUNK // user_count, 1)
    for first in range(0, extents.table_leaf_count, step):
        column = torch.arange(first, min(first + step, extents.table_leaf_count), device=device)
        slot = torch.searchsorted(end, column.repeat(user_count, 1), right=True)
        is_leaf, slot = slot < slot_count, slot.clamp(max=slot_count - 1)
        leaf = select_rows(index.leaves, (shift.gather(1, slot) + column) * is_leaf)
        code = index.sids[leaf, position.gather(1, slot)]
        item_count = user_filter.count_node_items(-1, user, leaf) * is_leaf
        counts.scatter_add_(1, slot * index.codebook_size + code, item_count.float())
    return counts.view(user_count, slot_count, -1)


def list_slice_children(
    terms: PoolTerms,
    states: States,
    position: Tensor,
    extents: Extents,
    user_filter: UserFilter | None = None,
) -> tuple[LegalCodes, Children]:
    """As `list_table_children` for the `states` without a table, at any number of positions.

    Without `user_filter`, the children's `item_count` covers only the pool's filter.
    """
    index, device, size = terms.index, position.device, terms.index.codebook_size
    start, length = index.get_slices(states.cell)
    length = length * (select_rows(index.table, states.cell) == NO_TABLE)
    partial_sids = index.build_partial_sids(states.leaf, states.is_fixed)[:, :, None]
    # A column is a code. In a slice shorter than the codebook, it is a leaf that has the code.
    is_short, shape = (
        extents.slice_length < size,
        (*position.shape, min(extents.slice_length, size)),
    )
    column_code = torch.arange(shape[3], device=device).expand(shape)
    sums = torch.zeros(*shape, SUM_COUNT, device=device)
    first_leaf = torch.full(shape, len(index.sids), dtype=torch.int32, device=device)
    step = max(_MAX_LEAVES_PER_CHUNK // states.is_fixed.numel(), size)
    for first in range(0, extents.slice_length, step):
        offset = torch.arange(first, min(first + step, extents.slice_length), device=device)
        is_in_slice = offset < length[..., None]
        leaf = select_rows(index.leaves, (start[..., None] + offset) * is_in_slice)
        sids, values = select_rows(index.sids, leaf), select_rows(terms.leaf_sums, leaf)
        is_member = is_in_slice & is_compatible(partial_sids, sids)
        if user_filter is not None and user_filter.bits is not None:
            user = torch.arange(len(leaf), device=device)[:, None, None]
            values.select(3, ELIGIBLE_COUNT).copy_(user_filter.count_node_items(-1, user, leaf))
        column = sids.mT.gather(2, position[..., None].expand(-1, -1, -1, len(offset))).long()
        if is_short:
            column_code, by_code = column, first_leaf.new_empty(*position.shape, size)
            by_code.scatter_(3, column_code, offset.int().expand(shape))
            column = by_code.gather(3, column_code).long()
        values = values.mul_(is_member[..., None])[:, :, None].expand(*column.shape, -1)
        sums.scatter_add_(3, column[..., None].expand_as(values), values)
        leaf = leaf.masked_fill(~is_member, len(index.sids))[:, :, None].expand_as(column)
        first_leaf.scatter_reduce_(3, column, leaf, "amin")
    item_count, first_leaf = sums[..., ITEM_COUNT], first_leaf.clamp_(max=len(index.sids) - 1)
    codes = LegalCodes(
        item_count > 0,
        column_code,
        sums[..., LOG_RATIO] / item_count,
        None if terms.boost is None else sums[..., BOOST] / item_count,
        None if terms.log_share is None else sums[..., SHARE].log(),
    )
    is_single_leaf = item_count == terms.leaf_sums[first_leaf, ITEM_COUNT]
    cell = states.cell.int()[..., None, None].expand(shape)
    return codes, Children(first_leaf, cell, is_single_leaf, sums[..., ELIGIBLE_COUNT])
