"""The settings of an external model."""

from __future__ import annotations

import datetime as dt
import hashlib
import re
from collections.abc import Callable
from string import ascii_lowercase
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from semgen.config.values import Section, Text, get_base_directory, resolve_location

HISTORY = "{history}"
DEFAULT_TOKENS = "<{letter}_{code}>"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_HUGGING_FACE_KEYS = {"tokens", "prompt", "separator", "special_tokens", "allow_pickle"}


def is_hub_name(source: str) -> bool:
    """Return whether `source` has the form of a Hugging Face Hub name."""
    return bool(_HUB_NAME.fullmatch(source))


def format_token_pattern(pattern: str, level: int) -> str:
    """Replace `{letter}` and `{level}` in `pattern` for `level`, and keep `{code}`."""
    return pattern.replace("{letter}", ascii_lowercase[level]).replace("{level}", str(level))


def _resolve_model_source(source: str, info: ValidationInfo) -> str:
    is_on_hub = is_hub_name(source) and not (get_base_directory(info) / source).exists()
    return source if is_on_hub else resolve_location(source, info)


def _validate_text_or_ids(value: Any, handler: Callable[[Any], Any]) -> Any:
    """Report one error, where pydantic would report one for each type of the union."""
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("give text in quotes, or a list of token IDs") from None


TokenId = Annotated[int, Field(ge=0, strict=True)]
TokenName = Annotated[str, Field(strict=True)]
_TEXT_OR_IDS = WrapValidator(_validate_text_or_ids)
_Tokens = Annotated[tuple[TokenId, ...] | tuple[TokenName, ...] | TokenName, _TEXT_OR_IDS]


class ExternalModelConfig(Section):
    source: Annotated[Text, AfterValidator(_resolve_model_source)] = Field(
        description="A directory, a Hugging Face Hub name, or an MLflow URI: `runs:/ID/path`, "
        "`models:/name/3` or `models:/name@alias`. MLflow's `transformers` flavour is read too. A "
        "directory beside the config takes precedence over a hub name."
    )
    revision: Text | None = Field(
        default=None, description="The revision of a hub model. The default is `main`."
    )
    cutoff: dt.date | None = Field(
        default=None,
        description="The first day whose clicks the model has not seen. The default is the "
        "`--date` of `train`, but `evaluate` and `tune` require it to be stated.",
    )
    holds_out_last_click: bool = Field(
        default=False,
        description="Whether the model was trained without each user's last click. Leave-one-out "
        "evaluation requires that.",
    )
    history_length: int = Field(
        default=20,
        ge=1,
        le=1000,
        description="The number of a user's latest clicks that the model reads.",
    )

    tokens: _Tokens = Field(
        default=DEFAULT_TOKENS,
        description="The name of each code's token, in which `{letter}` is a, b, c, … and "
        "`{level}` is 0, 1, 2, …. A list gives a name for each level, or the token ID of each "
        "level's code 0 if its codes are consecutive.",
    )
    prompt: Annotated[tuple[TokenId | Literal["history"], ...] | str, _TEXT_OR_IDS] = Field(
        default=HISTORY,
        description="The model's input up to where the SID begins, or the encoder's input for a "
        "T5. Give text that holds `{history}` once, or a list of token IDs such as `[history, "
        "1]`. It can't hold a user's ID or an item's text.",
    )
    separator: Annotated[tuple[TokenId, ...] | str, _TEXT_OR_IDS] = Field(
        default="",
        description="The text or token IDs between the items of the history, in the same form as "
        "`prompt`.",
    )
    special_tokens: bool = Field(
        default=True,
        description="Whether the tokenizer adds its own tokens to the prompt, such as T5's `</s>`.",
    )
    allow_pickle: bool = Field(
        default=False,
        description="Whether to read the weights from `pytorch_model.bin`, which is a pickle. The "
        "registered copy is always in safetensors.",
    )

    architecture: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = Field(
        default=None,
        description="The class of a custom torch model, as `package.module:Class`. Only its name "
        "and weights are stored, so install its package on the driver and the executors. Hugging "
        "Face models need none.",
    )
    arguments: dict[str, JsonValue] = Field(
        default={},
        description="The keyword arguments of the `architecture` class. One that names a "
        "credential is stored and passed as `***`, so the class must read credentials from the "
        "environment.",
    )

    @model_validator(mode="after")
    def _validate_key_combination(self) -> ExternalModelConfig:
        changed_keys = {
            key for key, value in self if value != ExternalModelConfig.model_fields[key].default
        }
        if self.architecture and (misplaced := sorted(changed_keys & _HUGGING_FACE_KEYS)):
            raise ValueError(
                f"{misplaced[0]} is for Hugging Face models, which need no architecture"
            )
        if self.arguments and not self.architecture:
            raise ValueError("arguments needs architecture, the class that they are passed to")
        if self.revision and not is_hub_name(self.source):
            raise ValueError("revision is for a hub name, and source is a directory or URI")
        for key, value in (("prompt", self.prompt), ("separator", self.separator)):
            if key in changed_keys and isinstance(value, str) == self.uses_token_ids:
                form = "a list of token IDs" if self.uses_token_ids else "text"
                other_key = "tokens" if self.has_token_offsets else "prompt"
                raise ValueError(f"{key} must be {form}, as {other_key} is")
        parts: Any = self.prompt
        if parts.count(HISTORY if isinstance(parts, str) else "history") != 1:
            raise ValueError(f"prompt must hold {HISTORY} once; in a list, write it as history")
        names = [self.tokens] if isinstance(self.tokens, str) else self.tokens
        if not names or any(isinstance(name, str) and name.count("{code}") != 1 for name in names):
            raise ValueError("tokens must hold {code} once, as in <{letter}_{code}>")
        return self

    @property
    def has_token_offsets(self) -> bool:
        """Whether `tokens` has the token ID of each level's code 0, instead of names."""
        return any(isinstance(token, int) for token in self.tokens)

    @property
    def uses_token_ids(self) -> bool:
        """Whether `prompt` and `separator` are token IDs, so that no text is tokenized."""
        return self.has_token_offsets or not isinstance(self.prompt, str)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def get_token_pattern(self, level: int) -> str:
        """Return the name pattern of the tokens of `level`, with the `{code}` placeholder."""
        name = str(self.tokens if isinstance(self.tokens, str) else self.tokens[level])
        return format_token_pattern(name, level)
