"""Chooses the settings of the baselines by their Recall@k on a sample of users."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pyarrow as pa
import torch

from semgen.core.ragged import Ragged
from semgen.core.search.exclusion import select_excluded_items
from semgen.core.search.spec import ExcludeSeen
from semgen.evaluate.baselines.lists import ListBuilder
from semgen.evaluate.baselines.settings import (
    BLEND,
    COVISITATION,
    RECENT_POPULAR,
    REPEAT,
    Blend,
    Heuristic,
)
from semgen.evaluate.baselines.statistics import BaselineStatistics
from semgen.evaluate.held_out_users import HeldOutUsers
from semgen.evaluate.metrics import Outcome, iterate_recall_terms
lazy from semgen.evaluate.baselines.rules import UserRules  # It imports Numba.

# Of equally good values, the first is chosen.
POPULAR_HALF_LIFE_DAYS = (
    *(365, 90, 30, 14, 7, 4, 2, 1),
    *(hours / 24 for hours in (12, 6, 3, 1.5, 0.75, 0.5)),
)
HISTORY_HALF_LIFE_DAYS = (480, 120, 30, 4, 0.25)
REPEAT_EXPONENTS = (0, 0.25, 0.5)
COVISITATION_EXPONENTS = (0.5, 0.25, 1)
REPEAT_WEIGHTS = (0, 0.01, 0.1, 0.3, 1, 3, 30)  # beside a popular_weight of 1
COVISITATION_WEIGHTS = (0, 0.1, 0.3, 1, 3, 10)

_POPULAR = Blend(popular_weight=1)
_FIXED_HISTORY_HALF_LIFE_DAYS = 120


@dataclass(frozen=True)
class TuningSample:
    """Users with their targets in one horizon, and the statistics at its start."""

    users: HeldOutUsers
    statistics: BaselineStatistics  # with each of POPULAR_HALF_LIFE_DAYS
    rows: pa.Table | None = None  # from which `users` was parsed, with any match columns


@dataclass(frozen=True)
class _Trial:
    heuristic: Heuristic
    recall: float


def tune_heuristics(
    sample: TuningSample,
    exclude_seen_options: Sequence[ExcludeSeen],
    allowed: np.ndarray,
    k: int,
    rules: UserRules | None = None,
) -> dict[str, Heuristic]:
    """Return each tuned baseline, by name, for lists of `k` of the `allowed` [items].

    Each takes the one of `exclude_seen_options` that is best on `sample`, or of equals the first.
    `rules` are those of the users of `sample`.
    """
    trials = [
        _tune_with_exclusion(sample, option, allowed, k, rules) for option in exclude_seen_options
    ]
    return {name: _select_best([trial[name] for trial in trials]).heuristic for name in trials[0]}


def build_fixed_heuristics(
    exclude_seen: ExcludeSeen, popular_half_life_days: float
) -> dict[str, Heuristic]:
    """Return the baselines of `tune_heuristics` for clicks that have no horizon to tune on."""
    repeat = _build_repeat(_FIXED_HISTORY_HALF_LIFE_DAYS, REPEAT_EXPONENTS[0])
    covisitation = _build_covisitation(_FIXED_HISTORY_HALF_LIFE_DAYS, COVISITATION_EXPONENTS[0])
    blends = {
        RECENT_POPULAR: _POPULAR,
        REPEAT: repeat,
        COVISITATION: covisitation,
        BLEND: _combine_terms(repeat, covisitation, 1, 1),
    }
    return {
        name: Heuristic(blend, exclude_seen, popular_half_life_days)
        for name, blend in blends.items()
    }


def _tune_with_exclusion(
    sample: TuningSample,
    exclude_seen: ExcludeSeen,
    allowed: np.ndarray,
    k: int,
    rules: UserRules | None = None,
) -> dict[str, _Trial]:
    """Tune the popular half-life, then each personal term with it, then the blend's weights."""
    users, statistics = sample.users, sample.statistics
    excluded = select_excluded_items(users.seen, exclude_seen)

    def search_grid(half_life: float, blends: Sequence[Blend]) -> _Trial:
        builder = ListBuilder(statistics.popularity[half_life], statistics, allowed, k, rules)
        recalls = _compute_recalls(builder, blends, users, excluded)
        best = max(blends, key=recalls.__getitem__)
        return _Trial(Heuristic(best, exclude_seen, half_life, is_tuned=True), recalls[best])

    popular_trials = {days: search_grid(days, [_POPULAR]) for days in POPULAR_HALF_LIFE_DAYS}
    half_life = max(popular_trials, key=lambda days: popular_trials[days].recall)
    repeat_grid = product(REPEAT_EXPONENTS, HISTORY_HALF_LIFE_DAYS)
    repeat = search_grid(
        half_life, [_build_repeat(days, exponent) for exponent, days in repeat_grid]
    )
    covisitation_grid = product(HISTORY_HALF_LIFE_DAYS, COVISITATION_EXPONENTS)
    covisitation = search_grid(
        half_life, [_build_covisitation(*point) for point in covisitation_grid]
    )
    # If all seen items are removed, the repeat term has no effect.
    repeat_weights = (0,) if exclude_seen is True else REPEAT_WEIGHTS
    blends = [
        _combine_terms(repeat.heuristic.blend, covisitation.heuristic.blend, *weights)
        for weights in product(repeat_weights, COVISITATION_WEIGHTS)
    ]
    return {
        RECENT_POPULAR: popular_trials[half_life],
        REPEAT: repeat,
        COVISITATION: covisitation,
        BLEND: search_grid(half_life, blends),
    }


def _compute_recalls(
    builder: ListBuilder, blends: Sequence[Blend], users: HeldOutUsers, excluded: Ragged
) -> dict[Blend, float]:
    sums = dict.fromkeys(blends, 0.0)
    for rows, blend, lists in builder.iterate_lists(blends, users.history, excluded):
        outcome = Outcome.from_targets(lists, users.targets.select_rows(torch.from_numpy(rows)))
        _, is_hit, shares = next(iterate_recall_terms(outcome, [builder.k]))
        sums[blend] += shares[is_hit].sum()
    # Rounding errors must not break ties.
    return {blend: round(total / len(users.targets), 9) for blend, total in sums.items()}


def _select_best(trials: Sequence[_Trial]) -> _Trial:
    return max(trials, key=lambda trial: trial.recall)


def _build_repeat(half_life_days: float, exponent: float) -> Blend:
    return Blend(repeat_weight=1, repeat_half_life_days=half_life_days, repeat_exponent=exponent)


def _build_covisitation(half_life_days: float, exponent: float) -> Blend:
    return Blend(
        covisitation_weight=1,
        covisitation_half_life_days=half_life_days,
        covisitation_exponent=exponent,
    )


def _combine_terms(
    repeat: Blend, covisitation: Blend, repeat_weight: float, covisitation_weight: float
) -> Blend:
    """Return the sum of the popular term and the weighted terms of `repeat` and `covisitation`."""
    blend = replace(repeat, repeat_weight=repeat_weight) if repeat_weight else Blend()
    if covisitation_weight:
        blend = replace(
            blend,
            covisitation_weight=covisitation_weight,
            covisitation_half_life_days=covisitation.covisitation_half_life_days,
            covisitation_exponent=covisitation.covisitation_exponent,
        )
    return replace(blend, popular_weight=1)
