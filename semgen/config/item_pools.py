"""The defaults and the limits of a pool with `seed: item`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from semgen.core.search.spec import DecoderSpec

# By key: the only value that an item pool can have, and why.
_FIXED_VALUES: dict[str, tuple[Any, str]] = {
    "exclude_seen": (True, "a list excludes its own item, and no other"),
    "personalize": (False, "every list has α = gamma / 2"),
    "users": (None, "every available item gets a list, and `where` selects the listed items"),
    "match": ({}, "a list has no user whose values could be matched"),
    "refresh_days": (None, "every list is decoded in each run"),
    "min_kept_share": (0.9, "every list is decoded in each run"),
}


def build_item_pool_values(values: Mapping[str, Any], spec: DecoderSpec) -> dict[str, Any]:
    """Return the defaults of an item pool of `spec`; raise ValueError if `values` can't apply."""
    for key, (fixed, reason) in _FIXED_VALUES.items():
        if values.get(key, fixed) != fixed:
            raise ValueError(f"{key} can't be used with seed: item, as {reason}; remove it")
    # A diversity control would steer a list away from its item's codes and category.
    return {**spec.without_diversity, "exclude_seen": True, "personalize": False}
