"""Attention that shares one copy of a history's keys and values among all of the user's beams.

transformers calls `attend` instead of each layer's attention function, and computes the rest.
Histories are left-padded, so a column has the same distance from the target for every user.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from semgen.core.ragged import expand_ranges, take

KeyValueCache = dict[nn.Module, tuple[Tensor, Tensor]]  # by attention layer

_UNSUPPORTED_ARGUMENTS = {"softcap": "caps its attention scores", "s_aux": "has attention sinks"}


@dataclass(frozen=True)
class AttentionOptions:
    """The arguments that a layer passes to its attention function."""

    scale: float
    window: int | None
    position_bias: Tensor | None  # [1, heads, queries, keys]


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    shared: Prefill | DecodeStep,
    scaling: float | None = None,
    sliding_window: int | None = None,
    position_bias: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """Implement transformers' `AttentionInterface` by delegating to the current pass, `shared`.

    `query`, `key` and `value` are [batch, heads, tokens, size]. The output is
    [batch, tokens, heads, size].
    """
    for name, feature in _UNSUPPORTED_ARGUMENTS.items():
        if kwargs.get(name) is not None:
            raise NotImplementedError(f"the model {feature}")
    options = AttentionOptions(scaling or query.shape[-1] ** -0.5, sliding_window, position_bias)
    return shared.attend(module, query, key, value, options), None


@dataclass(frozen=True)
class Prefill:
    """The forward pass over the histories, and the keys and values that it caches for the beams."""

    padding: Tensor  # [users, 1, 1, T]: an additive mask, 0 at a token
    cache: KeyValueCache = field(default_factory=dict)  # [users, key heads, T, size]

    @classmethod
    def from_token_mask(cls, is_token: Tensor, dtype: torch.dtype) -> Prefill:
        """Start a pass in `dtype`. `is_token` [users, T] is false at padding."""
        return cls(_build_additive_mask(~is_token, dtype)[:, None, None])

    def attend(
        self,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        options: AttentionOptions,
    ) -> Tensor:
        """Attend within the histories, and cache `key` and `value` if `module` is causal."""
        mask = self.padding
        if module.is_causal:
            self.cache[module] = key.contiguous(), value.contiguous()
            position = torch.arange(key.shape[2], device=key.device)
            distance = position[:, None] - position
            is_masked = (distance < 0) | (distance >= (options.window or len(position)))
            mask = mask + _build_additive_mask(is_masked, query.dtype)
        if options.position_bias is not None:
            mask = mask + options.position_bias
        return functional.scaled_dot_product_attention(
            query, key, value, mask, scale=options.scale, enable_gqa=query.shape[1] != key.shape[1]
        ).transpose(1, 2)


@dataclass
class DecodeStep:
    """One new token in each of R rows, which attends to its history, its ancestors and itself."""

    prefill: Prefill
    user: Tensor  # [R]
    code: Tensor  # [R]: the last code of each prefix
    ancestors: Sequence[tuple[KeyValueCache, Tensor]]  # from the root: a level, and [R] rows in it
    position_bias: Tensor | None = None  # [heads, ancestors + 1]
    cache: KeyValueCache = field(default_factory=dict)  # of the new tokens: [R, key heads, size]

    def select_rows(self, index: Tensor) -> DecodeStep:
        """Return a step of the rows at `index`, with an empty cache."""
        ancestors = [(cache, take(rows, index)) for cache, rows in self.ancestors]
        user, code = take(self.user, index), take(self.code, index)
        return DecodeStep(self.prefill, user, code, ancestors, self.position_bias)

    def attend(
        self,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        options: AttentionOptions,
    ) -> Tensor:
        """Compute self-attention for `query` if `module` is causal, else cross-attention."""
        query = query[:, :, 0]
        if module.is_causal:
            self.cache[module] = key[:, :, 0], value[:, :, 0]
            return self._attend_to_sequence(module, query, options)[:, None]
        # Only the first step of a batch receives the encoder's states.
        if module not in self.prefill.cache:
            self.prefill.cache[module] = key.contiguous(), value.contiguous()
        output = functional.scaled_dot_product_attention(
            self.group_by_user(query).transpose(1, 2),
            *self.prefill.cache[module],
            self.prefill.padding,
            scale=options.scale,
        )
        return self.flatten_to_rows(output.transpose(1, 2))[:, None]

    def group_by_user(self, rows: Tensor) -> Tensor:
        """Rearrange `rows` [R, ...] to [users, maximum rows of a user, ...], padded with row 0."""
        row_indices, _ = self._padded_layout
        return take(rows, row_indices).unflatten(0, (len(self.prefill.padding), -1))

    def flatten_to_rows(self, grouped: Tensor) -> Tensor:
        """Invert `group_by_user`, dropping the padding of `grouped`."""
        _, padded_indices = self._padded_layout
        return take(grouped.flatten(0, 1), padded_indices)

    def _attend_to_sequence(
        self, module: nn.Module, query: Tensor, options: AttentionOptions
    ) -> Tensor:
        current = self.cache[module]
        query = query.unflatten(1, (current[0].shape[1], -1))  # [R, key heads, group, size]
        path = [[take(tensor, rows) for tensor in cache[module]] for cache, rows in self.ancestors]
        keys, values = zip(*path, current, strict=True)
        scores = torch.stack([(query * key[:, :, None]).sum(3) for key in keys], 3)
        if prompt := self.prefill.cache.get(module):
            prompt_keys, prompt_values = prompt
            padding = take(self.prefill.padding, self.user)
            prompt_scores = self._apply_user_matrices(query, prompt_keys.mT) + padding
            scores = torch.cat([prompt_scores, scores], 3)
        scores *= options.scale
        if self.position_bias is not None:
            scores += self.position_bias[:, None]
        if options.window:
            scores[..., : -options.window] = -torch.inf
        weights = scores.softmax(3)

        *ancestor_weights, current_weight = weights[..., -len(keys) :].split(1, 3)
        output = current_weight * values[-1][:, :, None]
        for weight, value in zip(ancestor_weights, values[:-1], strict=True):
            output.addcmul_(weight, value[:, :, None])
        if prompt:
            output += self._apply_user_matrices(weights[..., : -len(keys)], prompt_values)
        return output.flatten(1, 2)

    def _apply_user_matrices(self, rows: Tensor, matrices: Tensor) -> Tensor:
        """Multiply `rows` [R, key heads, group, m] by `matrices` [users, key heads, m, n]."""
        product = self.group_by_user(rows).transpose(1, 2).flatten(2, 3) @ matrices
        return self.flatten_to_rows(product.unflatten(2, (-1, rows.shape[2])).transpose(1, 2))

    @cached_property
    def _padded_layout(self) -> tuple[Tensor, Tensor]:
        """The row at each index of the padded layout, and the padded index of each row."""
        counts = torch.bincount(self.user, minlength=len(self.prefill.padding))
        max_count, order = int(counts.max()), self.user.argsort(stable=True)
        starts = torch.arange(len(counts), device=counts.device) * max_count
        _, padded_indices = expand_ranges(starts, counts)
        rows = order.new_zeros(len(counts) * max_count).index_copy_(0, padded_indices, order)
        return rows, torch.empty_like(order).index_copy_(0, order, padded_indices)


def _build_additive_mask(is_masked: Tensor, dtype: torch.dtype) -> Tensor:
    """The sum of two masks stays finite, because every key of a padding token may be masked."""
    return is_masked.to(dtype) * (torch.finfo(dtype).min / 4)
