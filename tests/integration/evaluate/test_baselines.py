"""The statistics that Spark computes for the baselines, and the clicks that tuning reads."""

import numpy as np

from semgen.config import Config
from semgen.core.history_schema import encode_event
from semgen.evaluate.baselines import statistics
from semgen.evaluate.baselines.suite import BaselineSuite
from semgen.evaluate.splits import split_next_days
from semgen.run_date import MICROS_PER_DAY, RunDate
from tests.reference import baselines as reference
from tests.support.baselines import ITEM_COUNT, sample_clicks
from tests.support.frames import create_frame

A, B, C, D, E = range(5)
CUTOFF = RunDate.parse("2026-03-31", "UTC")
ALLOWED = np.ones(ITEM_COUNT, bool)


def create_clicks(spark, clicks, event_types=None):
    """Convert (user, item, age in days) to a DataFrame. Ties follow the order of `clicks`."""
    events = map(encode_event, event_types or [None] * len(clicks))
    rows = [
        (user, item, CUTOFF.micros - round(age * MICROS_PER_DAY), index, event)
        for index, ((user, item, age), event) in enumerate(zip(clicks, events, strict=True))
    ]
    return create_frame(spark, rows, "user_id int, item int, ts long, tie_order long, event long")


def create_suite(spark, clicks, horizon_days, event_types=None, events=None, **pool):
    config = Config.model_validate(
        {
            "clicks": {"source": "shop.clicks", "events": events or {}},
            "items": {"source": "shop.items"},
            "output": "shop",
            "pools": {"main": pool},
        }
    )
    split = split_next_days(create_clicks(spark, clicks, event_types), CUTOFF, horizon_days)
    items = spark.range(ITEM_COUNT).selectExpr("int(id) as item", "array(id) as sid")
    return BaselineSuite(split, items, ITEM_COUNT, config)


def test_popularity_and_covisitation_match_the_reference(spark, monkeypatch):
    monkeypatch.setattr(statistics, "COVISITATION_ITEMS_PER_USER", 15)
    clicks = sample_clicks(0)
    rows = create_clicks(spark, clicks)
    popularity = statistics.compute_popularity(rows, CUTOFF.micros, [0.02, 30], ITEM_COUNT)
    for days, actual in popularity.items():
        expected = reference.compute_shares(clicks, days, ITEM_COUNT)
        np.testing.assert_allclose(actual.shares, expected, rtol=1e-7, atol=1e-300)
        assert np.all(np.diff(actual.shares[actual.order]) <= 0)
    np.testing.assert_allclose(
        statistics.compute_covisitation(rows, ITEM_COUNT).toarray(),
        reference.compute_covisitation(clicks, ITEM_COUNT, statistics.COVISITATION_DISTANCE, 15),
    )


def test_successors_follow_the_tie_order_and_are_bounded(spark, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_PAIRS", 2)
    histories = [[E, A], [E, A, B], [E, D], [E, D], [E, D]]
    clicks = [(user, item, 1) for user, items in enumerate(histories) for item in items]
    successors = statistics.count_successors(create_clicks(spark, clicks), 5)
    assert dict(successors.todok().items()) == {(E, A): 2, (E, D): 3}


def test_held_out_clicks_change_no_setting_or_statistic(spark, monkeypatch):
    monkeypatch.setattr("semgen.evaluate.baselines.suite.TUNING_USER_COUNT", 10)
    known = sample_clicks(0)
    repeats = [(user, item, -1) for user, item, _ in known]
    new_items = [(user, ITEM_COUNT - 1, 0) for user in range(40)]
    suites = [create_suite(spark, known + held_out, 7) for held_out in (repeats, new_items)]
    first, second = (suite.tune([True, False], ALLOWED, 5) for suite in suites)
    assert first == second
    assert all(heuristic.is_tuned for heuristic in first.values())
    assert len(suites[0].tuning_sample.users.targets) == 10

    days = first["blend"].popular_half_life_days
    tuning_clicks = [click for click in known if click[2] > 7]
    for actual, clicks in [
        (suites[1].compute_statistics(second.values()), known),
        (suites[1].tuning_sample.statistics, tuning_clicks),
    ]:
        expected = reference.compute_shares(clicks, days, ITEM_COUNT)
        np.testing.assert_allclose(actual.popularity[days].shares, expected, atol=1e-8)
        assert actual.covisitation[[ITEM_COUNT - 1]].nnz == 0


def test_tuning_follows_event_weights_and_excludes_by_event_type(spark):
    clicks = [(1, A, 9), (1, A, 9), (1, B, 9), (1, B, 1), (1, C, 1), (2, D, 1)]
    event_types = ["view", "purchase", "view", "purchase", "impression", "impression"]
    weights = {"purchase": 10, "impression": 0}
    suite = create_suite(spark, clicks, 7, event_types, weights, exclude_seen=["purchase"])
    targets = suite.tuning_sample.users.targets
    assert (targets.to_lists(), targets.features["repeat_"].tolist()) == ([[B]], [10])
    assert suite.tune([True, False, ("purchase",)], ALLOWED, 1)["repeat"].exclude_seen == (
        "purchase",
    )


def test_the_settings_are_fixed_without_a_previous_horizon(spark):
    heuristics = create_suite(spark, [(1, A, 2)], 7).tune([False, True], ALLOWED, 5)
    assert list(heuristics) == ["recent_popular", "repeat", "covisitation", "blend"]
    assert {(entry.is_tuned, entry.exclude_seen) for entry in heuristics.values()} == {
        (False, False)
    }
