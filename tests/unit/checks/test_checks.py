"""The check functions and their registry. `test_refusals` covers their effect on a run."""

import datetime as dt

import numpy as np
import pytest

from semgen.checks.checklist import Checklist
from semgen.checks.lists import check_users_decoded
from semgen.checks.statistics import (
    check_catalogue_intact,
    check_items_available,
    check_stats_current,
)
from semgen.checks.volume import check_last_day_arrived
from semgen.errors import InputError, RefusedError
from semgen.run_date import RunDate
from tests.support.shops import DATE


def is_refused(counts):
    """`counts` are of the days up to the one before the run."""
    days = {
        DATE - dt.timedelta(days=age): count for age, count in enumerate(counts[::-1], 1) if count
    }
    try:
        check_last_day_arrived(days, RunDate(DATE, "UTC"), 0.4)
    except RefusedError:
        return True
    return False


@pytest.mark.parametrize(
    ("counts", "refused"),
    [
        pytest.param([1000] * 30 + [0], True, id="empty"),
        pytest.param([1000] * 30 + [200], True, id="20%"),
        pytest.param([30] * 30 + [6], True, id="20%, in a small shop"),
        pytest.param([1000, 0], True, id="empty, on the second day"),
        pytest.param([1000] * 30 + [0] * 25, True, id="a long outage"),
        pytest.param([1000, 9000] * 15 + [0], True, id="empty, after large variation"),
        pytest.param([25, 41, 57] * 10 + [0] * 14, True, id="14 empty days, in a noisy small shop"),
        pytest.param([25, 41, 57] * 10 + [1] * 16, True, id="one test click a day"),
        pytest.param([1000] * 30 + [20] + [1, 3, 0] * 15, True, id="test clicks for 45 days"),
        pytest.param([1000] * 30 + [0] * 20 + [900], False, id="the first day after an outage"),
        pytest.param([9000] + [100] * 20, False, id="a launch peak"),
        pytest.param([1000] * 30 + [500], False, id="a slow day"),
        pytest.param([1000], False, id="the first day"),
        pytest.param([1000] * 30 + [9000], False, id="a sale"),
        pytest.param([1000] * 30 + [9000] * 7 + [900], False, id="the day after a sale"),
        pytest.param(([1000] * 6 + [0]) * 5, False, id="closed on one day a week"),
        pytest.param([2, 0, 5, 1, 3, 0, 4] * 4 + [0], False, id="a tiny shop's empty day"),
    ],
)
def test_the_last_day(counts, refused):
    assert is_refused(counts) == refused


@pytest.mark.parametrize("session_count", [0.5, 3, 10, 30, 300])
def test_healthy_shops_of_any_size_are_rarely_refused(session_count):
    rng = np.random.default_rng(0)
    days = rng.poisson(session_count, (1000, 29))
    assert sum(map(is_refused, (days + rng.poisson(2 * days)).tolist())) <= 15


def test_a_checklist_records_passed_failed_and_overridden_checks():
    checklist = Checklist(("catalogue_intact",), {}, [], prefix="sale.")
    checklist.run(check_items_available, 1)
    checklist.run(check_catalogue_intact, 1, (DATE, 100), 0.5)
    with pytest.raises(RefusedError, match="No user"):
        checklist.run(check_users_decoded, 0)
    assert checklist.outcomes == {
        "sale.items_available": True,
        "sale.catalogue_intact": False,
        "sale.users_decoded": False,
    }
    assert checklist.overridden == ["sale.catalogue_intact"]
    with pytest.raises(ValueError, match="not in the registry"), checklist.guard("misspelled"):
        pass


@pytest.mark.parametrize(
    ("writer_run_ids", "stored_settings", "message"),
    [
        (["a", None], {"pcp.rho": 2}, "There are no statistics"),
        (["a", "b"], {"pcp.rho": 2}, "unfinished run"),
        (["a", "a"], None, "unfinished run"),
        (["a", "a"], {"pcp.rho": 1}, "another pcp.rho"),
    ],
)
def test_missing_mixed_or_outdated_statistics_are_refused(writer_run_ids, stored_settings, message):
    with pytest.raises(InputError, match=message):
        check_stats_current(DATE, writer_run_ids, stored_settings, {"pcp.rho": 2})
