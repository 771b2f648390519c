"""Simulates catalogs and clicks. Needs only NumPy."""

from typing import NamedTuple

import numpy as np

CODEBOOK_SIZE, DEPTH, CATEGORY_COUNT = 256, 4, 200
SHAPES = ("even", "skewed")
_COLLISION_SHARE = 0.05
_NEIGHBORHOOD_SIZE = 200  # the items that one user prefers, consecutive in SID order


class ShopSize(NamedTuple):
    item_count: int
    user_count: int
    click_count: int

    def __str__(self) -> str:
        return str(tuple(self))  # as in the `input` of a result


def sample_zipf(rng: np.random.Generator, value_count: int, size: int) -> np.ndarray:
    """Draw `size` values below `value_count`, with P(v) roughly proportional to 1 / (v + 1)."""
    return ((value_count + 1.0) ** rng.random(size)).astype(np.int64) - 1


def simulate_sids(rng: np.random.Generator, item_count: int, shape: str) -> np.ndarray:
    """Return SIDs [item_count, DEPTH].

    If `shape` is "skewed", each prefix has a different Zipf distribution of codes, and some items
    duplicate another's SID. "counter" is "skewed" with a last code that only counts collisions.
    """
    if shape == "counter":
        return _count_collisions(simulate_sids(rng, item_count, "skewed"))
    if shape == "even":
        return rng.integers(CODEBOOK_SIZE, size=(item_count, DEPTH), dtype=np.int32)
    sids, prefix = np.empty((item_count, DEPTH), np.int32), np.zeros(item_count, np.int64)
    for level in range(DEPTH):
        offset = rng.integers(CODEBOOK_SIZE, size=1 << 20)[prefix % (1 << 20)]
        code_by_rank = rng.permutation(CODEBOOK_SIZE)
        rank = sample_zipf(rng, CODEBOOK_SIZE, item_count)
        sids[:, level] = code_by_rank[(rank + offset) % CODEBOOK_SIZE]
        prefix = prefix * CODEBOOK_SIZE + sids[:, level]
    collision_count = int(item_count * _COLLISION_SHARE)
    duplicates = sids[rng.integers(item_count, size=collision_count)]
    sids[rng.integers(item_count, size=collision_count)] = duplicates
    return sids


def _count_collisions(sids: np.ndarray) -> np.ndarray:
    """Replace the last code of `sids` by the item's index among those with its other codes."""
    prefix = np.ravel_multi_index(tuple(sids[:, :-1].T), (CODEBOOK_SIZE,) * (DEPTH - 1))
    order = prefix.argsort(stable=True)
    index = np.arange(len(sids)) - np.searchsorted(prefix[order], prefix[order])
    sids[order, -1] = index % CODEBOOK_SIZE
    return sids


class ClickSimulator:
    """Half of a user's clicks are near one item in SID order, so that a model can learn them."""

    def __init__(
        self, rng: np.random.Generator, sids: np.ndarray, user_count: int, shape: str
    ) -> None:
        self._rng, self._shape, self._item_count = rng, shape, len(sids)
        self._items_in_sid_order = np.lexsort(sids.T[::-1])
        self._indices_by_popularity = rng.permutation(len(sids))
        self._preferred_indices = self._sample_indices(user_count)
        activity = rng.lognormal(0, 0 if shape == "even" else 1, user_count)
        self._click_shares = activity / activity.sum()

    def sample_clicks(self, click_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the users and the items of `click_count` clicks, in random order."""
        rng, shares = self._rng, self._click_shares
        users = rng.permutation(np.arange(len(shares)).repeat(rng.multinomial(click_count, shares)))
        offsets = rng.integers(_NEIGHBORHOOD_SIZE, size=click_count)
        nearby = (self._preferred_indices[users] + offsets) % self._item_count
        indices = np.where(rng.random(click_count) < 0.5, nearby, self._sample_indices(click_count))
        return users, self._items_in_sid_order[indices]

    def _sample_indices(self, count: int) -> np.ndarray:
        """Draw `count` indices into the items in SID order."""
        if self._shape == "even":
            return self._rng.integers(self._item_count, size=count)
        return self._indices_by_popularity[sample_zipf(self._rng, self._item_count, count)]
