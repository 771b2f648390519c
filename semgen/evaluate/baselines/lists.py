"""Builds the lists of the baselines. Each baseline is a weighted sum of the same terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.sparse import csr_array

from semgen.core.history_schema import TIME
from semgen.core.ragged import Ragged
from semgen.evaluate.baselines.candidates import Candidates, FillOrder, iterate_chunks
from semgen.evaluate.baselines.settings import Blend
from semgen.evaluate.baselines.statistics import BaselineStatistics, Popularity
from semgen.evaluate.metrics import PADDING
from semgen.run_date import MICROS_PER_DAY
lazy from semgen.evaluate.baselines.rules import UserRules  # It imports Numba.


@dataclass(frozen=True)
class ListBuilder:
    """Lists `k` of the `allowed` [items]. `popularity` breaks ties, and so fills short lists.

    `rules` has a row for each user of the histories. A list is then selected greedily from the
    items that the user's clicks score, and from the popular ones that the rules permit.
    """

    popularity: Popularity
    statistics: BaselineStatistics
    allowed: np.ndarray
    k: int
    rules: UserRules | None = None

    def build_lists(self, blend: Blend, history: Ragged, excluded: Ragged) -> np.ndarray:
        """Return the padded lists [users, at most k] of `blend`; see `iterate_lists`."""
        lists = np.full((len(history), min(self.k, len(self.allowed))), PADDING)
        for rows, _, chunk in self.iterate_lists([blend], history, excluded):
            lists[rows, : chunk.shape[1]] = chunk
        return lists

    def iterate_lists(
        self, blends: Sequence[Blend], history: Ragged, excluded: Ragged
    ) -> Iterator[tuple[np.ndarray, Blend, np.ndarray]]:
        """Yield (user rows, blend, padded lists) for each chunk of users and each of `blends`.

        `history` has each user's clicks, oldest first, with their times. No list holds an item of
        the user's row of `excluded`. The blends share the computation of their terms.
        """
        fill_order = FillOrder(self.popularity.order, self.allowed)
        pair_counts = self._count_pairs(blends)
        widths = np.bincount(
            history.owners.numpy(), pair_counts[history.values.numpy()], len(history)
        )
        if self.rules:
            widths = widths + self.rules.count_fill_items(self.k)
        widths = np.minimum(widths + excluded.lengths.numpy() + self.k, len(self.allowed))
        for rows in iterate_chunks(widths):
            index = torch.from_numpy(rows)
            rules = self.rules.select_users(rows) if self.rules else None
            chunk_lists = self._iterate_chunk_lists(
                blends, history.select_rows(index), excluded.select_rows(index), fill_order, rules
            )
            for blend, lists in zip(blends, chunk_lists, strict=True):
                yield rows, blend, lists

    def _count_pairs(self, blends: Sequence[Blend]) -> np.ndarray:
        """Return [items]: how many candidates a click on the item can add under `blends`."""
        counts = np.ones(len(self.allowed))
        if any(blend.covisitation_weight for blend in blends):
            counts += np.diff(self.statistics.covisitation.indptr)
        if any(blend.successor_weight for blend in blends):
            counts += np.diff(self.statistics.successors.indptr)
        return counts

    def _iterate_chunk_lists(
        self,
        blends: Sequence[Blend],
        history: Ragged,
        excluded: Ragged,
        fill_order: FillOrder,
        rules: UserRules | None,
    ) -> Iterator[np.ndarray]:
        item_count, shares = len(self.allowed), self.popularity.shares
        clicks, ages = _to_matrix(history, item_count), _compute_ages(history)
        successors = _to_matrix(history.keep_last(1), item_count) @ self.statistics.successors
        patterns = []
        if any(blend.repeat_weight for blend in blends):
            patterns.append(clicks)
        if any(blend.covisitation_weight for blend in blends):
            patterns.append(clicks @ self.statistics.covisitation)
        if any(blend.successor_weight for blend in blends):
            patterns.append(successors)
        exclusions = _to_matrix(excluded, item_count)
        if rules:
            fill_count = rules.count_fill_items(self.k)
            fill = rules.select_greedily(fill_order.items[None], exclusions, fill_count)
            users, columns = np.nonzero(fill != PADDING)
            patterns.append(
                csr_array((np.ones(len(users)), (users, fill[users, columns])), clicks.shape)
            )
        candidates = Candidates(patterns, exclusions, fill_order, self.k)
        popular_scores = shares[candidates.items]

        @cache
        def sum_clicks(
            half_life_days: float, is_covisitation: bool
        ) -> tuple[csr_array, np.ndarray]:
            sums = _to_matrix(history, item_count, np.exp2(-ages / half_life_days))
            if is_covisitation:
                sums = sums @ self.statistics.covisitation
            return sums, candidates.gather_scores(sums)

        @cache
        def score_term(half_life_days: float, exponent: float, is_covisitation: bool) -> np.ndarray:
            sums, gathered = sum_clicks(half_life_days, is_covisitation)
            factors = shares**exponent
            totals = sums @ factors
            return gathered * factors[candidates.items] / np.where(totals, totals, 1)[:, None]

        for blend in blends:
            scores = blend.popular_weight * popular_scores
            if blend.repeat_weight:
                scores += blend.repeat_weight * score_term(
                    blend.repeat_half_life_days, blend.repeat_exponent, is_covisitation=False
                )
            if blend.covisitation_weight:
                scores += blend.covisitation_weight * score_term(
                    blend.covisitation_half_life_days,
                    blend.covisitation_exponent,
                    is_covisitation=True,
                )
            if blend.successor_weight:
                scores += blend.successor_weight * candidates.gather_scores(successors)
            if rules:
                k = min(self.k, item_count)
                yield rules.select_greedily(candidates.sort_items(scores), exclusions, k)
            else:
                yield candidates.select_top_items(scores)


def _compute_ages(history: Ragged) -> np.ndarray:
    """Return the days from each click of `history` to its user's last.

    The terms are normalized for each user, so ages at the cutoff would give the same scores.
    """
    times = history.features[TIME].numpy()
    last_index = history.offsets.numpy()[1:][history.owners.numpy()] - 1
    return (times[last_index] - times) / MICROS_PER_DAY


def _to_matrix(rows: Ragged, item_count: int, weights: np.ndarray | None = None) -> csr_array:
    """Return [users, `item_count`]: the sum of `weights` (default: 1) on each item of `rows`."""
    weights = np.ones(len(rows.values)) if weights is None else weights
    return csr_array((weights, (rows.owners.numpy(), rows.values.numpy())), (len(rows), item_count))
