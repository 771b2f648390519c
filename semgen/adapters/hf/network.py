"""A Hugging Face model with its input format, from which backbones are built."""

from __future__ import annotations

import copy
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from semgen.adapters.hf.backbones import CausalBackbone, T5Backbone
from semgen.adapters.hf.checkpoint import load_model
from semgen.adapters.hf.code_tokens import NO_TOKEN
from semgen.adapters.hf.prompt import Prompt
from semgen.adapters.hf.prompt_builder import PromptEvidence, build_prompt
from semgen.config.model import ExternalModelConfig
from semgen.core.models.backbone import ExternalBackbone
from semgen.errors import InputError

_PROMPT_FILE = "prompt.json"


@dataclass(frozen=True)
class HuggingFaceNetwork:
    """A T5, mT5 or causal language model that has one token for each SID code."""

    format: ClassVar[str] = "huggingface"

    model: Any  # as transformers loaded it; never modified
    prompt: Prompt
    history_length: int
    evidence: PromptEvidence = field(default_factory=PromptEvidence)  # set by `read` only

    @classmethod
    def read(
        cls, directory: Path, settings: ExternalModelConfig, sids: Tensor, tokenizer_directory: Path
    ) -> HuggingFaceNetwork:
        """Read the checkpoint in `directory`, and build the prompt of `settings` for `sids`.

        `tokenizer_directory` can lack a tokenizer if `settings.tokens` are token IDs.
        """
        model = load_model(directory, settings.allow_pickle)
        prompt, evidence = build_prompt(model, settings, sids, tokenizer_directory)
        _require_context_length(model.config, prompt.count_max_tokens(settings.history_length))
        return cls(model, prompt, settings.history_length, evidence)

    def save(self, directory: Path) -> None:
        """Write the checkpoint and prompt.json to `directory`."""
        self.model.save_pretrained(directory)
        (directory / _PROMPT_FILE).write_text(json.dumps(self.prompt.model_dump()))

    @classmethod
    def load(cls, directory: Path, history_length: int) -> HuggingFaceNetwork:
        """Read what `save` wrote to `directory`, for histories of up to `history_length` items."""
        prompt = Prompt.model_validate_json((directory / _PROMPT_FILE).read_bytes())
        return cls(load_model(directory, allow_pickle=False), prompt, history_length)

    @property
    def known_codes(self) -> list[Tensor]:
        return [torch.tensor(tokens) != NO_TOKEN for tokens in self.prompt.codes]

    def build_backbone(self, device: torch.device, dtype: torch.dtype) -> ExternalBackbone:
        """Implement `BackboneFactory`: return a backbone on `device`, in `dtype`."""
        backbone_class = T5Backbone if self.model.config.is_encoder_decoder else CausalBackbone
        return backbone_class(self._copy_model(device, dtype), self.prompt, self.history_length)

    def estimate_cells_per_user(self, width: int, full_softmax: bool) -> int:
        """Implement `BackboneFactory`, for a search of `width`, with `full_softmax` or not."""
        config, token_count = self.model.config, self.prompt.count_max_tokens(self.history_length)
        head_count = config.num_attention_heads
        key_head_count = getattr(config, "num_key_value_heads", None) or head_count
        head_size = getattr(config, "head_dim", None) or config.hidden_size // head_count
        layer_count = getattr(config, "num_decoder_layers", config.num_hidden_layers)
        cells_per_token = 2 * layer_count * key_head_count * head_size
        cache = cells_per_token * (token_count + width * (len(self.prompt.codes) - 1))
        activations = max(width, token_count) * (head_count * token_count + 8 * config.hidden_size)
        softmax = 2 * width * config.vocab_size if full_softmax else 0
        return cache + activations + softmax

    def compute_reference_logits(self, history: Tensor, target: Tensor) -> list[Tensor]:
        """Return each level's logits along `target` [depth], after `history` [length, depth].

        They come from one unmodified forward pass in float32.
        """
        model = self._copy_model(torch.device("cpu"), torch.float32)
        prompt = self.prompt.encode_history(history.tolist())
        prefix = self.prompt.encode_sid(target.tolist())[:-1]
        if model.config.is_encoder_decoder:
            start = model.config.decoder_start_token_id
            inputs = {"input_ids": prompt, "decoder_input_ids": [start, *prefix]}
        else:
            inputs = {"input_ids": prompt + prefix}
        logits = model(**{name: torch.tensor([ids]) for name, ids in inputs.items()}).logits
        rows = zip(logits[0, -len(target) :], self.prompt.codes, strict=True)
        return [row[torch.tensor(tokens).clamp(min=0)] for row, tokens in rows]

    def _copy_model(self, device: torch.device, dtype: torch.dtype) -> Any:
        """Weights that need no conversion are shared. Buffers keep their dtype, for RoPE."""
        converted = {
            id(parameter): nn.Parameter(parameter.detach().to(device, dtype), requires_grad=False)
            for parameter in self.model.parameters()
        }
        return copy.deepcopy(self.model, converted).to(device)


def _require_context_length(config: Any, token_count: int) -> None:
    """Beyond its limit, a model fails or rescales positions by the batch's longest prompt."""
    rope = getattr(config, "rope_parameters", None) or {}
    limit = getattr(config, "max_position_embeddings", token_count)
    if rope.get("rope_type") == "longrope":
        limit = rope["original_max_position_embeddings"]
    if token_count > limit:
        raise InputError(
            f"A full history takes {token_count} tokens, and the model has {limit} positions.\n"
            "Lower model.history_length."
        )
