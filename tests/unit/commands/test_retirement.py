"""Which pools a run retires, and which keep their stored rows."""

import datetime as dt

import pytest

from semgen.commands.steps.retirement import plan_backfill, plan_latest_date
from semgen.config.pools import PoolConfig
from semgen.warehouse.pools import PoolState

DATE = dt.date(2026, 3, 31)


def build_state(age_days, is_retired=False):
    return PoolState(DATE - dt.timedelta(days=age_days), is_retired)


@pytest.mark.parametrize(
    ("state", "default_state", "expected"),
    [
        (build_state(1), build_state(1), {"old"}),
        (build_state(1, True), build_state(1, True), set()),
        pytest.param(build_state(0, True), build_state(0, True), {"old"}, id="rerun"),
        pytest.param(build_state(2), build_state(1, True), {"old"}, id="killed between commits"),
        pytest.param(None, build_state(1), {"old"}, id="release 0.1.0 matched no user"),
        pytest.param(build_state(1, True), build_state(1), {"old"}, id="every user erased"),
    ],
)
def test_a_removed_pool_gets_a_tombstone_until_both_tables_have_one(state, default_state, expected):
    states = {"old": state} if state else {}
    plan = plan_latest_date(DATE, {"main": PoolConfig()}, [], states, {"old": default_state})
    assert (plan.retired, plan.preserved) == (expected, set())


@pytest.mark.parametrize(
    ("state", "default_state", "expected"),
    [
        pytest.param(build_state(0), build_state(0), {"old"}, id="first rerun"),
        pytest.param(build_state(0), build_state(-1, True), {"old"}, id="killed between commits"),
        pytest.param(build_state(-1, True), build_state(-1, True), set(), id="second rerun"),
    ],
)
def test_a_rerun_keeps_the_lists_of_a_removed_pool(state, default_state, expected):
    plan = plan_latest_date(DATE, {}, [], {"old": state}, {"old": default_state})
    assert (plan.retired, plan.preserved, plan.retired_next_date) == (set(), {"old"}, expected)


@pytest.mark.parametrize(("failed", "expected"), [([], {"old"}), (["old"], set())])
def test_a_rerun_restores_a_pool_that_is_configured_again(failed, expected):
    states = {"old": build_state(-1, True)}
    plan = plan_latest_date(DATE, {"old": PoolConfig()}, failed, states, states)
    assert (plan.retired, plan.preserved, plan.restored) == (set(), set(failed), expected)


@pytest.mark.parametrize(
    ("settings", "state", "is_retired"),
    [
        ({}, None, False),
        ({}, build_state(3), False),
        ({}, build_state(4), True),
        ({}, build_state(1, True), True),
        ({"max_stale_days": 4}, build_state(4), False),
        ({"max_stale_days": 0}, build_state(0), False),
        ({"max_stale_days": 0}, build_state(1), True),
    ],
)
def test_a_failed_pool_keeps_its_lists_for_max_stale_days(settings, state, is_retired):
    states = {"sale": state} if state else {}
    plan = plan_latest_date(DATE, {"sale": PoolConfig(**settings)}, ["sale"], states, states)
    assert (plan.retired, plan.preserved) == (
        ({"sale"}, set()) if is_retired else (set(), {"sale"})
    )


def test_a_backfill_neither_retires_nor_restores_a_pool():
    states = {
        "removed_earlier": build_state(5),
        "added_later": build_state(-5),
        "retired_on_the_date": build_state(0, True),
        "failed": build_state(9),
        "configured_but_retired": build_state(2, True),
        "retired_later": build_state(-2, True),
    }
    pools = ["failed", "configured_but_retired", "retired_later"]
    plan = plan_backfill(DATE, pools, ["failed"], states)
    assert plan.retired == set()
    assert plan.preserved == states.keys() - {"removed_earlier", "retired_later"}
