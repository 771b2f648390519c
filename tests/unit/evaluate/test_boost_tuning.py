"""The search for a boost's weight, its verdict and its measure."""

import math

import numpy as np
import pytest
import yaml

from semgen.config.pools import PoolConfig
from semgen.errors import InputError
from semgen.evaluate.item_metadata import ItemMetadata
from semgen.evaluate.metrics import PADDING, Outcome, iterate_metric_terms
from semgen.evaluate.report.tuning import TuningResults, render_tuning
from semgen.evaluate.tuning.boost import BoostGoal, BoostTuning, solve_weight
from semgen.evaluate.tuning.conclusions import describe_tuning
from semgen.evaluate.tuning.tuner import Confirmation
from tests.support.scores import build_noisy_scores

POOL = PoolConfig(boosts={"bid": 2})


def build_scores(measure, recall=0.2, margin=0.0):
    return build_noisy_scores(margin, boost_measure_at_10=measure, recall_at_10=recall)


def compute_share(weight):
    """A logistic curve through 7% at weight 2 and 80% at weight 8."""
    return 1 / (1 + math.exp(3.911 - 0.662 * max(weight, -100)))


def run_solver(response, target, measure="share"):
    """Return the unconfirmed tuning of `response`, and the number of passes."""
    goal, passes = BoostGoal("is_new", measure, target, 10), []

    def score_weights(weights):
        passes.append(weights)
        return {weight: build_scores(response(weight)) for weight in weights}

    frontier, weight = solve_weight(score_weights, goal)
    assert sum(map(len, passes)) == len(frontier)  # No weight is decoded twice.
    return BoostTuning("main", POOL, goal, frontier, weight, None), len(passes)


@pytest.mark.parametrize("target", [0.002, 0.01, 0.1, 0.5, 0.97])
@pytest.mark.parametrize("scale", [1, -1, 10, 0.02])
def test_the_weight_reaches_the_share_for_any_sign_and_scale(target, scale):
    tuning, pass_count = run_solver(lambda weight: compute_share(scale * weight), target)
    assert compute_share(scale * tuning.weight) == pytest.approx(
        target, abs=min(0.05 * target, 0.005)
    )
    assert pass_count <= 6


def test_the_tolerance_of_a_mean_follows_the_change_and_not_the_offset():
    tuning, _ = run_solver(lambda weight: 1e9 + 100 * math.tanh(weight / 5), 1e9 + 50, "mean")
    assert 100 * math.tanh(tuning.weight / 5) == pytest.approx(50, abs=2.5)


def test_a_target_that_is_already_met_needs_no_weight():
    tuning, pass_count = run_solver(lambda weight: 0.102 - 0.001 * weight, 0.1)
    assert (tuning.weight, pass_count) == (0, 1)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (lambda weight: min(compute_share(weight), 0.3), "gets no closer than 30.0%, at weight 8."),
        (lambda weight: 0.9 if weight > 3 else 0.1, "jumps from 10.0% at weight "),
    ],
)
def test_an_unreachable_target_gets_the_closest_values(response, expected):
    tuning, _ = run_solver(response, 0.5)
    assert (tuning.weight, tuning.verdict, tuning.config_lines) == (None, "none", None)
    text = describe_tuning(tuning)
    assert text.startswith("No weight of is_new reaches the target of 50.0%.")
    assert expected in text
    assert expected in render_tuning(TuningResults("", tuning, []))


def build_confirmed_tuning(share, margin=0.0, column="is_new"):
    frontier = {0.0: build_scores(0.02), 2.5: build_scores(0.1, 0.19)}
    confirmation = Confirmation(build_scores(share, 0.19, margin), build_scores(0.02))
    return BoostTuning(
        "main", POOL, BoostGoal(column, "share", 0.1, 10), frontier, 2.5, confirmation
    )


@pytest.mark.parametrize(
    ("share", "margin", "verdict"),
    [
        (0.081, 0, "confirmed"),
        (0.119, 0, "confirmed"),
        (0.125, 0.1, "uncertain"),
        (0.07, 0.1, "rejected"),
    ],
)
def test_only_a_confirmed_weight_is_recommended(share, margin, verdict):
    tuning, is_confirmed = build_confirmed_tuning(share, margin), verdict == "confirmed"
    text = describe_tuning(tuning)
    assert tuning.verdict == verdict
    assert (tuning.config_lines is not None) == is_confirmed
    assert text.startswith("Use a weight of 2.5" if is_confirmed else "No weight is recommended")
    assert "Recall@10 falls from 0.2000 to 0.1900 (-5.0%" in text
    assert tuning.to_json()["recall_cost"] == pytest.approx(0.05)


@pytest.mark.parametrize("column", ["no", "<b>cost: $^$ #1</b>"])
def test_the_column_stays_text_and_other_boosts_are_kept(column):
    tuning = build_confirmed_tuning(0.1, column=column)
    expected = {"pools": {"main": {"boosts": {"bid": 2, column: 2.5}}}}
    assert yaml.safe_load(tuning.config_lines) == expected
    assert "<b>" not in render_tuning(TuningResults("", tuning, []))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((None, 0.1, None, None), "needs --boost"),
        (("bid", None, None, None), "exactly one target"),
        (("bid", 0.1, 3.0, None), "exactly one target"),
        (("bid", 10, None, None), "For 10%, give 0.1"),
        (("bid", math.nan, None, None), r"must be in \(0, 1]"),
        (("bid", None, math.inf, None), "finite"),
        (("bid", None, 3.0, "bid > 1"), "Omit it with --mean"),
    ],
)
def test_invalid_targets_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        BoostGoal.from_options(*options, k=10)


def test_the_measure_is_the_mean_over_listed_items_that_have_a_value():
    zeros, values = np.zeros(4, int), np.array([1, 5, np.nan, 100])
    item_metadata = ItemMetadata(zeros, zeros, zeros, zeros, np.empty(0), values)
    lists = np.array([[0, 1, 3], [1, 2, 3], [0, PADDING, PADDING], [2, PADDING, PADDING]])
    # The first user has two targets, and still counts once.
    outcome = Outcome(lists, np.array([0, 0, 1, 2, 3]), np.array([0, 1, 0, 0, 0]))
    terms = {name: rest for name, *rest in iterate_metric_terms(outcome, item_metadata, [2], 1)}
    means, weights = terms["boost_measure_at_2"]
    assert np.average(means, weights=weights) == pytest.approx((1 + 5 + 5 + 1) / 4)
