"""Sums the co-visits of click sequences one item at a time, so that no pair is ever stored."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numba
import numpy as np

from semgen.core import trend_schema as schema

_ITEMS_PER_BLOCK = 10_000


@dataclass(frozen=True)
class SimilarItems:
    """For each of `items`, the slice of `others` and `similarities` between two `offsets`."""

    items: np.ndarray
    offsets: np.ndarray
    others: np.ndarray  # most similar first; of equally similar ones, the lowest index
    similarities: np.ndarray


def select_similar_items(
    items: np.ndarray, weights: np.ndarray, lengths: np.ndarray, item_count: int
) -> Iterator[SimilarItems]:
    """Yield the most similar items of each item that has a co-visit, in at least one block.

    `items` (below `item_count`) and their integer `weights` are the clicks of consecutive users,
    oldest first. `lengths` has each user's click count. A pair has the weight of its later click.
    """
    items, users = items.astype(np.int32), np.repeat(np.arange(len(lengths)), lengths)
    degrees = _compute_degrees(items, weights, users, item_count)
    paired_items = np.flatnonzero(degrees).astype(np.int32)
    mean_degree = degrees.sum() / max(len(paired_items), 1)
    roots = np.sqrt(degrees + schema.DEGREE_SMOOTHING * mean_degree)
    clicks_by_item = np.argsort(items)
    click_offsets = _compute_offsets(np.bincount(items, minlength=item_count))
    sums = np.zeros(item_count, np.int64)
    for block in np.array_split(paired_items, len(paired_items) // _ITEMS_PER_BLOCK + 1):
        shape = (len(block), schema.COVISITS_PER_ITEM)
        others, scores = np.zeros(shape, np.int32), np.zeros(shape)
        _select_top_scores(
            (items, weights, users),
            (clicks_by_item, click_offsets),
            schema.COVISIT_DISTANCE,
            roots,
            sums,
            block,
            others,
            scores,
        )
        is_filled = scores > 0
        # An item's own root is a common factor, so it is applied after the selection.
        similarities = (scores / roots[block, None]).astype(np.float32)
        offsets = _compute_offsets(is_filled.sum(1))
        yield SimilarItems(block, offsets, others[is_filled], similarities[is_filled])


def _compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)


def _compute_degrees(
    items: np.ndarray, weights: np.ndarray, users: np.ndarray, item_count: int
) -> np.ndarray:
    click_degrees, degrees = np.zeros_like(weights), np.zeros(item_count, np.int64)
    for gap in range(1, schema.COVISIT_DISTANCE + 1):
        is_pair = (users[gap:] == users[:-gap]) & (items[gap:] != items[:-gap])
        pair_weights = np.where(is_pair, weights[gap:], 0)
        click_degrees[gap:] += pair_weights
        click_degrees[:-gap] += pair_weights
    np.add.at(degrees, items, click_degrees)
    return degrees


@numba.njit(nogil=True, error_model="numpy")
def _select_top_scores(
    clicks: tuple[np.ndarray, np.ndarray, np.ndarray],
    item_index: tuple[np.ndarray, np.ndarray],
    distance: int,
    roots: np.ndarray,
    sums: np.ndarray,
    block: np.ndarray,
    others: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `others` and the zeroed `scores` [`block`, k], by descending pair weight / root.

    `sums` is scratch space with a zero for each item, which it is again on return.
    """
    (items, weights, users), (clicks_by_item, click_offsets) = clicks, item_index
    touched, last = np.empty_like(sums), scores.shape[1] - 1
    for row, item in enumerate(block):
        touched_count = 0
        for click in clicks_by_item[click_offsets[item] : click_offsets[item + 1]]:
            for nearby in range(max(click - distance, 0), min(click + distance + 1, len(items))):
                other, weight = items[nearby], weights[max(click, nearby)]
                if users[nearby] == users[click] and other != item and weight > 0:
                    if sums[other] == 0:
                        touched[touched_count] = other
                        touched_count += 1
                    sums[other] += weight
        for other in touched[:touched_count]:
            score, rank = sums[other] / roots[other], last + 1
            sums[other] = 0
            while rank > 0 and (
                score > scores[row, rank - 1]
                or (score == scores[row, rank - 1] and other < others[row, rank - 1])
            ):
                rank -= 1
                if rank < last:
                    scores[row, rank + 1] = scores[row, rank]
                    others[row, rank + 1] = others[row, rank]
            if rank <= last:
                scores[row, rank], others[row, rank] = score, other


with suppress(RuntimeError):  # No directory is writable, so each process compiles the kernel.
    _select_top_scores.enable_caching()
