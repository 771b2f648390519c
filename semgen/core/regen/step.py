"""The operators of a round: each state's confidences, and the step that fixes one position.

This version defines them. Ineligible children are masked after the softmax, so that a filter never
changes a score. Under a next-days backbone the model's logits are preferences, and
z(v) = log M(state + v), where

    M(state) = gate · P_trie(state) + the pointer's mass on the items that match the state

P_trie(state) is the product of the softmaxes that fixed its positions, in the order fixed. No shape
here depends on a tensor's values, and the host never waits for the device.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from semgen.core.ragged import take
from semgen.core.regen.cell_index import CellIndex, select_rows
from semgen.core.regen.legal_codes import (
    Children,
    Extents,
    LegalCodes,
    list_slice_children,
    list_table_children,
    list_table_codes,
)
from semgen.core.regen.states import NO_POSITION, States
from semgen.core.regen.terms import PoolTerms
from semgen.core.search.beam import compute_sort_keys, pack_pair
from semgen.core.search.eligibility import WeightedItems
from semgen.core.search.protocol import Query

_NO_SLOT = -1


@dataclass(frozen=True)
class TrackedItems:
    """`WeightedItems`, each with the slot of the one state that it matches."""

    user: Tensor  # [entries], like `weight` and `slot`
    weight: Tensor
    sids: Tensor  # int64 [entries, depth]
    slot: Tensor  # `_NO_SLOT` once that state has been pruned

    @classmethod
    def from_items(cls, index: CellIndex, items: WeightedItems) -> TrackedItems:
        """Assign all `items` to slot 0."""
        sids = take(index.sids, items.nodes[-1]).long()
        return cls(items.user, items.weight, sids, torch.zeros_like(items.user))

    def sum_by_code(self, position: Tensor, size: int) -> Tensor:
        """Sum the weights by slot and code at `position` [users, slots, n]: [..., n, `size`]."""
        _, slot_count, position_count = position.shape
        slot = self.slot.clamp(0, slot_count - 1)
        row = self.user * slot_count + slot
        code = self.sids.gather(1, take(position.flatten(0, 1), row))
        query = row[:, None] * position_count + torch.arange(position_count, device=row.device)
        weight = (self.weight * (slot == self.slot))[:, None].expand_as(code)
        sums = weight.new_zeros(position.numel() * size)
        sums.index_add_(0, (query * size + code).flatten(), weight.flatten())
        return sums.view(*position.shape, size)

    def move(self, position: Tensor, child_keys: Tensor, child_slot: Tensor) -> TrackedItems:
        """Follow a step that fixed `position` [users, slots] and kept the sorted `child_keys`."""
        slot_count = position.shape[1]
        row = self.user * slot_count + self.slot.clamp(min=0)
        keys = _pack_child_keys(row, self.sids, take(position.flatten(), row))
        found = torch.searchsorted(child_keys, keys).clamp_(max=len(child_keys) - 1)
        is_kept = (take(child_keys, found) == keys) & (self.slot != _NO_SLOT)
        return replace(self, slot=take(child_slot, found).where(is_kept, _NO_SLOT))


def _pack_child_keys(parent_row: Tensor, sids: Tensor, position: Tensor) -> Tensor:
    """Identify a child by its parent and its code at `position`, which may be `NO_POSITION`."""
    code = sids.gather(-1, position.clamp(min=0)[..., None])[..., 0]
    return pack_pair(parent_row, code * (position != NO_POSITION))


@dataclass(frozen=True)
class TrackedStates:
    """`states`, whose unfinished ones come first in each row, and what the search carries along."""

    states: States
    origin: Tensor  # [users, width]: the slot of the state's ancestor at the start of the round
    excluded: TrackedItems
    pointer: TrackedItems | None


@dataclass(frozen=True)
class Prediction:
    """The inputs of a round's softmaxes."""

    terms: PoolTerms
    query: Query
    logits: Tensor  # float32 [users, origins, depth, codebook]
    control: Tensor | None  # [users, depth, codebook]


