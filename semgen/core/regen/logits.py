"""Calls a masked backbone for the states at the start of a round."""

from __future__ import annotations

from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from semgen.core.models.backbone import MaskedBackbone
from semgen.core.models.linear import apply_linear
from semgen.core.models.masked import FactorizedMaskedBackbone
from semgen.core.ragged import find_nonzero, take
from semgen.core.regen.cell_index import CellIndex, select_rows
from semgen.core.regen.states import States
from semgen.core.search.protocol import EncodedBatch

# A matrix product for a whole codebook costs about as much as dot products for this share of it.
_MIN_DENSE_SHARE = 1 / 3


@dataclass(frozen=True)
class SparseLogits:
    """The float32 logits of each masked position: a row of `values`, or else of `hidden`.

    Those of a row of `hidden` are its products with the position's output layer.
    """

    row: Tensor  # [users, slots, depth]: r for `values[r]`, and ~r for `hidden[r]`
    values: Tensor  # [rows, codebook]
    hidden: Tensor  # [rows, width of the model]


def compute_state_logits(index: CellIndex, batch: EncodedBatch, states: States) -> Tensor:
    """Return the logits [users, slots, depth, codebook] of `states`; any values for a finished one.

    A built-in backbone on a GPU scores every slot. Elsewhere, a model call costs more than finding
    the unfinished ones.
    """
    if states.leaf.is_cpu or not isinstance(batch.backbone, FactorizedMaskedBackbone):
        values, row = _compute_unfinished_logits(index, batch, states)
        return select_rows(values, row)
    return _call_backbone(index, batch, *_list_inputs(index, batch, states)).unflatten(
        0, states.leaf.shape
    )


def compute_sparse_logits(index: CellIndex, batch: EncodedBatch, states: States) -> SparseLogits:
    """Return the logits of `states` for the CPU kernel, which computes those of short lists."""
    backbone = batch.backbone
    if not isinstance(backbone, FactorizedMaskedBackbone):
        values, row = _compute_unfinished_logits(index, batch, states)
        row = row[..., None] * index.depth + torch.arange(index.depth)
        return SparseLogits(row, values.flatten(0, 1), values.new_empty(0, 0))
    user, codes = _list_inputs(index, batch, states)
    sizes = torch.tensor(index.codebook_sizes)
    list_length = take(index.list_length, take(index.table, states.cell.flatten()))
    is_masked = ~states.is_fixed.flatten(0, 1)
    is_dense = (is_masked & (list_length >= sizes * _MIN_DENSE_SHARE)).T.contiguous()
    is_sparse = is_masked.T & ~is_dense
    values, hidden, end = torch.empty(int(is_dense.sum()), index.codebook_size), [], 0
    for level, size in enumerate(index.codebook_sizes):
        dense, sparse = find_nonzero(is_dense[level]), find_nonzero(is_sparse[level])
        if len(rows := torch.cat([dense, sparse])):
            vectors = backbone.compute_hidden(
                batch.context, take(user, rows), take(codes, rows), level
            )
            hidden.append(vectors[len(dense) :].float())
        if len(dense):
            logits = apply_linear(vectors[: len(dense)], *backbone.get_output_layer(level))
            values[end : end + len(dense), :size] = logits[:, :size]
            end += len(dense)
    row = (is_dense.flatten().cumsum(0) - 1).where(
        is_dense.flatten(), -is_sparse.flatten().cumsum(0)
    )
    return SparseLogits(
        row.view_as(is_dense).T.view(states.is_fixed.shape), values, torch.cat(hidden)
    )


def stack_output_layers(index: CellIndex, batch: EncodedBatch) -> tuple[Tensor, Tensor]:
    """Return the float32 weights and biases of the codes of `index`, concatenated by position.

    They are empty unless the backbone of `batch` is a `FactorizedMaskedBackbone`.
    """
    if not isinstance(batch.backbone, FactorizedMaskedBackbone):
        return torch.empty(0, 0), torch.empty(0)
    weights, biases = [], []
    for level, size in enumerate(index.codebook_sizes):
        weight, bias = batch.backbone.get_output_layer(level)
        _require_codebook_size(len(weight), size)
        weights.append(weight[:size])
        biases.append(weight.new_zeros(size) if bias is None else bias[:size])
    return torch.cat(weights).float(), torch.cat(biases).float()


def _list_inputs(index: CellIndex, batch: EncodedBatch, states: States) -> tuple[Tensor, Tensor]:
    """Return the backbone's `user` and `codes` for every slot of `states`."""
    codes = index.build_partial_sids(states.leaf, states.is_fixed).flatten(0, 1).long()
    return batch.users[:, None].expand_as(states.leaf).flatten(), codes


def _compute_unfinished_logits(
    index: CellIndex, batch: EncodedBatch, states: States
) -> tuple[Tensor, Tensor]:
    """Return the logits of the unfinished `states`, and each slot's row of them."""
    user, codes = _list_inputs(index, batch, states)
    is_unfinished = states.is_unfinished.flatten()
    slots, row = find_nonzero(is_unfinished), is_unfinished.cumsum(0).sub_(1).clamp_(min=0)
    values = _call_backbone(index, batch, take(user, slots), take(codes, slots))
    return values, row.view(states.leaf.shape)


def _call_backbone(index: CellIndex, batch: EncodedBatch, user: Tensor, codes: Tensor) -> Tensor:
    if isinstance(backbone := batch.backbone, FactorizedMaskedBackbone):
        # `logits` is padded to the largest codebook, which would hide a smaller one.
        for level, size in enumerate(index.codebook_sizes):
            _require_codebook_size(len(backbone.get_output_layer(level)[0]), size)
    logits = cast(MaskedBackbone, backbone).logits(batch.context, user, codes)
    if logits.shape[:-1] != codes.shape:  # The CPU kernel checks no bounds.
        raise ValueError(
            f"the model returned logits of shape {list(logits.shape)}, "
            f"expected [{len(codes)}, {index.depth}, codebook size]"
        )
    _require_codebook_size(logits.shape[2], index.codebook_size)
    return logits.float()


def _require_codebook_size(actual: int, expected: int) -> None:
    if actual < expected:
        raise ValueError(
            f"the model scores {actual} codes, but an item has the code {expected - 1}"
        )
