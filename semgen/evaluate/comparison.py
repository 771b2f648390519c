"""Compares each pool with its baselines, with a confidence interval on every difference."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pyspark.sql import functions as F

from semgen.config.pools import group_pools_by_seed
from semgen.core.models.properties import get_model_properties
from semgen.core.search.spec import Baseline, EvaluatedPool, Frontier
from semgen.core.seeds import USER_SEED, Seed
from semgen.evaluate.baselines.settings import (
    TITLES,
    UNCHARTED,
    Heuristic,
    build_untuned_heuristics,
)
from semgen.evaluate.evaluator import Evaluator, Scores
from semgen.evaluate.stage import PoolHeuristic
from semgen.evaluate.verdict import Verdict, build_verdict
from semgen.recall.requests import Arm
from semgen.spark.columns import S_NICHE


@dataclass(frozen=True)
class Comparison:
    """The scores of one pool, of its baselines and of its frontiers."""

    arm: Arm
    mean_alpha: float
    scores: Scores
    baselines: dict[str, Scores]
    frontiers: dict[str, dict[float, Scores]]  # by method, then by setting
    baseline_titles: dict[str, str]
    frontier_titles: dict[str, str]
    uncharted_baselines: set[str]
    heuristics: dict[str, Heuristic]  # the settings of the baselines that need no model
    verdict: Verdict

    def to_json(self) -> dict[str, Any]:
        """Return the pool's entry in metrics.json."""
        origin = next(iter(self.frontiers.values()), {}).get(0.0, self.scores)
        return {
            "verdict": asdict(self.verdict),
            **self.scores.values,
            "users": self.scores.user_count,
            "targets": self.scores.target_counts,
            "baselines": {name: baseline.values for name, baseline in self.baselines.items()},
            "baseline_settings": {
                name: heuristic.to_json() for name, heuristic in self.heuristics.items()
            },
            "differences": {
                name: {
                    metric: asdict(difference)
                    for metric, difference in self.scores.compare_with(baseline).items()
                }
                for name, baseline in self.baselines.items()
            },
            "frontiers": {
                method: [
                    scores.to_frontier_point(setting, origin) for setting, scores in points.items()
                ]
                for method, points in self.frontiers.items()
            },
        }


@dataclass(frozen=True)
class _ComparisonPlan:
    """One pool, its heuristics, and the baselines and frontiers of its `DecoderSpec`."""

    pool_name: str
    arm: Arm
    heuristics: dict[str, Heuristic]
    mean_alpha: float = 0.0
    baselines: dict[str, Baseline] = field(default_factory=dict)
    frontiers: dict[str, Frontier] = field(default_factory=dict)

    def build_variant_arms(self) -> dict[str, Arm]:
        """Return the arm of each baseline and frontier point, by a name unique across pools."""
        changes = {
            self._format_arm_name(name): baseline.changes
            for name, baseline in self.baselines.items()
        }
        for method, frontier in self.frontiers.items():
            for setting, point in frontier.points.items():
                changes[self._format_arm_name(method, setting)] = point
        return {name: self.arm.apply_changes(change) for name, change in changes.items()}

    def build_heuristics(self) -> dict[str, PoolHeuristic]:
        """Return the baselines that need no model, by a name unique across pools."""
        return {
            self._format_arm_name(name): PoolHeuristic(self.pool_name, heuristic)
            for name, heuristic in self.heuristics.items()
        }

    def build_comparison(self, scores: Mapping[str, Scores]) -> Comparison:
        """Select the pool's results from `scores`, which holds all arms and heuristics by name."""
        titles = {name: baseline.title for name, baseline in self.baselines.items()}
        titles |= {name: TITLES[name] for name in self.heuristics}
        return Comparison(
            self.arm,
            self.mean_alpha,
            scores[self.pool_name],
            baselines={name: scores[self._format_arm_name(name)] for name in titles},
            frontiers={
                method: {
                    setting: scores[self._format_arm_name(method, setting)]
                    for setting in frontier.points
                }
                for method, frontier in self.frontiers.items()
            },
            baseline_titles=titles,
            frontier_titles={method: frontier.title for method, frontier in self.frontiers.items()},
            uncharted_baselines={
                *(name for name, baseline in self.baselines.items() if not baseline.is_charted),
                *UNCHARTED,
            },
            heuristics=self.heuristics,
            verdict=self._build_verdict(scores),
        )

    def _build_verdict(self, scores: Mapping[str, Scores]) -> Verdict:
        k, pool_scores = self.arm.pool.k, scores[self.pool_name]
        metric = f"recall_at_{k}"
        baselines = {
            name: scores[self._format_arm_name(name)].estimates[metric] for name in self.heuristics
        }
        return build_verdict(
            self.pool_name, k, pool_scores.user_count, pool_scores.estimates[metric], baselines
        )

    def _format_arm_name(self, *parts: str | float) -> str:
        return "/".join([self.pool_name, *map(str, parts)])


def compare_pools(evaluator: Evaluator, seed: Seed = USER_SEED) -> dict[str, Comparison]:
    """Score the pools of `evaluator`'s config that have `seed`, with baselines and frontiers."""
    pools = group_pools_by_seed(evaluator.config.pools)[seed]
    arms = {name: evaluator.build_arm(pool) for name, pool in pools.items()}
    averages = [F.avg(arm.compute_alpha(F.col(S_NICHE))) for arm in arms.values()]
    mean_alphas = evaluator.get_statistics().user_alpha.agg(*averages).collect()[0]
    tuned = evaluator.tune_heuristics(arms)
    plans = []
    for (name, arm), mean_alpha in zip(arms.items(), mean_alphas, strict=True):
        properties = get_model_properties(evaluator.planner.models[arm.pool.backbone_kind].backbone)
        heuristics = (
            build_untuned_heuristics(arm.pool.resolve_exclude_seen(properties)) | tuned[name]
        )
        plans.append(_plan_comparison(evaluator, name, arm, heuristics, mean_alpha))
    return _score_plans(evaluator, plans, recall_only=False)


def compare_recall(evaluator: Evaluator, arms: Mapping[str, Arm]) -> dict[str, Comparison]:
    """Score only the recall of each of `arms`, and of its tuned baselines, in one pass."""
    tuned = evaluator.tune_heuristics(arms)
    plans = [_ComparisonPlan(name, arm, tuned[name]) for name, arm in arms.items()]
    return _score_plans(evaluator, plans, recall_only=True)


def _score_plans(
    evaluator: Evaluator, plans: Sequence[_ComparisonPlan], *, recall_only: bool
) -> dict[str, Comparison]:
    arms = {plan.pool_name: plan.arm for plan in plans}
    heuristics: dict[str, PoolHeuristic] = {}
    for plan in plans:
        arms |= plan.build_variant_arms()
        heuristics |= plan.build_heuristics()
    scores = evaluator.score(arms, evaluator.users, heuristics, recall_only=recall_only)
    return {plan.pool_name: plan.build_comparison(scores) for plan in plans}


def _plan_comparison(
    evaluator: Evaluator,
    pool_name: str,
    arm: Arm,
    heuristics: dict[str, Heuristic],
    mean_alpha: float,
) -> _ComparisonPlan:
    spec = arm.pool.spec
    pool = EvaluatedPool(
        settings=dict(arm.pool),
        grids=dict(evaluator.config.evaluate),
        mean_alpha=mean_alpha,
        has_external_model=evaluator.planner.has_external_model,
    )
    baselines, frontiers = spec.build_baselines(pool), spec.build_frontiers(pool)
    return _ComparisonPlan(pool_name, arm, heuristics, mean_alpha, baselines, frontiers)