@dataclass(frozen=True)
class Candidates:
    """The children of a step's first slots. Each tensor is [users, slots, 1, columns]."""

    score: Tensor  # −inf if the child is missing or ineligible
    trie_term: Tensor
    children: Children


def compute_confidence(prediction: Prediction, beam: TrackedStates, extents: Extents) -> Tensor:
    """Return [users, slots, depth]: the highest probability of a legal code; −1 if it is fixed."""
    terms, states = prediction.terms, beam.states.keep_first(extents.slot_count)
    position = torch.arange(terms.index.depth, device=states.leaf.device)
    position = position.expand(states.is_fixed.shape)
    control = prediction.control
    if control is not None:
        control = control[:, None].expand(-1, extents.slot_count, -1, -1)
    mass = beam.pointer.sum_by_code(position, terms.index.codebook_size) if beam.pointer else None
    code_lists = []
    if extents.list_length:
        code_lists.append(list_table_codes(terms, states, position, extents)[0])
    if extents.slice_length:
        code_lists.append(list_slice_children(terms, states, position, extents)[0])
    confidence = states.score.new_full(position.shape, -1)
    for codes in code_lists:
        z, _ = _adjust_logits(prediction.query, states, codes, prediction.logits, control, mass)
        # A state's softmax is NaN in the list that has none of its codes, and `fmax` skips NaN.
        confidence = confidence.fmax(z.softmax(3).amax(3))
    return confidence.masked_fill_(states.is_fixed, -1)


def select_positions(confidence: Tensor, threshold: float) -> Tensor:
    """Return the positions to fix [..., depth], padded with `NO_POSITION`.

    They are sorted by descending `confidence`, then coarsest first. The first is selected unless
    its confidence is negative, and the others if theirs is at least `threshold`.
    """
    confidence, position = confidence.sort(dim=-1, descending=True, stable=True)
    is_first = torch.arange(position.shape[-1], device=position.device) == 0
    return position.masked_fill_(confidence < ~is_first * threshold, NO_POSITION)


def score_children(
    prediction: Prediction, beam: TrackedStates, position: Tensor, extents: Extents
) -> Candidates:
    """Score the children of the states of `beam` that have a `position` [users, width] to fix."""
    terms, query, count = prediction.terms, prediction.query, extents.slot_count
    states, size = beam.states.keep_first(count), terms.index.codebook_size
    is_expanded = (position[:, :count] != NO_POSITION)[..., None, None]
    position = position[:, :count, None].clamp(min=0)
    user = torch.arange(len(position), device=position.device)[:, None, None]
    _, origin_count, depth, _ = prediction.logits.shape
    row = (user * origin_count + beam.origin[:, :count, None]) * depth + position
    logits, control = select_rows(prediction.logits.flatten(0, 2), row), prediction.control
    if control is not None:
        control = select_rows(control.flatten(0, 1), user * depth + position)
    mass = beam.pointer.sum_by_code(position, size) if beam.pointer else None
    excluded_count = beam.excluded.sum_by_code(position, size)

    def score_codes(codes: LegalCodes, children: Children) -> Candidates:
        z, trie_term = _adjust_logits(query, states, codes, logits, control, mass)
        is_eligible = children.item_count > excluded_count.gather(3, codes.code)
        is_eligible &= codes.is_legal & is_expanded
        score = z.log_softmax(3).add_(states.score[..., None, None])
        return Candidates(score.where(is_eligible, -torch.inf), trie_term, children)

    parts, arguments = [], (terms, states, position, extents, query.user_filter)
    if extents.list_length:
        parts.append(score_codes(*list_table_children(*arguments)))
    if extents.slice_length:
        parts.append(score_codes(*list_slice_children(*arguments)))
    return parts[0] if len(parts) == 1 else _concatenate_candidates(*parts)


