"""Loads the tokenizer that is saved with a checkpoint, with the rules that it had in training."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from semgen.adapters.hf.checkpoint import import_transformers, summarize_error
from semgen.errors import InputError

_CONFIG_FILE, _FAST_FILE = "tokenizer_config.json", "tokenizer.json"
_ADDED_TOKENS_KEY = "added_tokens_decoder"  # in the config since transformers 4.34
# `AutoTokenizer` keeps the rules of these slow classes, unless they add a prefix space.
_BYTE_LEVEL_CLASSES = ("GPT2Tokenizer", "Qwen2Tokenizer")


@dataclass(frozen=True)
class SavedTokenizer:
    """A tokenizer that the model may have been trained with."""

    description: str  # its file or class, for messages
    tokenizer: Any
    is_exact: bool = True  # False if transformers converted it, which can change its output


def load_tokenizers(directory: Path, added_tokens: dict[str, int]) -> list[SavedTokenizer]:
    """Load each tokenizer that the files in `directory` can describe, the most probable first.

    A tokenizer.json without all of `added_tokens` is the base model's, and is not used.
    """
    # Without these files, transformers would create an empty tokenizer of the model's type.
    if not any(directory.glob("tokenizer*.json")):
        raise InputError(
            "model.source has no tokenizer. Save the one from training in the model's directory. "
            "If the model was trained without one, set model.tokens to token IDs."
        )
    transformers = import_transformers()
    with _translate_tokenizer_errors():
        # AutoTokenizer would replace the saved rules with the defaults of the model's family.
        if (file := directory / _FAST_FILE).exists():
            fast = transformers.PreTrainedTokenizerFast(tokenizer_file=str(file))
            if added_tokens.items() <= fast.get_vocab().items():
                return [SavedTokenizer(_FAST_FILE, fast)]
        config = _read_json(directory / _CONFIG_FILE)
        from semgen.adapters.hf.slow_tokenizers import SLOW_TOKENIZERS

        class_name = config.get("tokenizer_class", "an unnamed class")
        if class_name in SLOW_TOKENIZERS:
            return _load_slow_tokenizers(SLOW_TOKENIZERS[class_name], directory, config)
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    is_exact = (
        class_name in _BYTE_LEVEL_CLASSES
        and _ADDED_TOKENS_KEY in config
        and not config.get("add_prefix_space")
    )
    return [SavedTokenizer(f"the conversion of {class_name}", tokenizer, is_exact)]


def read_added_tokens(directory: Path) -> dict[str, int]:
    """Return the ID of each added token in `directory`, even if its tokenizer can't be loaded."""
    with _translate_tokenizer_errors():
        fast_tokens = _read_json(directory / _FAST_FILE).get("added_tokens", [])
        slow_tokens = _read_json(directory / _CONFIG_FILE).get(_ADDED_TOKENS_KEY, {})
        return (
            {token["content"]: token["id"] for token in fast_tokens}
            | {token["content"]: int(token_id) for token_id, token in slow_tokens.items()}
            | _read_json(directory / "added_tokens.json")
        )


def _load_slow_tokenizers(
    tokenizer_class: Any, directory: Path, config: dict[str, Any]
) -> list[SavedTokenizer]:
    name = tokenizer_class.vocab_files_names["vocab_file"]
    if not (directory / name).exists():
        raise FileNotFoundError(f"{name} is missing")
    # transformers drops these keys if there is a tokenizer.json.
    options = {key: config[key] for key in ("add_bos_token", "add_eos_token") if key in config}
    tokenizers = [SavedTokenizer(name, tokenizer_class.from_pretrained(directory, **options))]
    if _ADDED_TOKENS_KEY not in config:
        stripping = tokenizer_class.from_pretrained(directory, **options)
        stripping.strip_around_added_tokens()
        tokenizers.insert(0, SavedTokenizer(f"{name} before transformers 4.34", stripping))
    return tokenizers


def _read_json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}


@contextmanager
def _translate_tokenizer_errors() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"The model's tokenizer needs a package: {summarize_error(error)}\n"
            "Install semgen with its huggingface extra, which includes sentencepiece."
        ) from error
    except Exception as error:  # The tokenizers library raises the base class.
        raise InputError(
            f"Can't load the model's tokenizer: {summarize_error(error)}\nRestore its files from "
            "training, or set model.prompt and model.separator to token IDs."
        ) from error
