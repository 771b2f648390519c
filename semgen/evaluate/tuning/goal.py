"""The objective of `tune`: selects the best setting, and classifies its confirmation result."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from semgen.errors import InputError
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.item_metadata import POPULARITY_GROUPS
from semgen.evaluate.tuning.sweep import Setting

ScoresBySetting = Mapping[Setting, Scores]


@dataclass(frozen=True)
class Budgets:
    """The largest acceptable loss against the baseline, as a share: 0.01 is 1%."""

    recall: float = 0.01
    value: float | None = None  # of captured value
    hottest: float | None = None  # of the recall of the most popular quintile

    def __post_init__(self) -> None:
        for share in (self.recall, self.value, self.hottest):
            if share is not None and not 0 <= share < 1:
                raise InputError(f"A budget must be in [0, 1), not {share:g}. For 3%, give 0.03.")


@dataclass(frozen=True)
class Goal:
    """Optimize `measure` within `budgets`; with a `target`, maximize recall at that `measure`."""

    measure: str  # gini or diversity
    k: int
    budgets: Budgets
    target: float | None = None

    def __post_init__(self) -> None:
        if self.target is not None and self.budgets != Budgets():
            raise InputError("Give a diversity target or budgets, not both.")
        if self.target is not None and not 0 < self.target <= 1:
            raise InputError(
                f"The diversity target must be in (0, 1], not {self.target:g}. "
                "For 6 categories in 10 items, give 0.6."
            )

    @property
    def metric(self) -> str:
        return f"{self.measure}_at_{self.k}"

    @property
    def metric_title(self) -> str:
        return f"{self.measure.title()}@{self.k}"

    @property
    def direction(self) -> str:
        return "lower is more even" if self.measure == "gini" else "higher is broader"

    @property
    def benefit(self) -> str:
        """An improvement of the measure, as the predicate of a sentence about a setting."""
        return "shows items more evenly" if self.measure == "gini" else "lists more categories"

    def describe_budgeted_metric(self, metric: str) -> str:
        """Name `metric`, a key of `compute_metric_floors` for a goal with budgets."""
        titles = {
            f"recall_at_{self.k}": f"Recall@{self.k}",
            f"captured_value_at_{self.k}": "the captured value",
        }
        return titles.get(metric, "the recall of the most popular items")

    def compute_metric_floors(self, baseline: Scores) -> dict[str, float]:
        """Return the minimum of each constrained metric; budgets are relative to `baseline`."""
        if self.target is not None:
            return {self.metric: self.target}
        # Ties can leave the top quintile empty, so use the most popular group that has targets.
        group_metrics = [f"{group}_recall_at_{self.k}" for group in POPULARITY_GROUPS]
        hottest_metric = [name for name in group_metrics if name in baseline.estimates][-1]
        budgets = {
            f"recall_at_{self.k}": self.budgets.recall,
            f"captured_value_at_{self.k}": self.budgets.value,
            hottest_metric: self.budgets.hottest,
        }
        return {
            name: (1 - budget) * baseline.values[name]
            for name, budget in budgets.items()
            if budget is not None
        }

    def is_met(self, scores: Scores, baseline: Scores) -> bool:
        """Return whether `scores` reach every floor derived from `baseline`."""
        floors = self.compute_metric_floors(baseline)
        return all(scores.values[name] >= floor for name, floor in floors.items())

    def select_setting(self, frontier: ScoresBySetting, baseline: Scores) -> Setting | None:
        """Return the best setting of `frontier` that meets the goal against `baseline`, if any."""
        feasible = {
            setting: scores.values
            for setting, scores in frontier.items()
            if self.is_met(scores, baseline)
        }
        if self.target is not None:
            recall = f"recall_at_{self.k}"
            return max(feasible, key=lambda setting: feasible[setting][recall], default=None)
        gains = {
            setting: self._sign * values[self.metric]
            for setting, values in feasible.items()
            if self.is_improved(frontier[setting], baseline)
        }
        return max(gains, key=lambda setting: gains[setting], default=None)

    def is_improved(self, scores: Scores, baseline: Scores) -> bool:
        """Return whether the measure of `scores` is better than that of `baseline`."""
        baseline_value = baseline.values.get(self.metric, 0)
        return self._sign * (scores.values.get(self.metric, baseline_value) - baseline_value) > 1e-9

    def has_clear_gain(self, scores: Scores, baseline: Scores) -> bool:
        """Return whether `scores` improve the measure of `baseline` beyond the 95% interval."""
        gain = scores.estimates[self.metric].compare_with(baseline.estimates[self.metric])
        return min(self._sign * gain.low, self._sign * gain.high) > 0

    def find_intermediate_settings(self, frontier: ScoresBySetting) -> list[Setting]:
        """Interpolate the last parameter between neighbours of `frontier` that span the target."""
        settings: list[Setting] = []
        for lower, upper in itertools.pairwise(frontier):
            low, high = frontier[lower].values[self.metric], frontier[upper].values[self.metric]
            (name, start), (_, end) = lower[-1], upper[-1]
            if (
                self.target
                and lower[:-1] == upper[:-1]
                and isinstance(end, float)
                and low < self.target < high
            ):
                fraction = (self.target - low) / (high - low)
                # Diversity is concave, so linear interpolation overestimates: try less too.
                values = (
                    round(start + factor * fraction * (end - start), 2) for factor in (0.8, 1, 1.05)
                )
                settings += [(*lower[:-1], (name, value)) for value in values if value < end]
        return [setting for setting in dict.fromkeys(settings) if setting not in frontier]

    def classify_result(self, chosen: Scores, baseline: Scores) -> str:
        """Classify `chosen` against `baseline` as "confirmed", "uncertain" or "rejected".

        It is uncertain if it misses a floor, but every floor is within its 95% interval or below.
        """
        differences = chosen.compare_with(baseline)
        if self.target is None and not self.has_clear_gain(chosen, baseline):
            return "rejected"
        if self.is_met(chosen, baseline):
            return "confirmed"
        for name, floor in self.compute_metric_floors(baseline).items():
            if self.target is None:
                upper_bound = baseline.values[name] + differences[name].high
            else:
                upper_bound = chosen.estimates[name].interval[1]
            if upper_bound < floor:
                return "rejected"
        return "uncertain"

    @property
    def _sign(self) -> int:
        return -1 if self.measure == "gini" else 1
