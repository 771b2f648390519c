"""Measures cached clicks by user, and their duplicates. The driver receives only bounded totals."""

import datetime as dt
from collections.abc import Collection, Mapping
from functools import cached_property

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from semgen.run_date import RunDate
from semgen.sources.outliers import MIN_OUTLIER_CLICKS, ClickPeriod, Outlier, find_outliers
from semgen.spark.columns import EVENT, TS, USER_ID, list_click_columns
from semgen.spark.expressions import to_local_day
from semgen.spark.scope import SparkScope

PERIOD_DAYS = (28, 7, 1)
_MAX_OUTLIERS_PER_PERIOD = 1000
_SAMPLE_SIZE = 20_000
_MIN_DUPLICATE_DAYS, _DUPLICATE_REFERENCE_DAYS = 15, 7


class UserActivity:
    """The users of the `labelled` clicks before `cutoff`. Nothing is computed until it is read.

    `daily_counts` has the usable clicks of each date.
    """

    def __init__(
        self,
        scope: SparkScope,
        labelled: DataFrame,
        daily_counts: Mapping[dt.date, int],
        cutoff: RunDate,
    ) -> None:
        self._scope, self._labelled, self._cutoff = scope, labelled, cutoff
        self._daily_counts = {date: n for date, n in daily_counts.items() if date < cutoff.date}
        last_day = cutoff.add_days(-1)
        # The same weekday of the week before, or else the latest earlier day with clicks.
        reference_date = last_day.add_days(-7).date
        if reference_date not in self._daily_counts:
            earlier_dates = (date for date in self._daily_counts if date < last_day.date)
            reference_date = max(earlier_dates, default=reference_date)
        reference_day = RunDate(reference_date, cutoff.timezone)
        self.compared_days = {"last_day": last_day, "reference_day": reference_day}
        total_days = (cutoff.date - min(self._daily_counts, default=cutoff.date)).days
        self._period_days = [total_days, *(days for days in PERIOD_DAYS if days < total_days)]

    def find_outliers(self, max_share: float | None) -> list[Outlier]:
        """Return the placeholder users and bots under `max_share`; none if it is None."""
        if max_share is None or sum(self._daily_counts.values()) <= MIN_OUTLIER_CLICKS:
            return []
        periods = []
        for days in self._period_days:
            start = self._cutoff.add_days(-days).date
            total = sum(count for date, count in self._daily_counts.items() if date >= start)
            top_users = {row[USER_ID]: row.clicks for row in self.summary[f"top_{days}"] or ()}
            periods.append(ClickPeriod(days, total, top_users))
        return find_outliers(periods, self.summary.median_clicks, max_share)

    @cached_property
    def summary(self) -> Row:
        """The totals over all users, from one Spark job."""
        total = f"clicks_{self._period_days[0]}"
        aggregates = {
            "user_count": F.count_if(F.col(total) > 0),
            "event_share": F.coalesce(F.try_divide(F.sum("events"), F.sum(total)), F.lit(0.0)),
            "median_clicks": F.expr(
                f"percentile_disc(0.5) WITHIN GROUP (ORDER BY nullif({total}, 0))"
            ),
        }
        for name, day in self.compared_days.items():
            is_returning = F.col(name) & (F.col("first_ts") < day.micros)
            aggregates |= {f"{name}_users": F.count_if(name)}
            aggregates |= {f"{name}_returning_users": F.count_if(is_returning)}
        for days in self._period_days:
            clicks = F.col(f"clicks_{days}")
            user = F.when(clicks > MIN_OUTLIER_CLICKS, F.struct(clicks.alias("clicks"), USER_ID))
            aggregates[f"top_{days}"] = F.max_by(user, user, _MAX_OUTLIERS_PER_PERIOD)
        columns = (column.alias(name) for name, column in aggregates.items())
        return self._users.agg(*columns).collect()[0]

    def count_overlap(self, earlier_users: DataFrame, user_count: int, cutoff: RunDate) -> Row:
        """Compare the users with a click before `cutoff` with the `user_count` `earlier_users`.

        The result has the counts `current`, `earlier` and `shared`, in one hashed sample of IDs.
        """
        text = F.col(USER_ID).cast("string")
        current, earlier = (
            users.select(text.alias(USER_ID), F.lit(1).alias(name)).where(
                _is_sampled(user_count, text)
            )
            for name, users in (
                ("current", self._users.where(F.col("first_ts") < cutoff.micros)),
                ("earlier", earlier_users),
            )
        )
        counts = current.join(earlier, USER_ID, "full").agg(
            F.count("current").alias("current"),
            F.count("earlier").alias("earlier"),
            F.count(F.col("current") + F.col("earlier")).alias("shared"),
        )
        return counts.collect()[0]

    @cached_property
    def _users(self) -> DataFrame:
        """One row for each user, also if all their items are unknown."""
        ts, is_usable = F.col(TS), ~F.col("is_dropped")
        columns = {"first_ts": F.min(ts), "events": F.count_if(is_usable & (F.col(EVENT) != 0))}
        for name, day in self.compared_days.items():
            columns[name] = F.bool_or(
                is_usable & ts.between(day.micros, day.add_days(1).micros - 1)
            )
        for days in self._period_days:
            is_in_period = ts >= self._cutoff.add_days(-days).micros
            columns[f"clicks_{days}"] = F.count_if(is_usable & is_in_period)
        rows = self._labelled.where(F.isnotnull(USER_ID) & (ts < self._cutoff.micros))
        aggregates = (column.alias(name) for name, column in columns.items())
        return self._scope.cache(rows.groupBy(USER_ID).agg(*aggregates))


def count_duplicates_by_day(
    clicks: DataFrame,
    daily_counts: Mapping[dt.date, int],
    cutoff: RunDate,
    dates: Collection[dt.date],
) -> dict[dt.date, tuple[int, int]]:
    """Count each recent date's distinct `clicks`, and those of them that occur more than once.

    The result covers `dates`, and earlier dates to compare them with.
    The counts are of a hashed sample, whose rate follows from `daily_counts` before `cutoff`.
    """
    day_count = (cutoff.date - min(dates)).days + _DUPLICATE_REFERENCE_DAYS
    start = cutoff.add_days(-max(day_count, _MIN_DUPLICATE_DAYS))
    click_count = sum(count for date, count in daily_counts.items() if date >= start.date)
    recent = clicks.where(F.col(TS).between(start.micros, cutoff.micros - 1))
    sample = recent.where(_is_sampled(click_count, F.col(USER_ID), F.col(TS))).repartition(1)
    date = F.date_from_unix_date(to_local_day(cutoff.timezone).cast("int"))
    days = sample.groupBy(*list_click_columns()).count().groupBy(date)
    counts = days.agg(F.count("*"), F.count_if(F.col("count") > 1)).collect()
    return {date: (distinct, duplicated) for date, distinct, duplicated in counts}


def _is_sampled(row_count: int, *keys: Column) -> Column:
    """Select about `_SAMPLE_SIZE` of `row_count` rows, by the hash of `keys`."""
    return F.pmod(F.xxhash64(*keys), row_count // _SAMPLE_SIZE + 1) == 0
