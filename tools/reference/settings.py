"""Renders the settings reference from the config's models and their field descriptions."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from semgen.config import Config
from semgen.config.loading import MAX_CONFIG_BYTES
from semgen.config.pools import PoolConfig, build_pool_model
from semgen.core.decoders import DECODERS
from tools.reference.markdown import render_table

ANY_NAME = "NAME"  # the path segment of a key that the user chooses, such as a pool's name

_INTRODUCTION = f"""\
# Settings

The config is one YAML file of at most {MAX_CONFIG_BYTES:,} bytes, by default `semgen.yaml`. \
`--set key.path=value` overrides a setting for one command. An unknown key is an error, and a \
relative path starts at the config's directory. This is a complete config:

```yaml
clicks: {{source: clicks.parquet}}
items: {{source: items.parquet}}
output: ./warehouse
```"""
_TYPE_NAMES = {"string": "text", "boolean": "`true` or `false`", "null": "`null`"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


@dataclass(frozen=True)
class Setting:
    """A config key. One with `children` is a section."""

    description: str
    values: str = ""
    default: str = ""
    is_mapping: bool = False  # whether it holds keys of the user's choice
    children: Mapping[str, Setting] = field(default_factory=dict)


def collect_settings(model: type[BaseModel] = Config) -> dict[str, Setting]:
    """Return the settings of `model` by key. Those of a pool include every decoder's."""
    settings = _collect_fields(model)
    if model is not PoolConfig:
        return settings
    for spec in DECODERS.values():
        for key, value in spec.pool_defaults.items():
            default = f"{settings[key].default}; {spec.name}: {_format_value(value)}"
            settings[key] = replace(settings[key], default=default)
        fields = _collect_fields(build_pool_model(spec.name))
        for key in spec.parameters:
            description = f"For `decoder: {spec.name}` only. {fields[key].description}"
            if key in spec.format_1_defaults:
                value = _format_value(spec.format_1_defaults[key])
                description += f" With a model from release 0.1.0, the default is {value}."
            settings[key] = replace(fields[key], description=description)
    return settings


def iterate_settings(
    settings: Mapping[str, Setting], prefix: str = ""
) -> Iterator[tuple[str, Setting]]:
    """Yield each of `settings` and its descendants, with its dotted key after `prefix`."""
    for key, setting in settings.items():
        yield prefix + key, setting
        yield from iterate_settings(setting.children, f"{prefix}{key}.")


def render_settings_page() -> str:
    """Return settings.md: a table of the top-level keys, and one for each section."""
    settings = collect_settings()
    sections = {key: setting for key, setting in settings.items() if setting.children}
    links = ", ".join(f"[`{key}`](#{key})" for key in sections)
    top_level = {key: setting for key, setting in settings.items() if key not in sections}
    blocks = [_INTRODUCTION, f"The sections are {links}.", "## Top level", _render_table(top_level)]
    for key, section in sections.items():
        blocks += [f"## {key}", section.description, _render_table(section.children, f"{key}.")]
    return "\n\n".join(blocks)


def _collect_fields(model: type[BaseModel]) -> dict[str, Setting]:
    schemas, settings = model.model_json_schema()["properties"], {}
    for name, info in model.model_fields.items():
        key, description = info.alias or name, info.description or ""
        if section := _find_section(info.annotation):
            children = collect_settings(section)
            if get_origin(info.annotation) is dict:
                children = {ANY_NAME: Setting("", children=children)}
            settings[key] = Setting(description, children=children)
        else:
            values = _describe_values(schemas[key])
            settings[key] = Setting(description, values, _format_default(info), "mapping" in values)
    return settings


def _find_section(annotation: Any) -> type[BaseModel] | None:
    """Return the model that `annotation` is, or has as an optional or mapped value."""
    for option in (annotation, *get_args(annotation)):
        if isinstance(option, type) and issubclass(option, BaseModel):
            return option
    return None


def _describe_values(schema: Mapping[str, Any]) -> str:
    """Describe the values that the JSON `schema` accepts."""
    if options := schema.get("anyOf"):
        return "; ".join(dict.fromkeys(map(_describe_values, options)))
    if "enum" in schema or "const" in schema:
        return ", ".join(map(_format_value, schema.get("enum") or [schema["const"]]))
    match schema.get("type"):
        case "array":
            limit = f"up to {schema['maxItems']} × " if "maxItems" in schema else ""
            return f"list of {limit}{_describe_nested_values(schema['items'])}"
        case "object":
            return f"mapping to {_describe_nested_values(schema['additionalProperties'])}"
        case "integer" | "number" as name:
            bounds = (f"{sign} {schema[key]:,}" for key, sign in _BOUNDS.items() if key in schema)
            return f"{name} {', '.join(bounds)}".strip()
        case None:
            return "any value"
        case name:
            return "date" if schema.get("format") == "date" else _TYPE_NAMES[name]


def _describe_nested_values(schema: Mapping[str, Any]) -> str:
    text = _describe_values(schema)
    return f"({text})" if ";" in text or "," in text else text


def _format_default(info: FieldInfo) -> str:
    if info.is_required():
        return "required"
    return _format_value(info.get_default(call_default_factory=True))


def _format_value(value: Any) -> str:
    """Return `value` as YAML in a code span."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = yaml.safe_dump(value, default_flow_style=True, width=math.inf, allow_unicode=True)
    return f"`{text.removesuffix('...\n').strip()}`"


def _render_table(settings: Mapping[str, Setting], prefix: str = "") -> str:
    rows = (
        (f"`{key}`", setting.default, setting.values, setting.description)
        for key, setting in iterate_settings(settings, prefix)
        if not key.endswith(ANY_NAME)
    )
    return render_table(("Key", "Default", "Values", "Meaning"), rows)
