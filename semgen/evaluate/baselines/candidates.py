"""Selects each user's top k from sparse scores, and fills short lists in a fixed order."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_array

from semgen.evaluate.metrics import PADDING

_MAX_CHUNK_CELLS = 1_000_000  # of each [users, width] matrix


class FillOrder:
    """The `allowed` [items] among `ordered_items`. The order also breaks ties between scores."""

    def __init__(self, ordered_items: np.ndarray, allowed: np.ndarray) -> None:
        self.items = ordered_items[allowed[ordered_items]]
        self.rank = np.full(len(allowed), -1)  # -1 for an item that is not allowed
        self.rank[self.items] = np.arange(len(self.items))


class Candidates:
    """The items that can be in each user's top `k`, as padded rows in the order of `fill_order`.

    They are the allowed entries of `patterns`, and as many items from the start of `fill_order`
    as leave `k` after removing `excluded`. All the matrices are [users, items].
    """

    def __init__(
        self, patterns: Iterable[csr_array], excluded: csr_array, fill_order: FillOrder, k: int
    ) -> None:
        self._fill_order = fill_order
        allowed_count = len(fill_order.items)
        fill_counts = np.minimum(np.diff(excluded.indptr) + k, allowed_count)
        fill_users, fill_ranks = np.nonzero(np.arange(fill_counts.max()) < fill_counts[:, None])
        keys = [fill_users * allowed_count + fill_ranks]
        keys += [self._pack_entries(pattern)[0] for pattern in patterns]
        sorted_keys = np.sort(np.concatenate(keys))
        self._keys = sorted_keys[np.diff(sorted_keys, prepend=-1) > 0]

        users, ranks = np.divmod(self._keys, allowed_count)
        lengths = np.bincount(users)
        is_candidate = np.arange(lengths.max()) < lengths[:, None]
        self._cells = np.flatnonzero(is_candidate)
        self.items = np.full(is_candidate.shape, PADDING)  # [users, width]
        self.items[is_candidate] = fill_order.items[ranks]
        self._is_eligible = is_candidate & (self.gather_scores(excluded) == 0)
        self._k = min(k, self.items.shape[1])

    def gather_scores(self, scores: csr_array) -> np.ndarray:
        """Return [users, width]: the value of each candidate in `scores` [users, items]."""
        keys, values = self._pack_entries(scores)
        index = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        is_candidate = self._keys[index] == keys
        gathered = np.zeros(self.items.size)
        gathered[self._cells[index[is_candidate]]] = values[is_candidate]
        return gathered.reshape(self.items.shape)

    def select_top_items(self, scores: np.ndarray) -> np.ndarray:
        """Return the lists [users, at most k], by the non-negative `scores` [users, width]."""
        scores = np.where(self._is_eligible, scores, -1)
        threshold = np.partition(scores, -self._k)[:, -self._k, None]
        is_above, is_tied = scores > threshold, scores == threshold
        tie_counts = self._k - np.count_nonzero(is_above, axis=1, keepdims=True)
        is_selected = is_above | (is_tied & (is_tied.cumsum(1, np.int32) <= tie_counts))
        cells = np.flatnonzero(is_selected).reshape(-1, self._k)
        cells = np.take_along_axis(cells, np.argsort(-scores.take(cells), stable=True), 1)
        return np.where(self._is_eligible.take(cells), self.items.take(cells), PADDING)

    def sort_items(self, scores: np.ndarray) -> np.ndarray:
        """Return each user's row of `items`, by descending `scores` [users, width]."""
        return np.take_along_axis(self.items, np.argsort(-scores, stable=True), 1)

    def _pack_entries(self, matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the (user, rank) keys and the values of the allowed entries of `matrix`."""
        entries = matrix.tocoo()
        ranks = self._fill_order.rank[entries.col]
        keys = entries.row.astype(np.int64) * len(self._fill_order.items) + ranks
        return keys[ranks >= 0], entries.data[ranks >= 0]


def iterate_chunks(widths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of `widths` [users] in chunks of similar width and of bounded area."""
    rows = np.argsort(widths, stable=True)
    while len(rows):
        areas = widths[rows] * np.arange(1, len(rows) + 1)
        row_count = max(int(np.searchsorted(areas, _MAX_CHUNK_CELLS, side="right")), 1)
        yield rows[:row_count]
        rows = rows[row_count:]
