"""Solves for the boost weight that gives the lists a target share or mean."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from semgen.config.pools import PoolConfig
from semgen.config.writing import dump_commented_yaml
from semgen.core.search.spec import MAX_WEIGHT
from semgen.errors import InputError
from semgen.evaluate.evaluator import Evaluator, Scores
from semgen.evaluate.tuning.tuner import Confirmation, split_tuning_users
from semgen.recall.planner import Planner
from semgen.recall.requests import Arm
from semgen.sources.tables import TEXT_HINT, translate_spark_errors
from semgen.spark.columns import ITEM

# The sign is not known in advance: `share_of` may select the items with low values.
_INITIAL_WEIGHTS = (0.0, -2.0, 2.0, -8.0, 8.0)
_OUTER_WEIGHTS = (24.0, 80.0, 250.0, float(MAX_WEIGHT))
_MAX_REFINEMENTS = 5  # Each narrows the bracket at least fourfold.
_RELATIVE_TOLERANCE = 0.2
_MAX_SHARE_TOLERANCE = 0.02

ScoresByWeight = Mapping[float, Scores]


@dataclass(frozen=True)
class BoostGoal:
    """Reach `target` in the top `k` by the weight of the item column `column`."""

    column: str
    measure: str  # share or mean
    target: float
    k: int
    share_of: str | None = None  # selects the items of a share; None: those where `column` is 1

    @classmethod
    def from_options(
        cls,
        boost: str | None,
        share: float | None,
        mean: float | None,
        share_of: str | None,
        k: int,
    ) -> BoostGoal:
        """Validate the options of `api.tune`, and build their goal."""
        if not boost:
            raise InputError("A target share or mean needs --boost, the item column to weight.")
        if share is not None and mean is None:
            if not 0 < share <= 1:
                raise InputError(f"--share must be in (0, 1], not {share:g}. For 10%, give 0.1.")
            return cls(boost, "share", share, k, share_of)
        if mean is None or share is not None:
            raise InputError("Give --boost exactly one target: --share or --mean.")
        if share_of:
            raise InputError("--share-of selects the items of --share. Omit it with --mean.")
        if not math.isfinite(mean):
            raise InputError(f"--mean must be a finite number, not {mean}.")
        return cls(boost, "mean", mean, k)

    @property
    def metric(self) -> str:
        return f"boost_measure_at_{self.k}"

    def compute_tolerance(self, unboosted: Scores) -> float:
        """Return the largest accepted distance from the target.

        A mean has no natural scale, so its tolerance is relative to the change from `unboosted`,
        and no finer than the sampling error.
        """
        if self.measure == "share":
            return min(_RELATIVE_TOLERANCE * self.target, _MAX_SHARE_TOLERANCE)
        estimate = unboosted.estimates[self.metric]
        low, high = estimate.interval
        return max(_RELATIVE_TOLERANCE * abs(self.target - estimate.value), (high - low) / 2)

    def compute_error(self, scores: Scores) -> float:
        """Return the measure of `scores` minus the target; NaN if no listed item has a value."""
        return scores.values.get(self.metric, math.nan) - self.target


@dataclass(frozen=True)
class BoostTuning:
    """The result of a boost search. `frontier` holds the scores on the selection users."""

    pool_name: str
    pool: PoolConfig
    goal: BoostGoal
    frontier: ScoresByWeight  # by ascending weight, including 0
    weight: float | None  # None if the target is unreachable
    confirmation: Confirmation | None

    @property
    def baseline(self) -> Scores:
        return self.frontier[0]

    @property
    def chosen_title(self) -> str:
        return "" if self.weight is None else f"weight {self.weight:g}"

    @property
    def baseline_title(self) -> str:
        return "no boost"

    @property
    def tolerance(self) -> float:
        return self.goal.compute_tolerance(self.baseline)

    @property
    def verdict(self) -> str:
        """As `Goal.classify_result`, or "none" if the target is unreachable."""
        if self.confirmation is None:
            return "none"
        chosen, goal = self.confirmation.chosen, self.goal
        if abs(goal.compute_error(chosen)) <= self.tolerance:
            return "confirmed"
        if estimate := chosen.estimates.get(goal.metric):
            low, high = estimate.interval
            if low - self.tolerance <= goal.target <= high + self.tolerance:
                return "uncertain"
        return "rejected"

    @property
    def config_lines(self) -> str | None:
        """The YAML of the pool's boosts with the chosen weight, if it was confirmed."""
        if self.verdict != "confirmed":
            return None
        boosts = self.pool.boosts | {self.goal.column: self.weight}
        return dump_commented_yaml({"pools": {self.pool_name: {"boosts": boosts}}}, {}).rstrip()

    @property
    def recall_cost(self) -> float | None:
        """The share of Recall@k that the weight loses on the confirming users."""
        if self.confirmation is None:
            return None
        chosen, unboosted = (
            scores.values[f"recall_at_{self.goal.k}"] for scores in self.confirmation
        )
        return 1 - chosen / unboosted if unboosted else None

    def to_json(self) -> dict[str, Any]:
        """Return the content of tuning.json."""
        column, unboosted = self.goal.column, self.baseline
        result = {
            "pool": self.pool_name,
            "goal": asdict(self.goal) | {"tolerance": self.tolerance},
            "chosen": None if self.weight is None else {"boosts": {column: self.weight}},
            "verdict": self.verdict,
            "config": self.config_lines,
            "recall_cost": self.recall_cost,
            "choosing": {
                "users": unboosted.user_count,
                "baseline": unboosted.values,
                "frontier": [
                    scores.to_frontier_point({"boosts": {column: weight}}, unboosted)
                    for weight, scores in self.frontier.items()
                ],
            },
        }
        if self.confirmation:
            result["confirming"] = self.confirmation.to_json()
        return result


