"""Compares the recall of published pools with their default lists and with each other.

A user is in the same bucket on every date and in every pool. Resampling whole buckets therefore
counts a user once, although the click windows of consecutive dates overlap.
"""

import datetime as dt
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Literal

import numpy as np

from semgen.evaluate.bootstrap import Estimate
from semgen.spark.columns import POOL, RUN_DATE
from semgen.warehouse.pool_metrics import MetricsRow

type Result = Literal["better", "worse", "unclear", "too_few_users", "not_comparable"]

MIN_USER_COUNT = 30
MIN_EXPECTED_HITS = 5  # users × recall; below it, a sample's variance is often 0
LOSS_ACTION = "Compare its settings in `semgen evaluate`, or run `semgen train`."
_UNCLEAR_FALL_ACTION = "That may be chance: act only if the next dates repeat it."
_ERROR_RATE = 0.05


@dataclass(frozen=True)
class RecallComparison:
    """The mean recall of `pool` against a reference, over `dates`. The fields are JSON keys."""

    pool: str
    control: str | None  # None if the reference is the pool's default list
    result: Result
    sentence: str
    k: int | None = None
    dates: Sequence[dt.date] = ()
    is_paired: bool = False
    users: int = 0  # of the date that has the most
    reference_users: int = 0
    recall: float | None = None
    reference_recall: float | None = None
    difference: float | None = None
    low: float | None = None  # the bounds of the difference's interval
    high: float | None = None


def select_largest_cutoff(rows: Sequence[MetricsRow], pool: str) -> list[MetricsRow]:
    """Return those of `rows` that have `pool`, and the days and largest k of its latest date."""
    rows = [row for row in rows if row[POOL] == pool]
    latest = max(rows, key=lambda row: (row[RUN_DATE], row["k"]))
    return [row for row in rows if (row["k"], row["days"]) == (latest["k"], latest["days"])]


def compare_with_default_list(rows: Sequence[MetricsRow]) -> RecallComparison:
    """Compare a pool with its default list over `rows`, which have one k and are in date order."""
    return _compare(rows, rows, None, 1)


def compare_with_control(
    rows: Sequence[MetricsRow], pools: Sequence[str], control: str
) -> list[RecallComparison]:
    """Compare each of `pools` with `control`, on the dates of `rows` that both have.

    The intervals hold jointly at 95% (Bonferroni), so more arms give no more false findings.
    """
    by_pool: dict[str, dict[tuple[dt.date, int], MetricsRow]] = {}
    for row in rows:
        by_pool.setdefault(row[POOL], {})[row[RUN_DATE], row["k"]] = row
    comparisons = []
    for pool in pools:
        if shared := [row for key, row in by_pool[pool].items() if key in by_pool[control]]:
            selected = select_largest_cutoff(shared, pool)
            reference = [by_pool[control][row[RUN_DATE], row["k"]] for row in selected]
            comparisons.append(_compare(selected, reference, control, len(pools)))
            continue
        dates, control_dates = ({date for date, _ in by_pool[name]} for name in (pool, control))
        reason = (
            f"k. Add {min(k for name in (pool, control) for _, k in by_pool[name])} to evaluate.ks"
            if dates & control_dates
            else "scored date. Publish both for the same dates"
        )
        sentence = f"Pools {pool} and {control} have no common {reason}."
        comparisons.append(RecallComparison(pool, control, "not_comparable", sentence))
    return comparisons


def describe_falls(rows: Sequence[MetricsRow], pools: Collection[str]) -> dict[str, str]:
    """Describe each of `pools` whose recall is below its default list's on its last of `rows`."""
    falls = {}
    for pool in sorted({row[POOL] for row in rows}.intersection(pools)):
        latest = max(select_largest_cutoff(rows, pool), key=lambda row: row[RUN_DATE])
        # Equal lists can differ by rounding.
        if latest["users"] and latest["recall"] < latest["default_list_recall"] - 1e-9:
            comparison = compare_with_default_list([latest])
            action = LOSS_ACTION if comparison.result == "worse" else _UNCLEAR_FALL_ACTION
            falls[pool] = (
                f"Pool {pool} fell below its default list on {latest[RUN_DATE]}: "
                f"{_describe_figures(comparison)}. {action}"
            )
    return falls


