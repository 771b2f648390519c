"""A transformers model as a backbone, which processes each history and each prefix once."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from semgen.adapters.hf.attention import DecodeStep, Prefill, attend
from semgen.adapters.hf.prefix_tree import PrefixTree
from semgen.adapters.hf.prompt import Prompt
from semgen.adapters.hf.t5_layers import FirstSelfAttention, FoldedCrossAttention
from semgen.core.models.backbone import Histories
from semgen.core.models.linear import PackedLinear, build_frozen_linear, pack_linear
from semgen.core.ragged import take

_ATTENTION_NAME = "semgen_shared_history"


@dataclass(frozen=True)
class Context:
    """The encoded histories of a batch, and the prefixes that were scored for them."""

    prefill: Prefill
    start: Tensor  # [users]: the token that precedes the first code
    state: Tensor  # the encoder's output [users, T, width], or the position of `start` [users]
    trees: dict[bool, PrefixTree] = field(default_factory=dict)  # by `full_softmax`


class _TransformersBackbone(ABC):
    """Modifies `model` in place: its attention and linear layers are replaced.

    After construction, all state is in a `Context`, so concurrent calls can share a backbone.
    """

    def __init__(self, model: Any, prompt: Prompt, history_length: int) -> None:
        from transformers import AttentionInterface

        AttentionInterface.register(_ATTENTION_NAME, attend)
        self.model, self.prompt, self.history_length = model, prompt, history_length
        self._level_tokens = [
            torch.tensor(tokens, device=model.device).clamp(min=0) for tokens in prompt.codes
        ]
        head = model.get_output_embeddings()
        for module in list(model.modules()):
            if hasattr(module, "config"):  # T5's encoder and decoder have separate configs.
                module.config._attn_implementation = _ATTENTION_NAME
            for name, child in module.named_children():
                if type(child) is nn.Linear and child is not head:
                    setattr(module, name, pack_linear(child))
        # With a level's head, the model still applies its input scaling and logit capping.
        self._level_models = [
            _copy_with_head(model, pack_linear(_slice_head(head, tokens)))
            for tokens in self._level_tokens
        ]

    def logits(self, context: Context, user: Tensor, codes: Tensor, level: int) -> Tensor:
        return self._score_prefixes(context, user, codes[:, :level], full_softmax=False)

    def log_probs(self, context: Context, user: Tensor, codes: Tensor, level: int) -> Tensor:
        return self._score_prefixes(context, user, codes[:, :level], full_softmax=True)

    def _score_prefixes(
        self, context: Context, user: Tensor, prefixes: Tensor, full_softmax: bool
    ) -> Tensor:
        tree = context.trees.setdefault(full_softmax, PrefixTree(context.prefill))
        return tree.score_prefixes(user, prefixes, partial(self._run_step, context, full_softmax))

    def _run_step(self, context: Context, full_softmax: bool, step: DecodeStep) -> Tensor:
        level = len(step.ancestors)
        if level:
            tokens = take(self._level_tokens[level - 1], step.code)
        else:
            tokens = take(context.start, step.user)
        model = self.model if full_softmax else self._level_models[level]
        logits = self._run_model(model, context, step, tokens[:, None])[:, 0].float()
        return logits.log_softmax(1)[:, self._level_tokens[level]] if full_softmax else logits

    @abstractmethod
    def encode(self, histories: Histories) -> Context: ...

    @abstractmethod
    def _run_model(self, model: Any, context: Context, step: DecodeStep, tokens: Tensor) -> Tensor:
        """Return the logits [R, 1, head size] of `model` that follow `tokens` [R, 1]."""


class CausalBackbone(_TransformersBackbone):
    """A decoder-only language model, which generates the SID as a continuation of the prompt."""

    def encode(self, histories: Histories) -> Context:
        """Return the context that `logits` reads for `histories`."""
        ids, is_token = self.prompt.encode_batch(histories)
        position = (is_token.cumsum(1) - 1).clamp_(min=0)
        prefill = Prefill.from_token_mask(is_token[:, :-1], self.model.dtype)
        self.model.base_model(
            input_ids=ids[:, :-1], position_ids=position[:, :-1], use_cache=False, shared=prefill
        )
        return Context(prefill, ids[:, -1], position[:, -1])

    def _run_model(self, model: Any, context: Context, step: DecodeStep, tokens: Tensor) -> Tensor:
        position = take(context.state, step.user)[:, None] + len(step.ancestors)
        return model(input_ids=tokens, position_ids=position, use_cache=False, shared=step).logits


class T5Backbone(_TransformersBackbone):
    """A T5 or mT5, whose encoder reads the prompt and whose decoder generates the SID."""

    def __init__(self, model: Any, prompt: Prompt, history_length: int) -> None:
        first_block = model.decoder.block[0].layer
        self._compute_position_bias = first_block[0].SelfAttention.compute_bias
        first_block[0] = FirstSelfAttention(first_block[0])
        if FoldedCrossAttention.is_faster_for(model.config):
            for layer in (block.layer[1] for block in model.decoder.block):
                layer.EncDecAttention = FoldedCrossAttention(layer.EncDecAttention)
        super().__init__(model, prompt, history_length)
        for block in (*model.encoder.block, *model.decoder.block):
            dense = block.layer[-1].DenseReluDense
            if isinstance(getattr(dense, "wi", None), PackedLinear) and type(dense.act) is nn.ReLU:
                dense.wi.activation, dense.act = "relu", nn.Identity()

    def encode(self, histories: Histories) -> Context:
        """Return the context that `logits` reads for `histories`."""
        ids, is_token = self.prompt.encode_batch(histories)
        prefill = Prefill.from_token_mask(is_token, self.model.dtype)
        states = self.model.encoder(input_ids=ids, shared=prefill).last_hidden_state
        start = torch.full_like(ids[:, 0], self.model.config.decoder_start_token_id)
        return Context(prefill, start, states)

    def _run_model(self, model: Any, context: Context, step: DecodeStep, tokens: Tensor) -> Tensor:
        length = len(step.ancestors) + 1
        step.position_bias = self._compute_position_bias(length, length)[0, :, -1]
        # Once the cross-attention keys and values are cached, a placeholder state is sufficient.
        states = context.state[:1, :1] if context.prefill.cache else context.state
        return model(
            encoder_outputs=(states,), decoder_input_ids=tokens, use_cache=False, shared=step
        ).logits


def _copy_with_head(model: Any, head: nn.Module) -> Any:
    """Return a copy of `model` that ends in `head`, and shares all of its other layers."""
    original = model.get_output_embeddings()
    shared = {id(module): module for module in model.modules() if original not in module.modules()}
    return copy.deepcopy(model, shared | {id(original): head})


def _slice_head(head: nn.Linear, tokens: Tensor) -> nn.Linear:
    """Restrict `head` to one level's `tokens`, a small part of a language model's vocabulary."""
    return build_frozen_linear(*(take(parameter, tokens) for parameter in head.parameters()))
