"""The level operator: from a beam to its best eligible children. This version defines it.

    z~(v)    = z(v) - alpha * log_ratio(v) + boost(v)
    B(p + v) = B(p) + log_softmax(z~) over the legal children of p

Ineligible children are masked after the softmax, so that a filter never changes a score. Under a
next-days backbone the model's logits are preferences, and z(v) = log M(p + v), where

    M(p) = gate * P_trie(p) + the pointer's mass on the items below p

The beam then carries log(gate * P_trie(p)), the trie term, for each prefix. No shape here depends
on a tensor's values, and the host never waits for the device.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.ragged import take
from semgen.core.search.beam import Beam
from semgen.core.search.eligibility import WeightedItems
from semgen.core.search.protocol import Query
from semgen.core.trie import Level

_CHUNK_SIZE = 16


@dataclass(frozen=True)
class Edges:
    """Level `index` of a trie, with the terms [children] of each child."""

    index: int
    level: Level
    column_count: int  # a power of two, at least the most children of one parent
    codebook_size: int
    sids: Tensor  # int32 [items, depth]
    sample_item: Tensor  # [parents]: an item below the parent, whose SID has its prefix
    log_ratio: Tensor
    boost: Tensor | None
    log_share: Tensor | None  # a next-days backbone's forecast
    is_normalized: bool = True  # False: the logits are log-probabilities, which are only added


@dataclass(frozen=True)
class LogitTable:
    """The logits of a beam. Those of a slot with one child may be any finite values."""

    values: Tensor  # float32 [rows, codebook]
    row: Tensor  # [users, width]


@dataclass(frozen=True)
class LevelState:
    """A beam, with what the search carries beside it."""

    beam: Beam
    trie_term: Tensor | None  # [users, width]
    checksum: Tensor  # []: the sum of the logits that the search has read


def score_children(
    edges: Edges, state: LevelState, logits: LogitTable, query: Query
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Return the scores and trie terms [users, width, columns] of all children, and the checksum.

    Column j holds a slot's j-th child. It scores −inf if it is missing or ineligible.
    """
    beam, user_filter = state.beam, query.user_filter
    child, is_child = _list_children(edges, beam)
    z, trie_term = compute_child_logits(edges, state, logits, query)
    checksum = state.checksum + z.where(is_child, 0).sum(2).sum()
    if edges.is_normalized:
        z = z - query.alpha[:, None, None] * edges.log_ratio[child]
        z = _normalize(z if edges.boost is None else z + edges.boost[child], is_child)

    user = torch.arange(len(z), device=z.device)[:, None, None]
    item_count = user_filter.count_node_items(edges.index, user, child)
    is_eligible = is_child & (item_count > _sum_by_cell(user_filter.excluded, edges, beam))
    return (beam.score[..., None] + z).masked_fill(~is_eligible, -torch.inf), trie_term, checksum


def compute_child_logits(
    edges: Edges, state: LevelState, logits: LogitTable, query: Query
) -> tuple[Tensor, Tensor | None]:
    """Return z and the trie terms of all children, in the layout of `score_children`."""
    child, is_child = _list_children(edges, state.beam)
    z = logits.values[logits.row[..., None], edges.level.code[child]]
    if edges.log_share is None or state.trie_term is None or query.pointer is None:
        return z, None
    trie_term = state.trie_term[..., None] + _normalize(z + edges.log_share[child], is_child)
    mass = _sum_by_cell(query.pointer, edges, state.beam)
    return torch.logaddexp(trie_term, mass.log()), trie_term


def select_children(
    edges: Edges,
    parents: Beam,
    scores: Tensor,
    trie_terms: Tensor | None,
    checksum: Tensor,
    query: Query,
) -> LevelState:
    """Keep the `query.width` best cells that `score_children` gave for each user's `parents`.

    Exact ties go to the lower SID.
    """
    scores, level = scores.flatten(1), edges.level
    cell = _find_best_cells(scores, min(query.width, level.children))
    score = scores.gather(1, cell)
    node = level.first_child[parents.node.gather(1, cell // edges.column_count)]
    node = node + cell % edges.column_count
    node, order = node.where(score > -torch.inf, level.children).sort(1)
    beam = Beam(node.clamp(max=level.children - 1), score.gather(1, order))
    if trie_terms is None:
        return LevelState(beam, None, checksum)
    trie_term = trie_terms.flatten(1).gather(1, cell.gather(1, order))
    return LevelState(beam, trie_term.where(beam.is_filled, 0), checksum)


def _list_children(edges: Edges, beam: Beam) -> tuple[Tensor, Tensor]:
    """Return each cell's child, and whether it has one. If not, it repeats the slot's last."""
    first, end = (edges.level.first_child[beam.node + offset][..., None] for offset in (0, 1))
    child = first + torch.arange(edges.column_count, dtype=first.dtype, device=first.device)
    return torch.minimum(child, end - 1), child < end


def _normalize(z: Tensor, is_child: Tensor) -> Tensor:
    return z.masked_fill(~is_child, -torch.inf).log_softmax(2)


def _sum_by_cell(entries: WeightedItems, edges: Edges, beam: Beam) -> Tensor:
    """Sum the weights of the `entries` below each child of `beam`: [users, width, columns]."""
    child = entries.nodes[edges.index]
    parent = take(edges.level.parent, child)
    slot, is_found = beam.find_slots(entries.user, parent)
    cell = slot * edges.column_count + (child - take(edges.level.first_child, parent))
    sums = beam.score.new_zeros(beam.node.numel() * edges.column_count)
    return sums.index_add_(0, cell, entries.weight * is_found).view(*beam.node.shape, -1)


def _find_best_cells(scores: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` highest `scores` of each row. Ties go to the lower index.

    The best cells are all in the `count` chunks with the highest maxima, so only those are sorted.
    """
    cell_count = scores.shape[1]
    if cell_count <= count * _CHUNK_SIZE or cell_count % _CHUNK_SIZE:
        return scores.sort(dim=1, descending=True, stable=True).indices[:, :count]
    chunk = _find_best_cells(scores.unflatten(1, (-1, _CHUNK_SIZE)).amax(2), count).sort(1).values
    offset = torch.arange(_CHUNK_SIZE, device=scores.device)
    cell = (chunk[..., None] * _CHUNK_SIZE + offset).flatten(1)
    return cell.gather(1, _find_best_cells(scores.gather(1, cell), count))
