"""The references that earlier runs give, and the checks that compare with them."""

import datetime as dt
import math
from contextlib import nullcontext
from dataclasses import replace

import pytest

from semgen.checks.history import ErasedClicks, PastRun, RunHistory
from semgen.checks.statistics import check_catalogue_intact, check_stats_reusable
from semgen.errors import RefusedError
from tests.support.shops import DATE

CHECK = "catalogue_intact"


def get_date(day):
    return DATE + dt.timedelta(days=day)


def build_run(command, day, item_count=None, overridden=(), **row_counts):
    measures = {} if item_count is None else {"items": item_count}
    run_id = f"{command}-{day}-{item_count}"
    return PastRun(run_id, get_date(day), command, measures, row_counts, {}, list(overridden))


HEALTHY, OVERRIDDEN = build_run("run", 0, 292), build_run("run", 1, 20, [CHECK])
ROLLBACK = build_run("rollback", 1)
STORED, KILLED = replace(OVERRIDDEN, has_stored_lists=True), replace(OVERRIDDEN, is_finished=False)


@pytest.mark.parametrize(
    ("runs", "day", "expected"),
    [
        pytest.param([], 0, None, id="first run"),
        pytest.param([HEALTHY], 0, 292, id="rerun"),
        pytest.param([HEALTHY], 99, 292, id="after a pause"),
        pytest.param([HEALTHY, build_run("run", 1, 158)], 2, 292, id="erosion"),
        pytest.param([HEALTHY, build_run("run", 0, 158)], 0, 292, id="erosion in reruns"),
        pytest.param([HEALTHY, build_run("run", 29, 158)], 30, 158, id="a seasonal decline"),
        pytest.param([HEALTHY, OVERRIDDEN], 2, 20, id="accepted override"),
        pytest.param([HEALTHY, OVERRIDDEN, build_run("run", 2, 19)], 3, 20, id="its next day"),
        pytest.param([HEALTHY, OVERRIDDEN, ROLLBACK], 2, 292, id="rolled back"),
        pytest.param([HEALTHY, OVERRIDDEN, ROLLBACK], 1, 292, id="rolled back, rerun"),
        pytest.param([HEALTHY, OVERRIDDEN, ROLLBACK, build_run("recall", 1)], 2, 20, id="restored"),
        pytest.param([HEALTHY, build_run("stats", 1, 20, [CHECK])], 2, 292, id="never served"),
        pytest.param([build_run("stats", 0, 292), build_run("recall", 0)], 1, 292, id="two stages"),
        pytest.param([build_run("stats", 0, 292)], 1, 292, id="no lists at all"),
        pytest.param([HEALTHY, STORED, ROLLBACK], 2, 20, id="another pool is still served"),
        pytest.param([HEALTHY, KILLED], 2, 292, id="killed before its last commit"),
        pytest.param([HEALTHY, replace(STORED, is_finished=False)], 2, 20, id="killed after it"),
        pytest.param([HEALTHY, KILLED, build_run("recall", 1)], 2, 20, id="recall after a kill"),
        pytest.param([HEALTHY], -5, 292, id="backfill"),
        pytest.param([HEALTHY, OVERRIDDEN], 0, 20, id="backfill with today's items"),
        pytest.param([HEALTHY, build_run("run", 9, 900)], 1, 292, id="backfill with old items"),
        pytest.param([HEALTHY, build_run("run", -5, 20, [CHECK])], 1, 292, id="after a backfill"),
    ],
)
def test_the_catalogue_reference(runs, day, expected):
    reference = RunHistory(runs).find_reference("items", CHECK, get_date(day))
    assert (reference and reference[1]) == expected


def test_an_eroding_catalogue_is_refused():
    history = RunHistory([HEALTHY, build_run("run", 1, 158)])
    with pytest.raises(RefusedError, match=f"84 items .* on {DATE} there were 292"):
        check_catalogue_intact(84, history.find_reference("items", CHECK, get_date(2)), 0.5)


@pytest.mark.parametrize(
    ("erased_count", "day_count", "expected"),
    [(70, 1, 30), (500, 1, 0), (None, 1, 0), (70, 90, 40), (None, math.inf, 40)],
)
def test_the_clicks_that_remain_after_an_erasure(erased_count, day_count, expected):
    assert ErasedClicks(90, 40, erased_count).compute_min_count(100, day_count) == expected


@pytest.mark.parametrize("run", [OVERRIDDEN, KILLED])
def test_a_rolled_back_date_is_not_served_and_causes_no_drift(run):
    history = RunHistory([HEALTHY, run, ROLLBACK])
    assert history.find_served().run_id == HEALTHY.run_id
    assert history.select_measures_before(get_date(2)) == {"items": (DATE, 292)}
    assert history.rolled_back_run_ids == {OVERRIDDEN.run_id}
    assert history.find_last_override(CHECK, get_date(2)) == dt.date.min


@pytest.mark.parametrize(
    ("overridden", "changes", "message"),
    [
        ([], {"is_rolled_back": True}, None),
        ([CHECK], {}, None),
        ([], {"available_count": 25, "click_counts": {"clicks": 1100, "unrecorded": 9}}, None),
        ([CHECK], {"is_rolled_back": True}, "overrode catalogue_intact, and was rolled back"),
        ([], {"available_count": 292}, "20 items were available, and 292 are now"),
        ([], {"click_counts": {"clicks": 9000}}, "clicks was 1,000, and is now 9,000"),
        ([], {"click_counts": {"clicks": 500}}, "clicks was 1,000, and is now 500"),
        ([], {"restored_columns": ["items.columns.category"]}, "category had no values"),
    ],
)
def test_statistics_of_faulty_sources_are_not_reused(overridden, changes, message):
    unchanged = {
        "is_rolled_back": False,
        "available_count": 20,
        "click_counts": {"clicks": 1000},
        "restored_columns": [],
    }
    with pytest.raises(RefusedError, match=message) if message else nullcontext():
        check_stats_reusable(
            build_run("run", 1, 20, overridden, clicks=1000), **unchanged | changes
        )
