"""The checks that the recent days' clicks have arrived, once each."""

import datetime as dt
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import mean, median

from semgen.errors import RefusedError
from semgen.run_date import RunDate

REFERENCE_DAYS = 28
_NOISE_DEVIATIONS = 3
_MAD_TO_DEVIATION = 1.48  # from a median absolute deviation to a normal standard deviation
_MIN_REFERENCE_DAYS = 14  # for a test of several days; a shorter log may start with a launch peak
_MAX_OUTAGE_DAYS = 60
_OUTAGE_FACTOR = 0.25  # times min_share: the share of the usual clicks that an outage day is under
_RECENT_DAYS = 8
_PRE_SALE_OFFSETS = (14, 28, 42, 56)  # days from the end of a period without a sale to a shortfall
_MIN_PRE_SALE_DAYS = 7
_MAX_SALE_RATIO = 25
_MAX_POST_SALE_RATIO = 2  # between the volumes before and after a sale, in either direction
_MAX_MISSING_DAYS = 3.5  # A shop may close for a long weekend.
_MIN_DISTINCT_CLICKS = 10
_MAX_DUPLICATED_EXCESS = 0.4


@dataclass(frozen=True)
class _UsualVolume:
    """The click `counts` of the consecutive days that later days are compared with."""

    counts: Mapping[dt.date, int]

    @classmethod
    def from_days_before(cls, daily_counts: Mapping[dt.date, int], end: dt.date) -> _UsualVolume:
        """The period ends at the last date with clicks before `end`, so no outage is the norm."""
        dates = [date for date in daily_counts if date < end]
        if not dates:
            return cls({})
        first_date, last_date = min(dates), max(dates)
        period = (last_date - dt.timedelta(days=age) for age in range(REFERENCE_DAYS))
        return cls({date: daily_counts.get(date, 0) for date in period if date >= first_date})

    def estimate_count(self, date: dt.date) -> float:
        """Return the usual count of `date`. Some shops have few clicks on one weekday."""
        return min(self._list_medians(date))

    def is_typical(self, dates: Collection[dt.date], click_count: int) -> bool:
        """Return whether a total of `click_count` on `dates` is near the usual total."""
        is_low = _MAX_POST_SALE_RATIO * click_count < sum(map(self.estimate_count, dates))
        if is_low and self.is_shortfall_significant(dates, click_count):
            return False
        return click_count <= _MAX_POST_SALE_RATIO * sum(max(self._list_medians(d)) for d in dates)

    def is_shortfall_significant(self, dates: Collection[dt.date], click_count: int) -> bool:
        """Return whether noise can't explain a total as low as `click_count` on `dates`."""
        # Clicks cluster in sessions, so they vary more than a Poisson count. The estimate is
        # capped, so that the variance of a sale doesn't hide an outage.
        median_count = median(self.counts.values())
        spread = _MAD_TO_DEVIATION * median(abs(n - median_count) for n in self.counts.values())
        expected = [self.estimate_count(date) for date in dates]
        noise = math.hypot(*(min(max(spread, math.sqrt(n)), 3 * math.sqrt(n)) for n in expected))
        return sum(expected) - click_count > _NOISE_DEVIATIONS * noise

    def _list_medians(self, date: dt.date) -> list[float]:
        same_weekday = [n for day, n in self.counts.items() if day.weekday() == date.weekday()]
        return [median(counts) for counts in (self.counts.values(), same_weekday) if counts]


def list_new_dates(run_date: RunDate, served_date: dt.date | None) -> list[dt.date]:
    """Return the last day, and the earlier days that `served_date` didn't include, latest first.

    With no `served_date`, these are the days of the week before the last day.
    """
    day_count = (run_date.date - served_date).days if served_date else _RECENT_DAYS
    day_count = min(max(day_count, 1), _MAX_OUTAGE_DAYS)
    return [run_date.add_days(-age).date for age in range(1, day_count + 1)]


