"""Loads a validated config from a YAML file and `--set` overrides."""

import difflib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError

from semgen.config.parsing import parse_yaml, split_override
from semgen.config.pools import PoolConfig
from semgen.config.schema import Config
from semgen.config.values import BASE_DIRECTORY
from semgen.core.decoders import DECODERS
from semgen.errors import InputError

MAX_CONFIG_BYTES = 1_000_000
_FREE_TEXT_KEY = re.compile(r"^spark\.|\.options\.|\.(where|users|source|category_separator)$")
_MIN_KEY_SIMILARITY = 0.7  # One wrong letter in four gives 0.75.
_TYPE_NAME = re.compile(r"constrained-|literal\[")


def load_config(path: str | Path, overrides: Sequence[str] = ()) -> Config:
    """Load the YAML file at `path`, and apply `overrides` of the form `key.path=value`."""
    path = Path(path).absolute()
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over {MAX_CONFIG_BYTES:,} bytes. Is it the config file?")
        settings = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}. Check --config.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} contains no settings. It needs clicks, items and output.")
    return validate_config(apply_overrides(settings, overrides), path.parent)


def apply_overrides(settings: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Return `settings` with `overrides` applied: `key.path=value` strings with YAML values."""
    for override in overrides:
        key, value = split_override(override)
        if key.startswith("pools."):  # Overriding one pool must not drop the default pool.
            settings = {**settings, "pools": settings.get("pools", {"main": {}})}
        settings = _copy_with_value(settings, key.strip(), _parse_override_value(key, value))
    return settings


def validate_config(settings: Mapping[str, Any], base_directory: Path) -> Config:
    """Validate `settings`, and resolve their relative paths against `base_directory`."""
    try:
        return Config.model_validate(settings, context={BASE_DIRECTORY: base_directory})
    except ValidationError as error:
        raise translate_validation_error(error) from None


def translate_validation_error(error: ValidationError) -> InputError:
    """Convert `error` to an `InputError` that names up to 10 invalid keys."""
    details = "".join(f"\n  {_describe_validation_error(detail)}" for detail in error.errors()[:10])
    return InputError(f"The config is not valid:{details}")


def _parse_override_value(key: str, text: str) -> Any:
    """Parse `text` as YAML, unless it is unquoted and `key` takes free text.

    YAML would truncate free text at ' #', and read '|' as a block scalar.
    """
    if text[:1] not in "'\"" and _FREE_TEXT_KEY.search(key) and text != "null":
        return text
    return parse_yaml(text, f"--set {key}")


def _copy_with_value(settings: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    """Copy `settings` with `key` set to `value`, so YAML aliases of a section are unchanged."""
    name, _, subkey = key.partition(".")
    if not subkey:
        return {**settings, name: value}
    section = settings.get(name)
    section = section if isinstance(section, dict) else {}
    if name in ("spark", "options", "boosts", "events"):  # Their keys may contain dots.
        return {**settings, name: {**section, subkey: value}}
    return {**settings, name: _copy_with_value(section, subkey, value)}


def _describe_validation_error(detail: Mapping[str, Any]) -> str:
    # pydantic adds the name of each type that a union tried.
    key = ".".join(str(part) for part in detail["loc"] if not _TYPE_NAME.match(str(part)))
    if detail["type"] == "missing":
        return f"{key} is required."
    if detail["type"] == "extra_forbidden":
        *parents, name = detail["loc"]
        keys = _list_section_keys(parents)
        if nearest := difflib.get_close_matches(str(name).lower(), keys, 1, _MIN_KEY_SIMILARITY):
            return f"{key} is not a setting. The nearest is {nearest[0]}."
        return f"{key} is not a setting. Choose from: {', '.join(dict.fromkeys(keys))}."
    if detail["type"] == "model_type":
        return f"{key} must be a mapping of key: value pairs."
    message = detail["msg"].removeprefix("Value error, ")
    return f"{key}: {message}." if key else f"{message}."


def _list_section_keys(path: Sequence[str]) -> list[str]:
    section: Any = Config
    for name in path[:1] if path[:1] == ["pools"] else path:  # path[1] is the pool name.
        field = section.model_fields[name]
        options = (field.annotation, *get_args(field.annotation))
        section = next(option for option in options if hasattr(option, "model_fields"))
    keys = [field.alias or name for name, field in section.model_fields.items()]
    if section is PoolConfig:
        keys += [key for spec in DECODERS.values() for key in spec.parameters]
    return keys
