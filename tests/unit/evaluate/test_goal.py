"""How `tune` selects a setting, and classifies its confirmation result."""

import numpy as np
import pytest

from semgen.evaluate.bootstrap import Estimate
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.tuning.goal import Budgets, Goal


def build_scores(
    recall=100, captured_value=100, hottest_recall=100, gini=0.6, diversity=0.4, noise=0
):
    values = {
        "recall_at_10": recall,
        "captured_value_at_10": captured_value,
        "fifth_5_recall_at_10": hottest_recall,
        "gini_at_10": gini,
        "diversity_at_10": diversity,
    }
    factors = np.linspace(1 - noise, 1 + noise, 201)
    return Scores(1, {name: Estimate(value, 1, value * factors) for name, value in values.items()})


def build_gamma_setting(value):
    return (("gamma", value),)


@pytest.mark.parametrize(
    ("budgets", "expected_gamma"),
    [
        (Budgets(), 2),
        (Budgets(0.03), 4),
        (Budgets(0.03, value=0.05), 1),
        (Budgets(0.03, hottest=0.2), 2),
    ],
)
def test_selects_the_lowest_gini_within_every_budget(budgets, expected_gamma):
    frontier = {
        build_gamma_setting(1): build_scores(gini=0.58),
        build_gamma_setting(2): build_scores(99.5, 90, 85, gini=0.5),
        build_gamma_setting(4): build_scores(98, 80, 70, gini=0.4),
    }
    assert Goal("gini", 10, budgets).select_setting(
        frontier, build_scores()
    ) == build_gamma_setting(expected_gamma)


def test_selects_nothing_without_an_improvement_within_budget():
    frontier = {
        build_gamma_setting(1): build_scores(),
        build_gamma_setting(4): build_scores(98, gini=0.4),
    }
    assert Goal("gini", 10, Budgets()).select_setting(frontier, build_scores()) is None


def test_target_selects_the_best_feasible_recall_and_interpolates_settings():
    goal = Goal("diversity", 10, Budgets(), target=0.6)
    points = [(0.0, 0.0, 100, 0.4), (0.0, 2.0, 90, 0.8), (4.0, 0.0, 95, 0.5), (4.0, 2.0, 80, 0.55)]
    frontier = {
        (("a", a), ("b", b)): build_scores(recall, diversity=diversity)
        for a, b, recall, diversity in points
    }
    assert goal.select_setting(frontier, build_scores()) == (("a", 0), ("b", 2))
    assert goal.find_intermediate_settings(frontier) == [
        (("a", 0), ("b", b)) for b in (0.8, 1, 1.05)
    ]


@pytest.mark.parametrize(
    ("target", "scores", "verdict"),
    [
        (None, build_scores(99.5, gini=0.5), "confirmed"),
        (None, build_scores(98, gini=0.5, noise=0.02), "uncertain"),
        (None, build_scores(98, gini=0.5, noise=0.002), "rejected"),
        (None, build_scores(gini=0.599, noise=0.02), "rejected"),
        (0.6, build_scores(50, diversity=0.6), "confirmed"),
        (0.6, build_scores(diversity=0.59, noise=0.05), "uncertain"),
        (0.6, build_scores(diversity=0.5, noise=0.05), "rejected"),
    ],
)
def test_classify_result(target, scores, verdict):
    goal = Goal("diversity" if target else "gini", 10, Budgets(), target)
    assert goal.classify_result(scores, build_scores()) == verdict
