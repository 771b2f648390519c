"""Selects a setting on half of the users, and confirms it on the other half."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from semgen.errors import InputError
from semgen.evaluate.evaluator import Evaluator, Scores
from semgen.evaluate.tuning.goal import Goal, ScoresBySetting
from semgen.evaluate.tuning.sweep import Setting, Sweep, describe_setting
from semgen.recall.requests import Arm


class Confirmation(NamedTuple):
    """Scores on the users who were not used for the selection."""

    chosen: Scores
    baseline: Scores

    def to_json(self) -> dict[str, Any]:
        """Return the entry `confirming` of tuning.json."""
        differences = self.chosen.compare_with(self.baseline)
        return {
            "users": self.chosen.user_count,
            "chosen": self.chosen.values,
            "baseline": self.baseline.values,
            "targets": self.chosen.target_counts,
            "differences": {metric: asdict(entry) for metric, entry in differences.items()},
        }


@dataclass(frozen=True)
class Tuning:
    """The result of a sweep. `baseline` and `frontier` are scores on the selection users."""

    sweep: Sweep
    goal: Goal
    baseline: Scores
    frontier: ScoresBySetting
    chosen: Setting | None
    confirmation: Confirmation | None

    @property
    def chosen_title(self) -> str:
        return describe_setting(self.chosen or ())

    @property
    def baseline_title(self) -> str:
        return self.sweep.baseline_title

    @property
    def verdict(self) -> str:
        return self.goal.classify_result(*self.confirmation) if self.confirmation else "none"

    @property
    def config_lines(self) -> str | None:
        """The YAML of the chosen setting, if it was confirmed."""
        if not self.chosen or self.verdict != "confirmed":
            return None
        return self.sweep.format_config(self.chosen)

    def to_json(self) -> dict[str, Any]:
        """Return the content of tuning.json."""
        points = [
            scores.to_frontier_point(dict(setting), self.baseline)
            for setting, scores in self.frontier.items()
        ]
        result = {
            "pool": self.sweep.pool,
            "goal": asdict(self.goal),
            "chosen": dict(self.chosen) if self.chosen else None,
            "verdict": self.verdict,
            "config": self.config_lines,
            "choosing": {
                "users": self.baseline.user_count,
                "baseline": self.baseline.values,
                "frontier": points,
            },
        }
        if self.confirmation:
            result["confirming"] = self.confirmation.to_json()
        return result


def split_tuning_users(evaluator: Evaluator) -> tuple[DataFrame, DataFrame]:
    """Return the selection users and the confirmation users of `evaluator`; neither is empty."""
    selection_users, confirmation_users = evaluator.split_users()
    if selection_users.isEmpty() or confirmation_users.isEmpty():
        raise InputError("Too few users have held-out clicks to tune on. Raise evaluate.days.")
    return selection_users, confirmation_users


def build_baseline_arm(evaluator: Evaluator, sweep: Sweep) -> Arm:
    """Build the arm of the pool of `sweep` with the swept kind of control turned off."""
    pool = sweep.config.pools[sweep.pool]
    changes = pool.spec.without_diversity if sweep.diversifies else pool.spec.without_calibration
    return evaluator.build_arm(pool).apply_changes(changes)


def tune_pool(evaluator: Evaluator, sweep: Sweep, goal: Goal) -> Tuning:
    """Score `sweep` on half of `evaluator`'s users, select by `goal`, and confirm on the others."""
    selection_users, confirmation_users = split_tuning_users(evaluator)
    _require_item_attributes(evaluator, sweep, goal)
    baseline_arms = {sweep.pool: build_baseline_arm(evaluator, sweep)}

    def build_arms(settings: Sequence[Setting]) -> dict[str, Arm]:
        return {
            f"{sweep.pool} {setting}": evaluator.build_arm(*sweep.apply_setting(setting))
            for setting in settings
        }

    def score_settings(settings: Sequence[Setting]) -> ScoresBySetting:
        if not settings:
            return {}
        scores = evaluator.score(build_arms(settings), selection_users, groups=1)
        return dict(zip(settings, scores.values(), strict=True))

    initial_settings = sweep.initial_settings
    initial_arms = baseline_arms | build_arms(initial_settings)
    baseline, *initial_scores = evaluator.score(initial_arms, selection_users, groups=1).values()
    frontier = dict(zip(initial_settings, initial_scores, strict=True))
    if goal.target is not None:
        frontier |= score_settings(goal.find_intermediate_settings(frontier))
    else:
        last_setting = initial_settings[-1]
        while goal.is_met(frontier[last_setting], baseline) and (
            extension := sweep.extend_settings(last_setting)
        ):
            frontier |= score_settings(extension)
            last_setting = extension[-1]

    chosen, confirmation = goal.select_setting(frontier, baseline), None
    if chosen:
        arms = baseline_arms | build_arms([chosen])
        baseline_scores, chosen_scores = evaluator.score(arms, confirmation_users).values()
        confirmation = Confirmation(chosen_scores, baseline_scores)
    return Tuning(sweep, goal, baseline, frontier, chosen, confirmation)


def _require_item_attributes(evaluator: Evaluator, sweep: Sweep, goal: Goal) -> None:
    """Raise InputError unless the items have the values and categories that `goal` needs."""
    if goal.budgets.value is not None and not evaluator.planner.inputs.has_column("value"):
        raise InputError("A value budget needs the items' values. Set items.columns.value.")
    category_count = int(evaluator.planner.diversity_categories.max()) + 1
    if sweep.diversifies and category_count < max(2, (goal.target or 0) * goal.k - 1e-9):
        raise InputError(
            f"The items have {category_count} categories, too few for that diversity in a top "
            f"{goal.k}.\nSet items.columns.diversity_category to a finer column, or lower --k."
        )
