"""The columns of a pool's `match`, and the text form in which their values are compared."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

# pandas writes an integer column that has a null as 7.0, and a decimal 7 has a scale.
INTEGER_WITH_FRACTION = r"^(-?[0-9]+)\.0+$"


@dataclass(frozen=True)
class MatchColumn:
    """One entry of a pool's `match`. The field names are keys of match_columns.json."""

    user_column: str
    item_column: str
    values: list[str]  # that of each row of its mask in `Catalog.match_masks`


def format_scalar(value: Any) -> str | None:
    """Return `value` as the text that `sources.labels.format_scalar` gives in Spark."""
    if value is None or value != value:  # pandas has NaN for a null.
        return None
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return (text.lower() if isinstance(value, bool | np.bool_) else text.strip(" ")) or None


def format_match_value(value: Any) -> str | None:
    """Return `value` as the text that `sources.labels.format_match_value` gives in Spark."""
    text = format_scalar(value)
    return text and re.sub(INTEGER_WITH_FRACTION, r"\1", text)
