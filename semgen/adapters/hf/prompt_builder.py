"""Builds a model's `Prompt` from the `model` settings and the checkpoint's tokenizer files."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from semgen.adapters.hf.code_tokens import (
    CodeTokens,
    find_named_tokens,
    list_consecutive_tokens,
    verify_token_names,
)
from semgen.adapters.hf.prompt import Prompt, Sids
from semgen.adapters.hf.tokenizer_files import load_tokenizers, read_added_tokens
from semgen.config.model import HISTORY, ExternalModelConfig
from semgen.errors import InputError


@dataclass(frozen=True)
class PromptEvidence:
    """What a checkpoint's files show about its prompt. It is checked once, and is not stored."""

    are_codes_named: bool = True  # The tokens' names confirm which token each code has.
    # For a text prompt: the equivalent settings in token IDs, by the tokenizer that gives them.
    encodings: dict[str, str] = field(default_factory=dict)
    is_tokenizer_exact: bool = True


def build_prompt(
    model: Any, settings: ExternalModelConfig, sids: Tensor, tokenizer_directory: Path
) -> tuple[Prompt, PromptEvidence]:
    """Build the input format of `settings`; check it against `model`, `sids` and the tokenizer.

    `tokenizer_directory` can lack a tokenizer if `settings.tokens` are token IDs.
    """
    if not isinstance(settings.tokens, str) and len(settings.tokens) != sids.shape[1]:
        raise InputError(
            f"model.tokens has {len(settings.tokens)} entries, and SIDs have {sids.shape[1]} "
            "codes. Give one for each level."
        )
    vocabulary_size = model.get_input_embeddings().num_embeddings
    added_tokens = read_added_tokens(tokenizer_directory)
    if settings.has_token_offsets:
        codes = list_consecutive_tokens(settings, sids, vocabulary_size)
        evidence = PromptEvidence(are_codes_named=verify_token_names(codes, sids, added_tokens))
        prompt = _build_from_token_ids(settings, codes)
    elif settings.uses_token_ids:
        codes = find_named_tokens(settings, sids, added_tokens)
        prompt, evidence = _build_from_token_ids(settings, codes), PromptEvidence()
    else:
        prompt, evidence = _build_with_each_tokenizer(
            settings, sids, tokenizer_directory, added_tokens, model.config.is_encoder_decoder
        )
    if not prompt.empty:
        prompt = prompt.model_copy(update={"empty": [_find_special_token(model.config)]})
    parts = (*prompt.codes, prompt.before, prompt.separator, prompt.after, prompt.empty)
    if (max_token := max(token for part in parts for token in part)) >= vocabulary_size:
        raise InputError(
            f"The input format uses token {max_token}, and the model has only {vocabulary_size}.\n"
            "Check model.tokens and model.prompt, and that the tokenizer is this model's."
        )
    return prompt, evidence


def _find_special_token(config: Any) -> int:
    tokens = (getattr(config, f"{role}_token_id", None) for role in ("bos", "pad", "eos"))
    return next((token for token in tokens if isinstance(token, int)), 0)


def _build_from_token_ids(settings: ExternalModelConfig, codes: CodeTokens) -> Prompt:
    parts: list[Any] = ["history"] if settings.prompt == HISTORY else list(settings.prompt)
    history_index = parts.index("history")
    before, after = parts[:history_index], parts[history_index + 1 :]
    separator = [int(token) for token in settings.separator]
    return Prompt(
        codes=codes, before=before, separator=separator, after=after, empty=before + after
    )


def _build_with_each_tokenizer(
    settings: ExternalModelConfig,
    sids: Tensor,
    directory: Path,
    added_tokens: dict[str, int],
    is_encoder_decoder: bool,
) -> tuple[Prompt, PromptEvidence]:
    prompts, tokenizers = {}, load_tokenizers(directory, added_tokens)
    for saved in tokenizers:
        codes = find_named_tokens(settings, sids, saved.tokenizer.get_vocab() | added_tokens)
        prompts[saved.description] = _build_from_text(
            settings, sids, codes, saved.tokenizer, is_encoder_decoder
        )
    return next(iter(prompts.values())), PromptEvidence(
        encodings={name: _format_as_settings(prompt) for name, prompt in prompts.items()},
        is_tokenizer_exact=all(saved.is_exact for saved in tokenizers),
    )


def _format_as_settings(prompt: Prompt) -> str:
    parts = ", ".join(map(str, [*prompt.before, "history", *prompt.after]))
    return f"{{prompt: [{parts}], separator: {prompt.separator}}}"


def _build_from_text(
    settings: ExternalModelConfig,
    sids: Tensor,
    codes: CodeTokens,
    tokenizer: Any,
    is_encoder_decoder: bool,
) -> Prompt:
    """Split one tokenized prompt into its parts, and check that they reproduce other prompts."""
    examples = sids[torch.linspace(0, len(sids) - 1, 16).long()].tolist()
    prompt = Prompt(codes=codes, before=[], separator=[], after=[], empty=[])
    sid_tokens = prompt.encode_sid(examples[0])

    def format_sid(sid: Sequence[int]) -> str:
        return "".join(
            settings.get_token_pattern(level).replace("{code}", str(code))
            for level, code in enumerate(sid)
        )

    def find_sid_starts(ids: list[int]) -> list[int]:
        depth = len(sid_tokens)
        starts = [index for index in range(len(ids)) if ids[index : index + depth] == sid_tokens]
        if not starts:
            raise _build_encoding_error(tokenizer, ids)
        return starts

    def tokenize_history(history: Sids) -> list[int]:
        items = str(settings.separator).join(map(format_sid, history))
        text = str(settings.prompt).replace(HISTORY, items)
        if is_encoder_decoder:
            return tokenizer.encode(text, add_special_tokens=settings.special_tokens)
        # In training, the target followed the prompt, and preceded any end-of-sequence token.
        text += format_sid(examples[0])
        ids = tokenizer.encode(text, add_special_tokens=settings.special_tokens)
        return ids[: find_sid_starts(ids)[-1]]

    ids = tokenize_history(examples[:1] * 2)
    starts = find_sid_starts(ids)
    prompt = Prompt(
        codes=codes,
        before=ids[: starts[0]],
        separator=ids[starts[0] + len(sid_tokens) : starts[-1]],
        after=ids[starts[-1] + len(sid_tokens) :],
        empty=tokenize_history([]),
    )
    pairs = [
        (prompt.encode_history(history), tokenize_history(history))
        for history in (examples[-1:], examples)
    ]
    if is_encoder_decoder:  # Its training target was the SID tokenized without the prompt.
        target = tokenizer.encode(format_sid(examples[0]), add_special_tokens=False)
        pairs.append((sid_tokens, target))
    for assembled, expected in pairs:
        if assembled != expected:
            raise _build_encoding_error(tokenizer, expected)
    return prompt


def _build_encoding_error(tokenizer: Any, ids: list[int]) -> InputError:
    return InputError(
        "The tokenizer doesn't encode a SID as one token for each code: it returns "
        f"{tokenizer.convert_ids_to_tokens(ids[:40])}.\nCheck model.tokens, or set model.prompt "
        "and model.separator to the token IDs from training."
    )
