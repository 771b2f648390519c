"""The thresholds of the checks of recent days, users and columns, and of the outlier rule."""

import datetime as dt

import pytest

from semgen.checks.inputs import check_columns_intact, check_few_rows_dropped, check_history_intact
from semgen.checks.users import DayActivity, check_users_plausible, check_users_retained
from semgen.checks.volume import (
    check_days_loaded_once,
    check_last_day_arrived,
    check_recent_days_arrived,
    list_new_dates,
)
from semgen.errors import RefusedError
from semgen.run_date import RunDate
from semgen.sources.outliers import ClickPeriod, find_outliers
from tests.support.shops import DATE

RUN_DATE = RunDate(DATE, "UTC")


def is_refused(check, *arguments):
    try:
        check(*arguments)
    except RefusedError:
        return True
    return False


def index_by_date(values):
    """The last of `values` is that of the day before the run. Empty days are left out."""
    return {DATE - dt.timedelta(days=age): n for age, n in enumerate(values[::-1], 1) if n}


@pytest.mark.parametrize(
    ("counts", "served_age", "refused"),
    [
        pytest.param([240] * 30 + [0] * 6 + [240], None, True, id="six days, first run"),
        pytest.param([240] * 30 + [0] * 6 + [240], 7, True, id="six days, none served"),
        pytest.param([25, 41, 57] * 10 + [1] * 6 + [41], None, True, id="six days, small shop"),
        pytest.param([240] * 30 + [0] * 6 + [240], 1, False, id="accepted by an override"),
        pytest.param([240] * 30 + [0] * 6 + [240] * 50, 56, True, id="still refused weeks later"),
        pytest.param([240] * 30 + ([0] + [240] * 9) * 5, 50, False, id="five separate holidays"),
        pytest.param([240] * 30 + [0] * 3 + [240], None, False, id="a long weekend"),
        pytest.param(([240] * 3 + [0] * 4) * 5, None, False, id="open three days a week"),
        pytest.param([2, 0, 1] * 10 + [0] * 6 + [2], None, False, id="a tiny shop"),
        pytest.param([240] * 3, None, False, id="a new shop"),
    ],
)
def test_a_gap_before_the_last_day(counts, served_age, refused):
    dates = list_new_dates(RUN_DATE, served_age and RUN_DATE.add_days(-served_age).date)
    assert is_refused(check_recent_days_arrived, index_by_date(counts), dates, 0.4) == refused


@pytest.mark.parametrize(
    ("served_age", "expected"), [(None, 8), (0, 1), (1, 1), (20, 20), (99, 60)]
)
def test_the_new_dates_reach_back_to_the_served_date(served_age, expected):
    served_date = None if served_age is None else RUN_DATE.add_days(-served_age).date
    assert list_new_dates(RUN_DATE, served_date) == list(index_by_date([1] * expected))


@pytest.mark.parametrize("earlier_days", [14, 60])
@pytest.mark.parametrize("sale", [[5000] * 14, [5000] * 30, [20_000] * 21, [2600] * 45])
def test_the_end_of_a_sale_is_no_outage(earlier_days, sale):
    for day_count in range(1, 40):
        counts = [1000] * earlier_days + sale + [1000] * day_count
        dates = list_new_dates(RUN_DATE, None)
        check_last_day_arrived(index_by_date(counts), RUN_DATE, 0.4)
        check_recent_days_arrived(index_by_date(counts), dates, 0.4)
        for count in (0, 200):
            assert is_refused(
                check_last_day_arrived, index_by_date([*counts, count]), RUN_DATE, 0.4
            )


@pytest.mark.parametrize("earlier_count", [1, 50, 500])
def test_a_shop_that_has_grown_is_compared_with_its_current_volume(earlier_count):
    for last_count in (1, 200):
        counts = index_by_date([earlier_count] * 60 + [1000] * 28 + [last_count])
        assert is_refused(check_last_day_arrived, counts, RUN_DATE, 0.4)


def test_an_outage_that_an_override_accepted_does_not_refuse_later_runs():
    arguments = (check_last_day_arrived, index_by_date([1000] * 30 + [30] * 20), RUN_DATE, 0.4)
    assert is_refused(*arguments)
    assert not is_refused(*arguments, RUN_DATE.add_days(-5).date)


