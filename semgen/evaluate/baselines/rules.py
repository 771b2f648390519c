"""Applies a pool's `match` and `max_per` to the lists of its baselines."""

from dataclasses import dataclass, replace

import numba
import numpy as np
from scipy.sparse import csr_array

from semgen.core.search.protocol import NO_VALUE, UNMATCHED_VALUE
from semgen.evaluate.metrics import PADDING
from semgen.recall.rules import ItemRules


@dataclass(frozen=True)
class UserRules:
    """A pool's `rules`, for the users of one batch."""

    rules: ItemRules
    match_values: np.ndarray  # [users, match columns]

    def select_users(self, rows: np.ndarray) -> UserRules:
        """Return the rules for the users at `rows`."""
        return replace(self, match_values=self.match_values[rows])

    def count_fill_items(self, k: int) -> int:
        """Return how many mutually compatible items can complete any list to `k` items.

        Each item of the list can displace one of them for each cap.
        """
        return k * max(len(self.rules.caps), 1)

    def select_greedily(self, ordered_items: np.ndarray, excluded: csr_array, k: int) -> np.ndarray:
        """Return the padded lists [users, `k`]: in turn, each item that the rules still permit.

        `ordered_items` is [users or 1, width], with any `PADDING`. `excluded` is [users, items].
        """
        masks, caps, item_count = self.rules.masks, self.rules.caps, len(self.rules.allowed)
        return _select_greedily(
            np.ascontiguousarray(ordered_items, np.int64),
            excluded.indptr.astype(np.int64),
            excluded.indices.astype(np.int64),
            masks or (np.empty((0, 0), np.uint8),),  # Numba can't index an empty tuple.
            np.ascontiguousarray(self.match_values),
            np.array([cap.groups for cap in caps], np.int32).reshape(len(caps), item_count),
            np.array([cap.limit for cap in caps], np.int64),
            k,
        )


@numba.njit
def _select_greedily(
    ordered_items: np.ndarray,
    excluded_offsets: np.ndarray,
    excluded_items: np.ndarray,
    masks: tuple[np.ndarray, ...],
    match_values: np.ndarray,
    groups: np.ndarray,
    limits: np.ndarray,
    k: int,
) -> np.ndarray:
    lists = np.full((len(match_values), k), PADDING)
    excluding_user = np.full(groups.shape[1], -1, np.int32)
    # [caps, groups + 1]. Group −1 is the last column, and has no limit.
    counts = np.zeros((len(limits), groups.shape[1] + 1), np.int32)
    for user in range(len(match_values)):
        if (match_values[user] == UNMATCHED_VALUE).any():
            continue
        excluding_user[excluded_items[excluded_offsets[user] : excluded_offsets[user + 1]]] = user
        length = 0
        for item in ordered_items[user % len(ordered_items)]:
            is_permitted = item != PADDING and excluding_user[item] != user
            for column in range(match_values.shape[1]):
                row = match_values[user, column]
                if is_permitted and row != NO_VALUE:
                    is_permitted = masks[column][row, item >> 3] >> (item & 7) & 1 == 1
            for cap in range(len(limits)):
                if is_permitted and groups[cap, item] >= 0:
                    is_permitted = counts[cap, groups[cap, item]] < limits[cap]
            if is_permitted:
                for cap in range(len(limits)):
                    counts[cap, groups[cap, item]] += 1
                lists[user, length] = item
                length += 1
                if length == k:
                    break
        for item in lists[user, :length]:
            for cap in range(len(limits)):
                counts[cap, groups[cap, item]] = 0
    return lists
