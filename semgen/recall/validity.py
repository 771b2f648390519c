"""Validates decoded lists, independently of the search that produced them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from semgen.core.ragged import Ragged
from semgen.recall.rules import ItemRules

_PADDING = -1
_CACHED_COUNTS = 1 << 14

# For some of the caps: the cap's index, and the groups that have reached its limit.
_FullGroups = tuple[tuple[int, tuple[int, ...]], ...]


class ListValidator:
    """Checks lists of at most `k` items against `rules`."""

    def __init__(self, rules: ItemRules, k: int) -> None:
        self.rules, self.k = rules, k
        self._count_open_items = lru_cache(_CACHED_COUNTS)(self._scan_open_items)
        # A list is usually short because of one cap, and its full groups then recur across users.
        indices = sorted(range(len(rules.caps)), key=lambda index: rules.caps[index].groups.max())
        single_caps = [[index] for index in indices] if len(indices) > 1 else []
        self._cap_subsets = [*single_caps, indices]

    def validate(
        self, lists: Ragged, scores: np.ndarray, excluded: Ragged, match_values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each of `lists` is valid, and whether it is full.

        A valid list has at most k distinct items with finite `scores`. They are eligible under its
        row of `match_values`, within every cap, and not in its row of `excluded`. A list is full
        if it has k items, or if no item could be added to it.
        """
        items, lengths = lists.values.numpy(), lists.lengths.numpy()
        users = np.repeat(np.arange(len(lists)), lengths)
        is_valid = lengths <= self.k
        is_usable = self.rules.is_eligible(match_values, users, items) & np.isfinite(scores)
        is_valid[users[~is_usable]] = False
        sorted_items = _sort_rows(items, lengths)
        is_valid &= ~_find_repeats(sorted_items, 1).any(1)
        is_valid[_find_rows_with_any(sorted_items, excluded)] = False
        sorted_groups = [_sort_rows(cap.groups.take(items), lengths) for cap in self.rules.caps]
        for cap, groups in zip(self.rules.caps, sorted_groups, strict=True):
            is_valid &= ~_find_repeats(groups, cap.limit).any(1)

        is_full = lengths >= self.k
        if not is_full.all():
            used_pairs = np.concatenate([_pack_pairs(lists), _pack_pairs(excluded)])
            self._mark_maximal_lists(is_full, used_pairs, sorted_groups, match_values)
        return is_valid, is_full

    def _mark_maximal_lists(
        self,
        is_full: np.ndarray,
        used_pairs: np.ndarray,
        sorted_groups: Sequence[np.ndarray],
        match_values: np.ndarray,
    ) -> None:
        """Set `is_full` for each list whose open items are all in `used_pairs`.

        An item is open if it is eligible and in no full group. `used_pairs` has the listed and the
        excluded items.
        """
        pairs = np.sort(used_pairs[~is_full[used_pairs >> 32]])
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        users, items = pairs >> 32, pairs & 0xFFFFFFFF
        is_eligible = self.rules.is_eligible(match_values, users, items)
        full_groups, is_blocked = [], []
        for cap, groups in zip(self.rules.caps, sorted_groups, strict=True):
            rows, columns = np.nonzero(_find_repeats(groups, cap.limit - 1))
            values = groups[rows, columns]
            is_blocked.append(np.isin(users << 32 | cap.groups[items], rows << 32 | values))
            full_groups.append((values, np.searchsorted(rows, np.arange(len(is_full) + 1))))

        for subset in self._cap_subsets:
            is_open = np.logical_and.reduce([is_eligible, *(~is_blocked[cap] for cap in subset)])
            used_counts = np.bincount(users[is_open], minlength=len(is_full))
            for user in np.flatnonzero(~is_full).tolist():
                key = tuple(
                    (cap, tuple(values[offsets[user] : offsets[user + 1]].tolist()))
                    for cap, (values, offsets) in enumerate(full_groups)
                    if cap in subset
                )
                open_count = self._count_open_items(tuple(match_values[user].tolist()), key)
                is_full[user] = open_count == used_counts[user]

    def _scan_open_items(self, match_values: tuple[int, ...], full_groups: _FullGroups) -> int:
        items = self.rules.list_eligible_items(match_values)
        for cap, groups in full_groups:
            items = items[~np.isin(self.rules.caps[cap].groups.take(items), groups)]
        return len(items)


def _sort_rows(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return int32 [rows, max length]: `values` in rows of `lengths`, padded and then sorted."""
    width = max(int(lengths.max(initial=0)), 1)
    if len(values) == len(lengths) * width:
        rows = values.astype(np.int32).reshape(-1, width)
    else:
        rows = np.full((len(lengths), width), _PADDING, np.int32)
        rows[np.arange(width) < lengths[:, None]] = values
    rows.sort()
    return rows


def _find_repeats(sorted_rows: np.ndarray, distance: int) -> np.ndarray:
    """Return a mask of the non-negative entries that recur `distance` columns later."""
    later = sorted_rows[:, distance:]
    return (sorted_rows[:, : later.shape[1]] == later) & (later >= 0)


def _find_rows_with_any(sorted_rows: np.ndarray, queries: Ragged) -> np.ndarray:
    """Return the indices of the `sorted_rows` that hold a value of their row of `queries`."""
    keys = ((np.arange(len(sorted_rows))[:, None] << 32) + sorted_rows).ravel()
    pairs = _pack_pairs(queries)
    return pairs[keys.take(np.searchsorted(keys, pairs), mode="clip") == pairs] >> 32


def _pack_pairs(rows: Ragged) -> np.ndarray:
    return np.repeat(np.arange(len(rows)) << 32, rows.lengths.numpy()) | rows.values.numpy()
