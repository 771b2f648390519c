"""The trend statistics of a sample at past cutoffs. `stats` computes a run's in Spark."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import torch
from scipy import sparse

from semgen.core import trend_schema as schema
from semgen.core.history_schema import TIME
from semgen.core.ragged import Ragged, compute_offsets, take
from semgen.core.trends import ItemTrends
from semgen.training.workers import WorkerGroup


def compute_past_trends(
    sequences: Ragged,
    item_count: int,
    cutoffs: Iterable[int],
    sampled_share: float = 1.0,
    group: WorkerGroup | None = None,
) -> dict[int, ItemTrends]:
    """Return the trends of `item_count` items at each of `cutoffs`, from the earlier `sequences`.

    The users are in random order, and are the `sampled_share` of all users. Each cutoff decays the
    sums of the one before and adds the clicks since, so a click is read once. The trends describe
    the sequences of all the workers of `group`, and each of them gets the same.
    """
    group = group or WorkerGroup()
    items, times = sequences.values.numpy(), sequences.features[TIME].numpy()
    covisit_items, covisit_times, position = _sample_covisit_clicks(sequences, group)
    ascending = sorted(set(cutoffs))
    interval = np.searchsorted(ascending, times, side="right")
    covisit_interval = np.searchsorted(ascending, covisit_times, side="right")
    half_lives = np.array(schema.HALF_LIFE_DAYS)
    counts = np.zeros((item_count, len(half_lives)))
    weights = sparse.csr_array((item_count, item_count), dtype=np.float32)
    trends, previous = {}, min(ascending, default=0)
    for index, cutoff in enumerate(ascending):
        new = np.flatnonzero(interval == index)
        age_days = (cutoff - times[new]) / schema.MICROS_PER_DAY
        elapsed_days = (cutoff - previous) / schema.MICROS_PER_DAY
        counts *= np.exp2(-elapsed_days / half_lives)
        for column, half_life in enumerate(half_lives):
            counts[:, column] += np.bincount(items[new], np.exp2(-age_days / half_life), item_count)
        weights *= 2 ** (-elapsed_days / schema.COVISIT_HALF_LIFE_DAYS)
        later = np.flatnonzero(covisit_interval == index)
        age_days = (cutoff - covisit_times[later]) / schema.MICROS_PER_DAY
        weights += _sum_pairs(covisit_items, position, later, age_days, item_count)
        scaled_counts = group.sum_tensors(torch.from_numpy(counts / sampled_share)).float()
        trends[cutoff] = ItemTrends(torch.tensor(cutoff), scaled_counts, *_select_similar(weights))
        previous = cutoff
    return trends


def _sample_covisit_clicks(sequences: Ragged, group: WorkerGroup) -> list[np.ndarray]:
    """Return the item, time and index among its user's of MAX_COVISIT_CLICKS clicks at most.

    They are the first of the `sequences` of each worker of `group`.
    """
    count = min(group.compute_part(schema.MAX_COVISIT_CLICKS), len(sequences.values))
    position = torch.arange(count) - take(sequences.offsets, sequences.owners[:count])
    columns = (sequences.values[:count], sequences.features[TIME][:count], position)
    return [group.concatenate_tensors(column).numpy() for column in columns]


def _sum_pairs(
    items: np.ndarray, position: np.ndarray, later: np.ndarray, age_days: np.ndarray, size: int
) -> sparse.csr_array:
    """Return the symmetric weights [`size`, `size`] of the pairs that end at the clicks `later`."""
    row, gap = np.nonzero(position[later, None] > np.arange(schema.COVISIT_DISTANCE))
    first, second = items[later[row] - gap - 1], items[later[row]]
    weight = np.exp2(-age_days / schema.COVISIT_HALF_LIFE_DAYS).astype(np.float32)[row]
    is_pair = first != second
    pairs = (first[is_pair], second[is_pair])
    matrix = sparse.csr_array((weight[is_pair], pairs), shape=(size, size))
    return matrix + matrix.T


def _select_similar(weights: sparse.csr_array) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return the co-visit fields of `ItemTrends` for the symmetric `weights`."""
    degree, lengths = weights.sum(1), np.diff(weights.indptr)
    mean_degree = degree.sum() / max(np.count_nonzero(lengths), 1)
    root = np.sqrt(degree + schema.DEGREE_SMOOTHING * mean_degree).astype(np.float32)
    row = np.repeat(np.arange(len(lengths)), lengths)
    similarity = weights.data / (root[row] * root[weights.indices])
    # The bits of a positive float sort as the float does.
    order = np.argsort((row << 32) - similarity.view(np.int32))
    kept = order[np.arange(len(row)) - weights.indptr[row] < schema.COVISITS_PER_ITEM]
    return (
        compute_offsets(torch.from_numpy(lengths.clip(max=schema.COVISITS_PER_ITEM))),
        torch.from_numpy(weights.indices[kept]).int(),
        torch.from_numpy(similarity[kept]),
    )