def build_boost_arm(evaluator: Evaluator, pool: PoolConfig, column: str, weight: float) -> Arm:
    """Build the arm of `pool` with `weight` for `column`, and its other boosts as configured."""
    return evaluator.build_arm(pool).apply_changes({"boosts": pool.boosts | {column: weight}})


def tune_boost(evaluator: Evaluator, pool_name: str, goal: BoostGoal) -> BoostTuning:
    """Solve for `goal` on half of `evaluator`'s users, and confirm the weight on the others."""
    evaluator.add_boost_measure(_read_measured_values(evaluator.planner, goal))
    selection_users, confirmation_users = split_tuning_users(evaluator)
    pool = evaluator.config.pools[pool_name]

    def score_weights(weights: Sequence[float], is_confirmation: bool = False) -> ScoresByWeight:
        # Errors name the first arm as the pool.
        arms = {
            f"{pool_name} {weight}" if weight else pool_name: build_boost_arm(
                evaluator, pool, goal.column, weight
            )
            for weight in weights
        }
        scores = (
            evaluator.score(arms, confirmation_users)
            if is_confirmation
            else evaluator.score(arms, selection_users, groups=1)
        )
        return dict(zip(weights, scores.values(), strict=True))

    frontier, weight = solve_weight(score_weights, goal)
    confirmation = None
    if weight is not None:
        scores = score_weights(list(dict.fromkeys([0.0, weight])), is_confirmation=True)
        confirmation = Confirmation(scores[weight], scores[0])
    return BoostTuning(pool_name, pool, goal, frontier, weight, confirmation)


def solve_weight(
    score_weights: Callable[[Sequence[float]], ScoresByWeight], goal: BoostGoal
) -> tuple[ScoresByWeight, float | None]:
    """Return the scores of every weight tried, and the weight that meets `goal`, if any.

    Each call of `score_weights` is a pass over the users, so it gets several weights at once.
    """
    frontier = dict(score_weights(_INITIAL_WEIGHTS))
    if goal.metric not in frontier[0].estimates:
        raise InputError(
            f"No listed item has a value in column '{goal.column}', so the lists have no mean. "
            "Use --share with --share-of, or fill the column."
        )
    tolerance = goal.compute_tolerance(frontier[0])
    precision = tolerance / 4  # leaves most of the tolerance to the confirming users' noise

    def compute_errors() -> dict[float, float]:
        errors = {weight: goal.compute_error(frontier[weight]) for weight in sorted(frontier)}
        return {weight: error for weight, error in errors.items() if not math.isnan(error)}

    def is_solved() -> bool:
        return any(abs(error) <= precision for error in compute_errors().values())

    if not is_solved() and _find_bracket(errors := compute_errors()) is None:
        ends = (min(errors), max(errors))
        closest = min(abs(errors[end]) for end in ends)
        signs = [
            sign for sign, end in zip((-1, 1), ends, strict=True) if abs(errors[end]) == closest
        ]
        frontier |= score_weights([sign * weight for sign in signs for weight in _OUTER_WEIGHTS])
    for _ in range(_MAX_REFINEMENTS):
        if is_solved() or (bracket := _find_bracket(errors := compute_errors())) is None:
            break
        low, high = bracket
        fractions = (errors[low] / (errors[low] - errors[high]), 0.25, 0.5, 0.75)
        weights = {float(f"{low + fraction * (high - low):.4g}") for fraction in fractions}
        if not (new_weights := sorted(weights - frontier.keys())):
            break
        frontier |= score_weights(new_weights)

    # Of the weights that are precise enough, the weakest changes the lists least.
    errors = compute_errors()
    weight = min(errors, key=lambda weight: (max(abs(errors[weight]), precision), abs(weight)))
    return dict(sorted(frontier.items())), weight if abs(errors[weight]) <= tolerance else None


def _find_bracket(errors: Mapping[float, float]) -> tuple[float, float] | None:
    """Return the adjacent weights nearest to 0 whose `errors` differ in sign."""
    brackets = [
        (low, high) for low, high in itertools.pairwise(errors) if errors[low] * errors[high] < 0
    ]
    return min(brackets, key=lambda bracket: abs(sum(bracket)), default=None)


def _read_measured_values(planner: Planner, goal: BoostGoal) -> np.ndarray:
    """Return [items]: the values whose mean over a list is the measure of `goal`; NaN for null."""
    available = planner.items.available
    item_column, number_column = (
        planner.inputs.read_numbers(goal.column, "--boost").toArrow().columns
    )
    values = np.full(len(available), np.nan)
    values[item_column.to_numpy()] = number_column.to_numpy(zero_copy_only=False)
    if len(np.unique(values[available & ~np.isnan(values)])) < 2:
        raise InputError(
            f"Column '{goal.column}' has fewer than two distinct values among the available items, "
            "so no weight changes a list. A flag needs both true and false."
        )
    if goal.measure == "mean":
        return values
    if goal.share_of is None:
        if not np.isin(np.nan_to_num(values), (0, 1)).all():
            raise InputError(
                f"Column '{goal.column}' holds other values than true and false, so --share needs "
                f'--share-of to select the items, as in "{goal.column} > 10". Or use --mean.'
            )
        return np.nan_to_num(values)
    with translate_spark_errors("--share-of can't be used", f"Correct the predicate. {TEXT_HINT}"):
        selected = planner.inputs.select_eligible(goal.share_of, "--share-of").toArrow()[ITEM]
    flags = np.zeros(len(available))
    flags[selected.to_numpy()] = 1
    if not flags[available].any():
        raise InputError("--share-of selects no available item. Correct the predicate.")
    return flags
