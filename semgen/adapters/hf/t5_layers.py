"""Replacements for two layers of T5's decoder, which compute the same output in fewer FLOPs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from semgen.adapters.hf.attention import DecodeStep
from semgen.core.models.linear import build_frozen_linear, round_row_count
from semgen.core.ragged import take


class FoldedCrossAttention(nn.Module):
    """Applies the query and output projections to the history, once, instead of to every beam.

    Each head then works at the model's full width, so this is faster only for a narrow model.
    """

    def __init__(self, layer: Any) -> None:
        super().__init__()
        weights = (layer.q.weight, layer.k.weight, layer.v.weight, layer.o.weight.T)
        query, key, value, output = (
            weight.float().unflatten(0, (layer.n_heads, -1)) for weight in weights
        )
        self.keys = build_frozen_linear((query.mT @ key).flatten(0, 1).to(layer.q.weight))
        self.values = build_frozen_linear((output.mT @ value).flatten(0, 1).to(layer.q.weight))

    @staticmethod
    def is_faster_for(config: Any) -> bool:
        """Return whether the T5 of `config` is narrow enough to gain from folding."""
        return config.d_model <= 2 * config.d_kv

    def forward(
        self, hidden: Tensor, *, key_value_states: Tensor, shared: DecodeStep, **_: Any
    ) -> tuple[Tensor, None, None]:
        """Attend from the beams' `hidden` states to their users' histories."""
        cache, padding = shared.prefill.cache, shared.prefill.padding[:, 0].mT  # [users, T, 1]
        shape = len(padding), -1, hidden.shape[2]  # [users, T × heads, width]
        if self not in cache:
            cache[self] = (
                self.keys(key_value_states).view(shape),
                self.values(key_value_states).view(shape),
            )
        keys, values = cache[self]
        scores = keys @ shared.group_by_user(hidden[:, 0]).mT
        weights = scores.view(*padding.shape[:2], -1).add_(padding).softmax(1).view_as(scores)
        return shared.flatten_to_rows(weights.mT @ values)[:, None], None, None


class FirstSelfAttention(nn.Module):
    """Runs the first self-attention `layer` once for each distinct prefix of length 1.

    The layer precedes all cross-attention, so its output doesn't depend on the user.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, hidden: Tensor, *, shared: DecodeStep, **kwargs: Any) -> tuple[Any, ...]:
        """Apply the first self-attention layer to the beams' `hidden` states."""
        if len(shared.ancestors) != 1:
            return self.layer(hidden, shared=shared, **kwargs)
        codes, inverse = shared.code.unique(return_inverse=True)
        rows = codes.new_zeros(round_row_count(len(codes)))
        rows.scatter_(0, inverse, torch.arange(len(inverse), device=rows.device))
        distinct = shared.select_rows(rows)
        output, *other_outputs = self.layer(take(hidden, rows), shared=distinct, **kwargs)
        for module, (key, value) in distinct.cache.items():
            shared.cache[module] = take(key, inverse), take(value, inverse)
        return take(output, inverse), *other_outputs
