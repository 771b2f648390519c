"""Selects the clicks in the popularity window and in the user window."""

from collections.abc import Collection
from dataclasses import dataclass

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from semgen.config.schema import PcpConfig
from semgen.run_date import MICROS_PER_DAY, RunDate
from semgen.spark.columns import AGE_DAYS, ITEM, TS, USER_ID
from semgen.spark.expressions import to_local_day


@dataclass(frozen=True)
class ClickWindows:
    popularity_clicks: DataFrame  # item: the clicks that count toward popularity
    aged_clicks: DataFrame  # user_id, item, age_days (null outside the user window): every click
    trend_clicks: DataFrame  # every click, also under `pcp.count: once_per_day`
    cutoff_micros: int | None  # None if the users share no cutoff, so there are no trends
    outlier_ids: Collection[object] = ()  # users who are only in `aged_clicks`

    @classmethod
    def from_run_date(
        cls,
        run_date: RunDate,
        clicks: DataFrame,
        pcp: PcpConfig,
        outlier_ids: Collection[object] = (),
    ) -> ClickWindows:
        """Apply `pcp`'s windows to `clicks`, measured back from the cutoff of `run_date`.

        The clicks of the users in `outlier_ids` count only for their own α.
        """
        counted, ts = _deduplicate_clicks(clicks, pcp, run_date.timezone), F.col(TS)
        age = F.when(
            ts >= run_date.add_days(-pcp.window_days).micros,
            (run_date.micros - ts) / MICROS_PER_DAY,
        )
        is_recent = ts >= run_date.add_days(-pcp.popularity_days).micros
        return cls(
            exclude_users(counted, outlier_ids).where(is_recent).select(ITEM),
            counted.select(USER_ID, ITEM, age.alias(AGE_DAYS)),
            exclude_users(clicks, outlier_ids),
            run_date.micros,
            outlier_ids,
        )

    @classmethod
    def from_last_click(cls, timezone: str, clicks: DataFrame, pcp: PcpConfig) -> ClickWindows:
        """Apply `pcp`'s user window to `clicks`, measured back from each user's last click.

        This serves leave-one-out, which has no shared cutoff. `timezone` defines the local day.
        """
        counted = _deduplicate_clicks(clicks, pcp, timezone)
        age = (F.max(TS).over(Window.partitionBy(USER_ID)) - F.col(TS)) / MICROS_PER_DAY
        recent = F.when(age <= pcp.window_days, age).alias(AGE_DAYS)
        return cls(counted.select(ITEM), counted.select(USER_ID, ITEM, recent), clicks, None)


def exclude_users(rows: DataFrame, user_ids: Collection[object]) -> DataFrame:
    """Return `rows` without those whose user_id is in `user_ids`."""
    return rows.where(~F.col(USER_ID).isin(*user_ids)) if user_ids else rows


def _deduplicate_clicks(clicks: DataFrame, pcp: PcpConfig, timezone: str) -> DataFrame:
    """If `pcp.count` is once_per_day, keep the last click for each user, item and local day."""
    if pcp.count == "every_click":
        return clicks
    groups = clicks.groupBy(USER_ID, ITEM, to_local_day(timezone))
    return groups.agg(F.max(TS).alias(TS)).select(USER_ID, ITEM, TS)