def _concatenate_candidates(left: Candidates, right: Candidates) -> Candidates:
    children = Children(
        torch.cat([left.children.first_leaf, right.children.first_leaf], 3),
        torch.cat([left.children.cell, right.children.cell], 3),
        torch.cat([left.children.is_single_leaf, right.children.is_single_leaf], 3),
        torch.cat([left.children.item_count, right.children.item_count], 3),
    )
    score = torch.cat([left.score, right.score], 3)
    return Candidates(score, torch.cat([left.trie_term, right.trie_term], 3), children)


def _adjust_logits(
    query: Query,
    states: States,
    codes: LegalCodes,
    logits: Tensor,
    control: Tensor | None,
    mass: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Return z~ of `codes`, −inf where they are not legal, and the trie terms of their children.

    `logits`, `control` and the pointer's `mass` are [users, slots, positions, codebook].
    """
    z, trie_term = logits.gather(3, codes.code), states.trie_term[..., None, None]
    if codes.log_share is not None and mass is not None:
        z = z.add_(codes.log_share).where(codes.is_legal, -torch.inf)
        trie_term = z.log_softmax(3).add_(trie_term)
        z = torch.logaddexp(trie_term, mass.gather(3, codes.code).log_())
    if control is not None:
        z += control.gather(3, codes.code)
    z.addcmul_(query.alpha[:, None, None, None], codes.log_ratio, value=-1)
    if codes.boost is not None:
        z += codes.boost
    return z.where(codes.is_legal, -torch.inf), trie_term.expand_as(z)


def select_children(
    index: CellIndex, beam: TrackedStates, position: Tensor, candidates: Candidates, width: int
) -> TrackedStates:
    """Keep each user's `width` best of `candidates`, and of the states with no `position` to fix.

    Exact ties go to the lower first leaf.
    """
    states, children, device = beam.states, candidates.children, position.device
    _, slot_count, _, column_count = candidates.score.shape
    child_count = slot_count * column_count
    unchanged_score = states.score.where(position == NO_POSITION, -torch.inf)
    score = torch.cat([candidates.score.flatten(1), unchanged_score], 1)
    leaf = torch.cat([children.first_leaf.flatten(1), states.leaf.int()], 1)
    keys = compute_sort_keys(score, leaf)
    best = keys.topk(min(width, keys.shape[1]), largest=False, sorted=False).indices

    is_child, child = best < child_count, best.clamp(max=child_count - 1)
    parent = (best // column_count).where(is_child, best - child_count)
    user = torch.arange(len(best), device=device)[:, None]
    column = user, child // column_count, 0, child % column_count
    parents, score = states.gather(parent), score.gather(1, best)
    is_filled, fixed_position = score > -torch.inf, position.gather(1, parent)
    is_fixed = fixed_position[..., None] == torch.arange(index.depth, device=device)
    is_finished = ~is_filled | (is_child & children.is_single_leaf[column])
    kept = States(
        leaf.gather(1, best).long(),
        score.where(is_filled, -torch.inf),
        parents.is_fixed | is_fixed | is_finished[..., None],
        children.cell[column].long().where(is_child, parents.cell),
        candidates.trie_term[column].where(is_child, parents.trie_term),
    )

    order = (~kept.is_unfinished).byte().argsort(dim=1, stable=True)
    kept, parent = kept.gather(order), parent.gather(1, order)
    row, sids = user * position.shape[1] + parent, select_rows(index.sids, kept.leaf).long()
    child_keys = _pack_child_keys(row, sids, position.gather(1, parent))
    child_keys, slot = child_keys.where(kept.score > -torch.inf, -1).flatten().sort()
    moves = position, child_keys, slot % order.shape[1]
    pointer = beam.pointer.move(*moves) if beam.pointer else None
    return TrackedStates(kept, beam.origin.gather(1, parent), beam.excluded.move(*moves), pointer)
