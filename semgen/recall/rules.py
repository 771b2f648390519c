"""A pool's item filter, `match` and `max_per` as arrays, for the code outside the search."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.search.protocol import NO_VALUE, UNMATCHED_VALUE


class Cap(NamedTuple):
    """One entry of `max_per`."""

    groups: np.ndarray  # [items], as in `Catalog.item_groups`
    limit: int


@dataclass(frozen=True)
class ItemRules:
    """Which items a list may hold. Match values are as in `Requests.match_values`."""

    allowed: np.ndarray  # [items] of bool
    masks: tuple[np.ndarray, ...] = ()  # as in `Catalog.match_masks`
    caps: tuple[Cap, ...] = ()

    @classmethod
    def from_pool(cls, catalog: Catalog, pool: PoolPlan) -> ItemRules:
        """Return the rules of `pool`, which share the arrays of `catalog`."""
        return cls(
            catalog.get_allowed_items(pool.item_filter).numpy(),
            tuple(catalog.match_masks[key].numpy() for key in pool.match),
            tuple(Cap(catalog.item_groups[key].numpy(), limit) for key, limit in pool.max_per),
        )

    def is_eligible(
        self, match_values: np.ndarray, users: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """Return whether each of `items` is allowed, and matches its row of `match_values`.

        `users` has those rows, and is broadcast with `items`.
        """
        result = self.allowed.take(items)
        for mask, values in zip(self.masks, match_values.T, strict=True):
            rows = values.take(users)
            data = mask.take(rows.clip(min=0) * mask.shape[1] + (items >> 3))
            is_set = (data >> (items & 7).astype(np.uint8) & 1).view(bool)
            result &= is_set & (rows != UNMATCHED_VALUE) | (rows == NO_VALUE)
        return result

    def list_eligible_items(self, match_values: tuple[int, ...]) -> np.ndarray:
        """Return the allowed items that match one user's `match_values`."""
        result = self.allowed.copy()
        for mask, row in zip(self.masks, match_values, strict=True):
            if row == UNMATCHED_VALUE:
                result[:] = False
            elif row != NO_VALUE:
                result &= np.unpackbits(mask[row], count=len(result), bitorder="little").view(bool)
        return np.flatnonzero(result)
