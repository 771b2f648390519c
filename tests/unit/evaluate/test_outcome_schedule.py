"""Which published dates a run scores."""

import datetime as dt
from types import SimpleNamespace

import pytest

from semgen.checks.history import PastRun
from semgen.config import Config
from semgen.evaluate.outcomes.schedule import (
    WATCHED_DATE_COUNT,
    compute_input_states,
    list_stale_dates,
)

TODAY = dt.date(2026, 6, 30)


def subtract_days(days):
    return TODAY - dt.timedelta(days)


def build_run(age_days, command="run", table="candidates"):
    counts = {f"{table}.main": 1} if command in ("run", "recall") else {}
    return PastRun(f"{command}{age_days}", subtract_days(age_days), command, {}, counts, {}, [])


RUNS = [build_run(age_days) for age_days in range(5, 0, -1)]


def compute_states(runs=RUNS, day_count=200, usable=None, dropped=None, **settings):
    """`usable` and `dropped` have click counts by age in days. Other days have 10 and 0."""
    sources = {"clicks": {"source": "clicks"}, "items": {"source": "items"}, "output": "out"}
    config = Config.model_validate({**sources, "evaluate": {"days": 2}, **settings})
    counts = {subtract_days(age): (usable or {}).get(age, 10) for age in range(1, day_count + 1)}
    clicks = SimpleNamespace(
        daily_counts=counts,
        ordinary_daily_counts=counts,
        daily_dropped_counts={subtract_days(age): count for age, count in (dropped or {}).items()},
    )
    return compute_input_states(config, TODAY, runs, clicks)


def list_ages(dates):
    return [(TODAY - date).days for date in dates]


def test_a_date_is_due_once_the_clicks_cover_its_window():
    assert list_ages(compute_states()) == [2, 3, 4, 5]
    assert list_ages(compute_states(day_count=5)) == [2, 3, 4]
    assert compute_states([build_run(3, "stats"), build_run(-1)]) == {}
    assert compute_states([build_run(3, table="item_candidates")]) == {}


@pytest.mark.parametrize(
    ("changes", "expected_ages"),
    [
        pytest.param({}, [], id="nothing"),
        pytest.param({"usable": {3: 11}}, [3, 4], id="late click"),
        pytest.param({"usable": {3: 9}}, [3, 4], id="erased click"),
        pytest.param({"usable": {3: 11}, "dropped": {3: 0}}, [3, 4], id="late item"),
        pytest.param({"usable": {3: 9}, "dropped": {3: 2}}, [], id="deleted item"),
        pytest.param({"runs": [*RUNS, build_run(4, "recall")]}, [4], id="rerun"),
        pytest.param({"runs": [*RUNS, build_run(5, "rollback")]}, [5], id="rollback"),
        pytest.param({"runs": [*RUNS, build_run(90)]}, [90], id="backfill"),
        pytest.param({"timezone": "Asia/Tokyo"}, [2, 3, 4, 5], id="time zone"),
        pytest.param({"evaluate": {"days": 2, "ks": [5]}}, [2, 3, 4, 5], id="ks"),
    ],
)
def test_only_the_dates_whose_inputs_changed_are_stale(changes, expected_ages):
    stored = compute_states(dropped={3: 1})
    current = compute_states(**{"dropped": {3: 1}, **changes})
    assert list_ages(list_stale_dates(current, stored)) == expected_ages


def test_a_long_history_has_a_bounded_number_of_watched_dates():
    runs = [build_run(age_days) for age_days in range(150, 0, -1)]
    latest_ages = list(range(2, 2 + WATCHED_DATE_COUNT))
    assert list_ages(compute_states(runs)) == latest_ages
    assert list_ages(compute_states([*runs, build_run(120, "recall")])) == [*latest_ages, 120]
