"""Writes settings as YAML with end-of-line comments."""

import io
import re
import sys
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

# Other strings are double-quoted, the only style that every parser reads back unchanged.
_NAME_OR_PATH = re.compile(r"[^\W\d][\w./-]*|\.{0,2}/[\w./-]+")


class _Yaml11Resolver(VersionedResolver):
    """Quotes what YAML 1.1 requires, such as `no`, without writing a `%YAML` directive."""

    @property
    def processing_version(self) -> tuple[int, int]:
        return (1, 1)


class _ConfigRepresenter(RoundTripRepresenter):
    """Writes None as `null`, where the base class writes an empty value."""

    yaml_representers = {
        **RoundTripRepresenter.yaml_representers,
        type(None): SafeRepresenter.represent_none,
    }


def dump_commented_yaml(settings: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    """Return `settings` as YAML 1.1. `comments` maps a dotted key to a one-line comment."""
    yaml = YAML()
    yaml.Resolver, yaml.Representer = _Yaml11Resolver, _ConfigRepresenter
    yaml.width = sys.maxsize
    stream = io.StringIO()
    yaml.dump(_attach_styles(settings, comments, ""), stream)
    return stream.getvalue()


def _attach_styles(value: Any, comments: Mapping[str, str], key_prefix: str) -> Any:
    """Copy `value` into ruamel.yaml's types, which carry comments and quoting styles."""
    if isinstance(value, Mapping):
        mapping = CommentedMap()
        for name, child in value.items():
            key = f"{key_prefix}{str(name).replace('.', '_')}"
            mapping[_attach_styles(name, {}, "")] = _attach_styles(child, comments, f"{key}.")
            if key in comments:
                mapping.yaml_add_eol_comment(f"# {comments[key]}", name, column=0)
                mapping.ca.items[name][2].value = f" # {comments[key]}"  # two spaces in all
        return mapping
    if isinstance(value, list):
        sequence = CommentedSeq(_attach_styles(element, {}, "") for element in value)
        sequence.fa.set_flow_style()
        return sequence
    if isinstance(value, str) and not _NAME_OR_PATH.fullmatch(value):
        return DoubleQuotedScalarString(value)
    return value