@pytest.mark.parametrize(
    ("duplicate_counts", "refused"),
    [
        pytest.param([(100, 2)] * 9 + [(100, 100)], True, id="the last day"),
        pytest.param([(100, 2)] * 9 + [(100, 50)], True, id="half of the last day"),
        pytest.param([(100, 2)] * 9 + [(100, 100), (100, 2)], True, id="the day before"),
        pytest.param([(100, 100)] * 10, False, id="always duplicated"),
        pytest.param([(100, 30)] * 9 + [(900, 450)], False, id="a sale in a log of dates"),
        pytest.param([(100, 2)] * 9 + [(3, 3)], False, id="three double clicks"),
        pytest.param([(100, 100)], False, id="the first day"),
    ],
)
def test_duplicated_days(duplicate_counts, refused):
    dates = list_new_dates(RUN_DATE, None)
    assert is_refused(check_days_loaded_once, index_by_date(duplicate_counts), dates) == refused


@pytest.mark.parametrize(
    ("usable", "dropped", "refused"),
    [(108, 132, True), (18, 23, True), (850, 150, False), (2, 3, False), (0, 0, False)],
)
def test_one_days_dropped_rows_are_not_diluted(usable, dropped, refused):
    arguments = (14_000, {"unknown_item": dropped}, None, 0.1, [(DATE, usable, dropped)])
    assert is_refused(check_few_rows_dropped, *arguments) == refused


@pytest.mark.parametrize(
    ("user_count", "last_day", "refused"),
    [
        pytest.param(1, (240, 1, 1), True, id="one ID for everyone"),
        pytest.param(1179, (240, 1, 0), True, id="one bot"),
        pytest.param(1179, (9000, 3, 0), True, id="three bots"),
        pytest.param(1179, (240, 80, 0), True, id="only the new clicks have other IDs"),
        pytest.param(1179, (2400, 800, 70), False, id="a campaign brings new users"),
        pytest.param(1179, (25, 8, 7), False, id="a week after a sale"),
        pytest.param(1179, (9000, 81, 70), False, id="a bot beside the usual users"),
    ],
)
def test_the_users_of_the_last_day(user_count, last_day, refused):
    days = (DayActivity(DATE, *last_day), DayActivity(DATE, 240, 80, 70))
    assert is_refused(check_users_plausible, user_count, 14_000, *days) == refused


def test_the_comparisons_with_the_served_date():
    assert is_refused(check_users_retained, 109, 1179, DATE, 0.5)
    assert not is_refused(check_users_retained, 1100, 1179, DATE, 0.5)
    assert not is_refused(check_users_retained, 0, 0, DATE, 0.5)
    assert is_refused(check_history_intact, {"a week": (240, 1700)}, 0.5)
    assert not is_refused(check_history_intact, {"a week": (1450, 1700), "a day": (1, 5)}, 0.5)
    assert is_refused(check_columns_intact, {"category": 0.1}, {"category": (DATE, 0.9)})
    assert not is_refused(
        check_columns_intact, {"category": 0, "new": 0}, {"category": (DATE, 0.01)}
    )


@pytest.mark.parametrize(
    ("period", "median_count", "expected"),
    [
        pytest.param((60, 21_000, {"anonymous": 7000, "a": 300}), 11, ["anonymous"], id="a third"),
        pytest.param((60, 99_000, {"0": 82_000, "bot": 3000}), 11, ["0", "bot"], id="masked bot"),
        pytest.param((1, 10**7, {"bot": 10**4, "a": 900}), 5, ["bot"], id="a large shop"),
        pytest.param((1, 1500, {"wholesaler": 542}), 41, [], id="a large order"),
        pytest.param((60, 9000, {"a": 4000, "b": 3000, "c": 2000}), 3000, [], id="three users"),
        pytest.param((300, 72_000, {"reader": 1885}), 10, [], id="a heavy user"),
    ],
)
def test_outliers(period, median_count, expected):
    outliers = find_outliers([ClickPeriod(*period)], median_count, 0.1)
    assert [outlier.user_id for outlier in outliers] == expected