def _compare(
    rows: Sequence[MetricsRow],
    reference_rows: Sequence[MetricsRow],
    control: str | None,
    comparison_count: int,
) -> RecallComparison:
    estimate = _estimate_mean(rows, "bucket_recall_sums")
    reference = _estimate_mean(
        reference_rows, "bucket_recall_sums" if control else "bucket_default_list_recall_sums"
    )
    comparison = RecallComparison(
        rows[0][POOL],
        control,
        "too_few_users",
        sentence="",
        k=rows[0]["k"],
        dates=[row[RUN_DATE] for row in rows],
        is_paired=all(
            row["bucket_users"] == other["bucket_users"]
            for row, other in zip(rows, reference_rows, strict=True)
        ),
        users=max(row["users"] for row in rows),
        reference_users=max(row["users"] for row in reference_rows),
        recall=estimate.value if estimate else None,
        reference_recall=reference.value if reference else None,
    )
    if estimate and reference:
        difference = estimate.value - reference.value
        comparison = replace(comparison, difference=difference)
        user_count = min(comparison.users, comparison.reference_users)
        expected_hits = user_count * max(estimate.value, reference.value)
        if user_count >= MIN_USER_COUNT and expected_hits >= MIN_EXPECTED_HITS:
            variance = (
                np.nanvar(estimate.draws - reference.draws)
                if comparison.is_paired
                else np.nanvar(estimate.draws) + np.nanvar(reference.draws)
            )
            quantile = NormalDist().inv_cdf(1 - _ERROR_RATE / 2 / comparison_count)
            margin = max(quantile * float(np.sqrt(variance)), 1e-9)  # above rounding errors
            low, high = difference - margin, difference + margin
            result: Result = "better" if low > 0 else "worse" if high < 0 else "unclear"
            comparison = replace(comparison, result=result, low=low, high=high)
    return replace(comparison, sentence=_build_sentence(comparison))


def _estimate_mean(rows: Sequence[MetricsRow], column: str) -> Estimate | None:
    sums, users = (
        np.sum([row[name] for row in rows], 0)[:, None] for name in (column, "bucket_users")
    )
    return Estimate.from_means(sums, users, users)[0]


def _build_sentence(comparison: RecallComparison) -> str:
    pool = comparison.pool
    reference = f"pool {comparison.control}" if comparison.control else "its default list"
    figures = _describe_figures(comparison)
    if comparison.result == "too_few_users":
        return f"There are too few users to compare pool {pool} with {reference}: {figures}."
    relations = {"better": "beats", "worse": "loses to"}
    relation = relations.get(comparison.result, "shows no clear difference from")
    return f"Pool {pool} {relation} {reference}: {figures}."


def _describe_figures(comparison: RecallComparison) -> str:
    users = f"{comparison.users:,} {'user' if comparison.users == 1 else 'users'}"
    if not comparison.is_paired:
        users = f"{comparison.users:,} against {comparison.reference_users:,} users"
    if len(comparison.dates) > 1:
        users = f"{len(comparison.dates)} dates, with up to {users} each"
    if comparison.difference is None:
        return f"recall is undefined on {users}"
    text = (
        f"Recall@{comparison.k} is {comparison.recall:.4f} against "
        f"{comparison.reference_recall:.4f}"
    )
    if comparison.low is not None:
        text += (
            f" (difference {comparison.difference:+.4f}, 95% interval {comparison.low:+.4f} to "
            f"{comparison.high:+.4f}, {'paired' if comparison.is_paired else 'unpaired'})"
        )
    return f"{text} on {users}"
