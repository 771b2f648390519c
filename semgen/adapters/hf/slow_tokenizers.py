"""The slow SentencePiece tokenizers of transformers 4, on the SentencePiece backend of version 5.

`AutoTokenizer` converts them to the tokenizers library, which encodes the spaces around added
tokens differently. Importing this module imports transformers.
"""

from typing import Any

from sentencepiece import SentencePieceProcessor
from transformers import AddedToken
from transformers.tokenization_utils_sentencepiece import SPIECE_UNDERLINE, SentencePieceBackend


class SlowTokenizer(SentencePieceBackend):
    """A `LlamaTokenizer`, from the keys of its tokenizer_config.json."""

    def __init__(
        self,
        legacy: bool | None = None,
        add_prefix_space: bool | None = True,
        add_bos_token: bool = True,
        add_eos_token: bool = False,
        **kwargs: Any,
    ) -> None:
        self._adds_prefix_space = add_prefix_space
        defaults = {"bos_token": "<s>"} if add_bos_token else {}
        defaults |= {"eos_token": "</s>", "unk_token": "<unk>"}
        super().__init__(legacy=legacy is not False, **defaults | kwargs)
        self.special_tokens_pattern = "prefix_suffix"
        self.prefix_tokens = [self.bos_token_id] if add_bos_token else []
        self.suffix_tokens = [self.eos_token_id] if add_eos_token else []

    def tokenize(self, text: str, **kwargs: Any) -> list[str]:  # type: ignore[override]
        """Split `text` into tokens. With `legacy=False`, only its start gets a prefix space."""
        if self.legacy or not text:
            return super().tokenize(text, **kwargs)
        prefix = SPIECE_UNDERLINE if self._adds_prefix_space else ""
        tokens = super().tokenize(prefix + text.replace(SPIECE_UNDERLINE, " "), **kwargs)
        is_before_special = len(tokens) > 1 and tokens[1] in self.all_special_tokens
        return tokens[1:] if is_before_special and tokens[0] == SPIECE_UNDERLINE else tokens

    def strip_around_added_tokens(self) -> None:
        """Drop the whitespace on both sides of added tokens, as transformers did before 4.34."""
        self.added_tokens_decoder = {
            token_id: AddedToken(token.content, lstrip=True, rstrip=True, special=token.special)
            for token_id, token in self.added_tokens_decoder.items()
            if token_id >= self.vocab_size
        }


class SlowT5Tokenizer(SlowTokenizer):
    """A `T5Tokenizer`, whose `extra_ids` sentinels follow the pieces in descending order."""

    vocab_files_names = {"vocab_file": "spiece.model"}

    def __init__(self, extra_ids: int = 100, **kwargs: Any) -> None:
        last_id = SentencePieceProcessor(kwargs["vocab_file"]).get_piece_size() + extra_ids - 1
        sentinels = {
            last_id - index: AddedToken(f"<extra_id_{index}>", lstrip=True, rstrip=True)
            for index in range(extra_ids)
        }
        kwargs["added_tokens_decoder"] = sentinels | kwargs["added_tokens_decoder"]
        super().__init__(**kwargs | {"add_bos_token": False, "add_eos_token": True})


# By the `tokenizer_class` of tokenizer_config.json.
SLOW_TOKENIZERS: dict[str, type[SlowTokenizer]] = {
    "GemmaTokenizer": SlowTokenizer,
    "LlamaTokenizer": SlowTokenizer,
    "MT5Tokenizer": SlowT5Tokenizer,
    "T5Tokenizer": SlowT5Tokenizer,
}
