"""Parses YAML and overrides, and reports errors without quoting values.

It uses PyYAML, as the Airflow DAG does for the same file. ruamel.yaml reads some documents
differently even as YAML 1.1: `n` is false there, and `{where:}` has the key "where:".
"""

import re
from typing import Any

import yaml

from semgen.errors import InputError

# Only the keys of `boosts` and `events` are the user's own text.
_OVERRIDE_KEY = re.compile(r"[^\s:]*|[^\s:]+\.(boosts|events)\..+")


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects a duplicate key, which would silently drop a pool."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, value in node.value:
            # `{password:text}` is a key with no value, which a validation error would quote.
            if re.search(r":.", str(key.value)) and value.value == "" and not value.style:
                problem = "a colon must be followed by a space"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            if str(key.value) in names:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
            names.add(str(key.value))
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parse the YAML document `text`. `origin` names its file or option in an `InputError`."""
    # PyYAML's messages quote the line, which may contain a credential.
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = _strip_values(str(error.problem))
        raise InputError(f"{origin}{line} is not valid YAML: {problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except (KeyError, AttributeError):  # from !!bool and !!timestamp
        raise InputError(f"{origin} is not valid YAML: a value doesn't match its tag.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {_strip_values(str(error))}.") from None


def split_override(override: str) -> tuple[str, str]:
    """Split `override`, of the form `key.path=value`, into its key and value."""
    key, equals, value = override.partition("=")
    if not (equals and _OVERRIDE_KEY.fullmatch(key.strip())):
        name = re.split(r"[^\w.-]", key.strip())[0]  # The rest may be a credential.
        raise InputError(f"--set {name} has no value. Write it as key.path=value.")
    return key, value


def _strip_values(message: str) -> str:
    """Remove the parts of the document that the parser's `message` quotes."""
    # A secret that starts with * or ! is parsed as an alias or a tag.
    message = re.sub(r"""(alias|tag|handle) ['"].*['"]""", r"\1; put the value in quotes", message)
    return re.sub(r"""(:| from) ['"].*""", "", message)
