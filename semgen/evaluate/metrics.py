"""The metrics that are weighted means over the held-out targets.

Their sums can be added across batches, and resampled, without storing any list.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from semgen.core.ragged import Ragged
from semgen.evaluate.item_metadata import POPULARITY_GROUPS, ItemMetadata

PADDING = -1  # pads a short list
ALL_TARGETS = ""  # the prefix of the recall over all targets

Terms = Iterator[tuple[str, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Outcome:
    """The lists of a batch of users, and their held-out targets."""

    lists: np.ndarray  # [users, longest]
    user: np.ndarray  # [targets]: a row of `lists`, ascending
    target: np.ndarray  # [targets]: distinct for each user
    leaf_rank: np.ndarray | None = None  # [targets], from 1
    levels_survived: np.ndarray | None = None  # [targets]
    is_eligible: np.ndarray | None = None  # [targets]: not seen, unavailable or filtered out
    # [targets] for each form of recall, by metric prefix. ALL_TARGETS defaults to 1.
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_targets(cls, lists: np.ndarray, targets: Ragged) -> Outcome:
        """Pair the padded `lists` with `targets`, a result of `build_targets`."""
        weights = {prefix: values.numpy() for prefix, values in targets.features.items()}
        return cls(lists, targets.owners.numpy(), targets.values.numpy(), weights=weights)

    @cached_property
    def rank(self) -> np.ndarray:
        """[targets]: the position in the user's list, from 1; infinite for a miss."""
        matches = self.lists[self.user] == self.target[:, None]
        return np.where(matches.any(1), matches.argmax(1) + 1, np.inf)

    @property
    def target_weight(self) -> np.ndarray:
        return self.weights.get(ALL_TARGETS, np.ones(len(self.target)))

    def normalize_by_user(self, weights: np.ndarray) -> np.ndarray:
        """Scale `weights` [targets] to a sum of 1 for each user who has a positive one."""
        totals = np.bincount(self.user, weights)[self.user]
        return weights / np.where(totals, totals, 1)


def iterate_recall_terms(outcome: Outcome, ks: Sequence[int]) -> Terms:
    """Yield the terms of the recalls of `outcome` that are means over users, at each of `ks`.

    See `iterate_metric_terms`.
    """
    for prefix, weights in {ALL_TARGETS: outcome.target_weight, **outcome.weights}.items():
        shares = outcome.normalize_by_user(weights)
        for k in ks:
            yield f"{prefix}recall_at_{k}", outcome.rank <= k, shares


def iterate_metric_terms(
    outcome: Outcome, item_metadata: ItemMetadata, ks: Sequence[int], depth: int
) -> Terms:
    """Yield (name, values, weights) for each metric of `outcome`; both arrays are [targets].

    The metric is the weighted mean of the values. List metrics are yielded for each of `ks`,
    survival for each of `depth` levels, and both for each group of `item_metadata`.
    """
    user, target, rank, weight = outcome.user, outcome.target, outcome.rank, outcome.target_weight
    share, total_weight = outcome.normalize_by_user(weight), np.bincount(user, weight)[user]
    ideal_rank = _rank_by_weight(user, weight)
    group_masks = {
        name: item_metadata.group[target] == index for index, name in enumerate(POPULARITY_GROUPS)
    }

    yield from iterate_recall_terms(outcome, ks)
    for k in ks:
        is_hit = rank <= k
        ideal_dcg = np.bincount(user, weight * (ideal_rank <= k) / np.log2(ideal_rank + 1))[user]
        yield f"ndcg_at_{k}", is_hit / np.log2(rank + 1) / ideal_dcg * total_weight, share
        yield f"tail_recall_at_{k}", is_hit, weight * item_metadata.is_tail[target]
        for name, is_member in group_masks.items():
            yield f"{name}_recall_at_{k}", is_hit, weight * is_member
        if len(item_metadata.value):
            values = is_hit * item_metadata.value[target]
            yield f"captured_value_at_{k}", values, np.ones(len(target))
        category_counts = _count_categories(outcome.lists[:, :k], item_metadata.category)
        yield f"diversity_at_{k}", category_counts[user] / k, share
        if len(item_metadata.boost_measure):
            means, counts = _average_by_list(outcome.lists[:, :k], item_metadata.boost_measure)
            yield f"boost_measure_at_{k}", means[user], share * counts[user]
        if outcome.leaf_rank is not None:
            is_node_hit, is_tail_node = outcome.leaf_rank <= k, item_metadata.is_tail_node[target]
            yield f"node_recall_at_{k}", is_node_hit, share
            yield f"node_tail_recall_at_{k}", is_node_hit, weight * is_tail_node

    # Survival measures pruning, so it excludes the targets that the pool may not list.
    if outcome.levels_survived is not None and outcome.is_eligible is not None:
        for level in range(1, depth + 1):
            survived = outcome.levels_survived >= level
            yield f"survival_at_level_{level}", survived, outcome.is_eligible
            for name, is_member in group_masks.items():
                yield f"{name}_survival_at_level_{level}", survived, is_member & outcome.is_eligible


def _rank_by_weight(user: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return each target's rank, from 1, among those of its `user`, by descending `weight`."""
    position = np.argsort(np.lexsort((-weight, user)))
    return position - np.searchsorted(user, user) + 1


def _average_by_list(lists: np.ndarray, item_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the number of the `item_values` in each of `lists` that are not NaN."""
    values = np.where(lists == PADDING, np.nan, item_values[lists])
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.nansum(values, axis=1) / np.maximum(counts, 1), counts


def _count_categories(lists: np.ndarray, item_categories: np.ndarray) -> np.ndarray:
    """Return the number of distinct categories in each of `lists`."""
    categories = np.sort(np.where(lists == PADDING, -1, item_categories[lists]), axis=1)
    return np.count_nonzero(np.diff(categories, axis=1, prepend=-1), axis=1)
