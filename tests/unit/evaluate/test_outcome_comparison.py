"""A/B comparisons, falls and the report of `monitor`, on a simulated shop."""

import datetime as dt
import json

import numpy as np
import pytest

from semgen import display
from semgen.cli.monitor import print_monitoring
from semgen.commands.monitor import describe_empty_period, summarize_metrics
from semgen.config import Config
from semgen.errors import InputError
from semgen.evaluate.outcomes.comparison import compare_with_control, describe_falls
from tests.support.outcomes import LIST_LENGTH, SimulatedOutcomes

EVEN, ODD = slice(0, None, 2), slice(1, None, 2)
UNRELATED = 100  # a `wrong_count` at which a list has none of the user's favourites


@pytest.fixture(scope="module")
def simulated():
    return SimulatedOutcomes(user_count=3000, date_count=3)


def compare_arms(control_rows, rows):
    [comparison] = compare_with_control([*control_rows, *rows], ["b"], "a")
    return comparison


def sort_by_date(*row_lists):
    return sorted((row for rows in row_lists for row in rows), key=lambda row: row["run_date"])


def test_a_planted_difference_between_arms_is_found(simulated):
    comparison = compare_arms(simulated.score("a", EVEN, wrong_count=4), simulated.score("b", ODD))
    assert (comparison.result, comparison.is_paired) == ("better", False)
    # Half of the clicks are on favourites, and arm a lacks a fifth of those.
    assert comparison.low < 0.1 < comparison.high


def test_at_most_10_of_100_random_splits_are_significant(simulated):
    rng, comparisons = np.random.default_rng(1), []
    for _ in range(100):
        is_control = rng.random(simulated.user_count) < 0.5
        comparisons.append(
            compare_arms(simulated.score("a", is_control), simulated.score("b", ~is_control))
        )
    assert sum(comparison.result == "unclear" for comparison in comparisons) >= 90
    # Nor are the intervals too wide: their standard errors match the spread of the differences.
    standard_error = np.mean([(entry.high - entry.low) / 3.92 for entry in comparisons])
    spread = np.std([entry.difference for entry in comparisons])
    assert standard_error == pytest.approx(spread, rel=0.2)


def test_the_same_users_are_paired_which_narrows_the_interval(simulated):
    control = simulated.score("a", EVEN)
    paired = compare_arms(control, simulated.score("b", EVEN, wrong_count=1))
    unpaired = compare_arms(control, simulated.score("b", ODD, wrong_count=1))
    assert (paired.result, paired.is_paired) == ("worse", True)
    assert paired.high - paired.low < (unpaired.high - unpaired.low) / 3
    assert compare_arms(control, simulated.score("b", EVEN)).result == "unclear"


def test_repeating_a_date_does_not_narrow_the_interval(simulated):
    arms = [simulated.score("a", EVEN), simulated.score("b", ODD)]
    once = compare_arms(*(rows[:1] for rows in arms))
    repeated = compare_arms(
        *([rows[0] | {"run_date": row["run_date"]} for row in rows] for rows in arms)
    )
    assert len(repeated.dates) == 3
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))


def test_more_arms_widen_each_interval(simulated):
    rows = [row for pool in "abc" for row in simulated.score(pool, EVEN if pool == "a" else ODD)]
    [alone], [joint, _] = (compare_with_control(rows, pools, "a") for pools in ("b", "bc"))
    assert (joint.high - joint.low) / (alone.high - alone.low) == pytest.approx(2.2414 / 1.96, 1e-3)


@pytest.mark.parametrize(
    ("users", "wrong_count"), [(slice(1, 41, 2), 0), (slice(1, 301, 2), UNRELATED)]
)
def test_few_users_or_few_hits_give_no_interval(simulated, users, wrong_count):
    comparison = compare_arms(
        simulated.score("a", EVEN, wrong_count), simulated.score("b", users, wrong_count)
    )
    assert (comparison.result, comparison.low) == ("too_few_users", None)
    assert "too few users to compare pool b with pool a" in comparison.sentence


def test_arms_are_compared_on_their_common_dates_and_k(simulated):
    control, rows = simulated.score("a", EVEN, ks=(5, 20)), simulated.score("b", ODD, ks=(5, 10))
    comparison = compare_arms(control, rows[-2:])
    assert (comparison.k, comparison.dates) == (5, [rows[-1]["run_date"]])
    assert comparison.reference_recall == pytest.approx(control[-2]["recall"])
    assert "no common scored date" in compare_arms(control[:2], rows[2:]).sentence
    assert "Add 10 to evaluate.ks" in compare_arms(control[1::2], rows[1::2]).sentence


def test_only_a_fall_on_the_last_date_of_a_named_pool_is_described(simulated):
    good = simulated.score("a")
    bad = [
        row | {"recall": 0.0, "bucket_recall_sums": [0.0] * len(row["bucket_users"])}
        for row in good
    ]
    assert describe_falls([*bad[:2], good[2]], ["a"]) == {}
    assert describe_falls([*good[:2], bad[2]], ["b"]) == {}
    sentence = describe_falls([*good[:2], bad[2]], ["a"])["a"]
    assert sentence.startswith(f"Pool a fell below its default list on {bad[2]['run_date']}")
    assert sentence.endswith("run `semgen train`.")


def test_the_report_and_the_summary_open_with_the_findings(simulated, tmp_path, capsys):
    [inactive_user, *_] = (
        user for user in range(100) if not simulated.score("none", [user])[-1]["users"]
    )
    rows = sort_by_date(
        simulated.score("a", EVEN, wrong_count=4),
        simulated.score("b", ODD),
        simulated.score("retired", [inactive_user])[-1:],
    )
    result = summarize_metrics(rows, ["unscored", "a", "b"], None, tmp_path)
    assert [entry.result for entry in result.comparisons] == ["better", "too_few_users"]
    assert result.conclusion[0].startswith(f"Pool b beats pool a: Recall@{LIST_LENGTH} is")
    assert result.conclusion[0].endswith("adopt the settings of b.")
    assert result.conclusion[2:] == [
        "Pools a and b beat their default lists, which needs no action."
    ]
    page = result.report.read_text()
    assert page.index("Pool b beats pool a") < page.index("depend on what was shown")
    assert page.count('class="number better"') == 3

    print_monitoring(result)
    text = capsys.readouterr().out
    assert all(part in text for part in (f"{rows[0]['recall']:.4f}", *result.conclusion))
    display.print_json(result)
    assert json.loads(capsys.readouterr().out)["trends"]["retired"][0]["recall"] is None

    assert summarize_metrics(rows, ["a", "b"], "b", tmp_path).comparisons[0].result == "worse"
    with pytest.raises(InputError, match=r"'unscored' has no scored date .* one of: a, b, retired"):
        summarize_metrics(rows, ["a", "b"], "unscored", tmp_path)
    with pytest.raises(InputError, match="Change --out"):
        summarize_metrics(rows, ["a"], None, result.report)


@pytest.mark.parametrize(
    ("settings", "expected_ending"),
    [
        ({}, "Run `semgen monitor` again then."),
        ({"pools": {"similar": {"seed": "item"}}}, "Measure these pools with `semgen evaluate`."),
        ({"retention_days": 3}, "delete its lists before then. Set it above evaluate.days."),
    ],
)
def test_an_empty_period_names_the_setting_that_prevents_scoring(settings, expected_ending):
    sources = {"clicks": {"source": "shop.clicks"}, "items": {"source": "shop.items"}}
    config = Config.model_validate(sources | {"output": "shop"} | settings)
    assert describe_empty_period(config, None, dt.date(2026, 3, 31)).endswith(expected_ending)