def check_last_day_arrived(
    daily_counts: Mapping[dt.date, int],
    run_date: RunDate,
    min_share: float,
    overridden_date: dt.date = dt.date.min,
) -> None:
    """Refuse if the day before `run_date` has under `min_share` of the usual `daily_counts`.

    Also refuse an outage: several last days with almost no clicks, which are significant only
    together, or have become the median. The days before `overridden_date` were accepted.
    """
    last_date = run_date.add_days(-1).date
    usual, count = (
        _UsualVolume.from_days_before(daily_counts, last_date),
        daily_counts.get(last_date, 0),
    )
    remedy = (
        "Run again once they have arrived. If the count is correct, add "
        "--override last_day_arrived."
    )
    if (
        usual.counts
        and count < min_share * usual.estimate_count(last_date)
        and _is_shortfall_abnormal(daily_counts, usual, [last_date])
    ):
        raise RefusedError(
            f"{last_date} has {count:,} usable clicks, where about "
            f"{usual.estimate_count(last_date):,.0f} are usual.\n{remedy}"
        )

    dates, counts = [last_date], [count]
    for age in range(2, _MAX_OUTAGE_DAYS + 1):
        if (start := run_date.add_days(-age).date) < overridden_date:
            return
        dates.append(start)
        counts.append(daily_counts.get(start, 0))
        if daily_counts.get(start - dt.timedelta(days=1), 0) <= max(counts):
            continue  # An outage starts after a day with more clicks than any of its own.
        usual = _UsualVolume.from_days_before(daily_counts, start)
        if len(usual.counts) < _MIN_REFERENCE_DAYS:
            return
        expected_counts = [usual.estimate_count(date) for date in dates]
        expected_count = mean(expected_counts)
        if (
            sum(map(bool, expected_counts)) > 1  # A holiday beside a closed weekday is one day.
            and max(counts) < _OUTAGE_FACTOR * min_share * expected_count
            and _is_shortfall_abnormal(daily_counts, usual, dates)
        ):
            raise RefusedError(
                f"The {len(dates)} days from {start} to {last_date} have {sum(counts):,} usable "
                f"clicks, where about {expected_count:,.0f} a day are usual.\n{remedy}"
            )


def check_recent_days_arrived(
    daily_counts: Mapping[dt.date, int], dates: Collection[dt.date], min_share: float
) -> None:
    """Refuse if those `dates` that are far under `min_share` lack several days' `daily_counts`.

    Each run of `_RECENT_DAYS` dates is tested alone, so that separate holidays don't add up.
    """
    ordered = sorted(dates)
    for start in range(max(len(ordered) - _RECENT_DAYS, 0) + 1):
        _require_no_gap(daily_counts, ordered[start : start + _RECENT_DAYS], min_share)


def _require_no_gap(
    daily_counts: Mapping[dt.date, int], dates: Collection[dt.date], min_share: float
) -> None:
    usual = _UsualVolume.from_days_before(daily_counts, min(dates))
    if len(usual.counts) < _MIN_REFERENCE_DAYS:
        return
    missing_dates = [
        date
        for date in sorted(dates)
        if daily_counts.get(date, 0) < _OUTAGE_FACTOR * min_share * usual.estimate_count(date)
    ]
    click_count = sum(daily_counts.get(date, 0) for date in missing_dates)
    expected_count = sum(map(usual.estimate_count, missing_dates))
    mean_count = mean(map(usual.estimate_count, usual.counts))
    is_long = expected_count > _MAX_MISSING_DAYS * mean_count
    if is_long and _is_shortfall_abnormal(daily_counts, usual, missing_dates):
        raise RefusedError(
            f"{len(missing_dates)} days from {missing_dates[0]} to {missing_dates[-1]} have "
            f"{click_count:,} usable clicks, where about {expected_count:,.0f} are usual.\nLoad "
            "them. If the shop was closed, add --override recent_days_arrived."
        )


def check_days_loaded_once(
    duplicate_counts: Mapping[dt.date, tuple[int, int]], dates: Collection[dt.date]
) -> None:
    """Refuse if one of `dates` has far more duplicated clicks than the other days.

    `duplicate_counts` has each day's distinct clicks, and those that occur more than once.
    """
    shares = {
        date: duplicated_count / distinct_count
        for date, (distinct_count, duplicated_count) in duplicate_counts.items()
        if distinct_count >= _MIN_DISTINCT_CLICKS
    }
    for date in sorted(shares.keys() & dates):
        earlier_shares = [share for day, share in shares.items() if day < date]
        if earlier_shares and shares[date] > median(earlier_shares) + _MAX_DUPLICATED_EXCESS:
            raise RefusedError(
                f"{shares[date]:.0%} of the clicks of {date} occur more than once, where "
                f"{median(earlier_shares):.0%} is usual.\nRemove the duplicate rows. If they are "
                "separate clicks, add --override days_loaded_once."
            )


def _is_shortfall_abnormal(
    daily_counts: Mapping[dt.date, int], usual: _UsualVolume, dates: Collection[dt.date]
) -> bool:
    """Return whether neither noise nor a sale's end explains the low `daily_counts` of `dates`.

    A long sale raises the `usual` volume. Afterward, the counts are typical of an earlier period.
    """
    click_count = sum(daily_counts.get(date, 0) for date in dates)
    if not usual.is_shortfall_significant(dates, click_count):
        return False
    if _MAX_SALE_RATIO * click_count < sum(map(usual.estimate_count, dates)):
        return True
    periods = (
        _UsualVolume.from_days_before(daily_counts, min(dates) - dt.timedelta(days=offset))
        for offset in _PRE_SALE_OFFSETS
    )
    return not any(
        len(period.counts) >= _MIN_PRE_SALE_DAYS and period.is_typical(dates, click_count)
        for period in periods
    )
