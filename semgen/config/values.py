"""The value types of settings, and their limits."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
)

from semgen.core.search.spec import MAX_WEIGHT, MAX_WIDTH

MAX_CODEBOOK_SIZE = 65_536
BASE_DIRECTORY = "base_directory"  # the key of the validation context

TABLE_NAME = re.compile(r"(\w+|`[^`]+`)(\.(\w+|`[^`]+`)){0,2}")
_FILE_SUFFIX = re.compile(r"\.(csv|tsv|txt|jsonl|ndjson|parquet|gz|bz2|zst)$", re.I)
_URI = re.compile(r"[a-zA-Z][\w+.-]+:/")


def get_base_directory(info: ValidationInfo) -> Path:
    """Return the base of relative paths from the context of `info`, or the working directory."""
    return (info.context or {}).get(BASE_DIRECTORY) or Path.cwd()


def resolve_location(location: str, info: ValidationInfo) -> str:
    """Return `location` as an absolute path from the base directory of `info`, or as a URI."""
    if is_uri(location):
        return location
    return os.path.abspath(get_base_directory(info) / os.path.expanduser(location))


def is_uri(source: str) -> bool:
    """Return whether `source` starts with a URI scheme."""
    return bool(_URI.match(source))


def is_table_name(source: str) -> bool:
    """Return whether `source` is a catalog identifier without a data file's suffix."""
    return bool(TABLE_NAME.fullmatch(source)) and not _FILE_SUFFIX.search(source)


def _resolve_table_or_location(source: str, info: ValidationInfo) -> str:
    is_table = is_table_name(source) and not (get_base_directory(info) / source).exists()
    return source if is_table else resolve_location(source, info)


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("not a time zone; use a name such as UTC or Asia/Shanghai") from None
    return name


def _format_boolean(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, AfterValidator(resolve_location)]
TableOrLocation = Annotated[Text, AfterValidator(_resolve_table_or_location)]
Zone = Annotated[str, AfterValidator(_validate_timezone)]
Settings = dict[str, Annotated[str, BeforeValidator(_format_boolean)]]
Days = Annotated[int, Field(ge=1, le=36_500)]
Weight = Annotated[float, Field(ge=0, le=MAX_WEIGHT)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$")]


class Section(BaseModel):
    """The base of config models: immutable, and without unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
