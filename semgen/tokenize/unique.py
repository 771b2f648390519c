"""Makes SIDs unique by appending a code that stays within the codebook size."""

import logging

import numpy as np

from semgen.errors import InputError

log = logging.getLogger(__name__)


def assign_unique_sids(
    codes: np.ndarray, used_sids: np.ndarray, codebook_size: int, *, warn: bool = True
) -> np.ndarray:
    """Extend `codes` [items, levels] to SIDs [items, levels + 1], none of them in `used_sids`.

    An item gets the lowest free last code below `codebook_size`. If its prefix has none, it gets
    the next free SID in numerical order, with a warning if `warn`. Earlier rows have priority.
    """
    shape = (codebook_size,) * (codes.shape[1] + 1)
    item_count, capacity = len(codes) + len(used_sids), codebook_size ** len(shape)
    if item_count > capacity:
        raise InputError(
            f"{item_count:,} items need a SID, but the codebooks' capacity is {capacity:,}.\n"
            "Raise tokenize.levels or tokenize.codebook_size, and run `semgen tokenize --refit`."
        )
    # A key is a SID read as an integer in base `codebook_size`. A prefix key has last code 0.
    prefix_keys = np.ravel_multi_index(tuple(codes.T), shape[:-1]) * codebook_size
    order = np.argsort(prefix_keys, kind="stable")
    prefix_keys = prefix_keys[order]
    used_keys = np.sort(np.ravel_multi_index(tuple(used_sids.T), shape))

    rank_in_prefix = np.arange(len(prefix_keys)) - np.searchsorted(prefix_keys, prefix_keys)
    keys = _find_nth_free(_count_free_below(prefix_keys, used_keys) + rank_in_prefix, used_keys)
    is_overflow = keys >= prefix_keys + codebook_size
    if warn and is_overflow.any():
        log.warning(
            "%s items got a neighbouring SID, because more than %d items share their codes. "
            "Look for duplicate vectors or texts, or raise tokenize.levels and refit",
            f"{is_overflow.sum():,}",
            codebook_size,
        )
    if is_overflow.any():
        used_keys = np.sort(np.concatenate([used_keys, keys[~is_overflow]]))
        keys[is_overflow] = _probe_free_keys(prefix_keys[is_overflow], used_keys, capacity)
    return np.stack(np.unravel_index(keys[np.argsort(order)], shape), 1).astype(np.int32)


def _count_free_below(keys: np.ndarray, used_keys: np.ndarray) -> np.ndarray:
    return keys - np.searchsorted(used_keys, keys)


def _find_nth_free(ranks: np.ndarray, used_keys: np.ndarray) -> np.ndarray:
    return ranks + np.searchsorted(used_keys - np.arange(len(used_keys)), ranks, side="right")


def _probe_free_keys(keys: np.ndarray, used_keys: np.ndarray, capacity: int) -> np.ndarray:
    """Apply vectorized linear probing to sorted `keys`, shifting down to stay below `capacity`."""
    index = np.arange(len(keys))
    start = np.maximum.accumulate(_count_free_below(keys, used_keys) - index)
    max_start = capacity - len(used_keys) - len(keys)
    return _find_nth_free(np.minimum(start, max_start) + index, used_keys)
