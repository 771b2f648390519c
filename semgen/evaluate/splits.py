"""Splits the clicks into known clicks and held-out targets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from semgen.config.schema import PcpConfig
from semgen.run_date import RunDate
from semgen.spark.columns import EVENT, ITEM, TARGETS, TS, USER_ID, list_click_columns
from semgen.stats.histories import list_order_columns
from semgen.stats.windows import ClickWindows

TARGET_EVENTS = "target_events"


@dataclass(frozen=True)
class Split:
    known: DataFrame  # the click columns
    # user_id, and the distinct held-out (item, event) pairs as the arrays targets and target_events
    targets: DataFrame
    build_windows: Callable[[DataFrame, PcpConfig], ClickWindows]
    cutoff: RunDate | None = None  # the first held-out date; None for leave-one-out
    horizon_days: int = 0
    held_out: DataFrame = field(kw_only=True)  # the clicks that `targets` are from

    def select_evaluated_clicks(self) -> DataFrame:
        """Return the known clicks of the users who have targets."""
        return self.known.join(self.targets.select(USER_ID), USER_ID, "left_semi")

    def sample_users(self, user_count: int) -> Split:
        """Keep the targets of at most `user_count` users, selected by a hash of their ID."""
        order = (F.xxhash64(USER_ID, F.lit("sample")), USER_ID)
        return replace(self, targets=self.targets.orderBy(*order).limit(user_count))

    def split_previous_horizon(self, event_weights: Mapping[int, float]) -> Split | None:
        """Hold out the last `horizon_days` of the known clicks; None for leave-one-out."""
        if self.cutoff is None:
            return None
        cutoff = self.cutoff.add_days(-self.horizon_days)
        return split_next_days(self.known, cutoff, self.horizon_days, event_weights)


def split_next_days(
    clicks: DataFrame,
    run_date: RunDate,
    horizon_days: int,
    event_weights: Mapping[int, float] | None = None,
) -> Split:
    """Hold out the `clicks` from `run_date` on. They must end `horizon_days` after it.

    An event whose code has weight 0 in `event_weights` is no target.
    """
    is_known = F.col(TS) < run_date.micros
    return Split(
        clicks.where(is_known),
        _aggregate_targets(clicks.where(~is_known), event_weights or {}),
        partial(ClickWindows.from_run_date, run_date),
        run_date,
        horizon_days,
        held_out=clicks.where(~is_known),
    )


def split_leave_one_out(
    clicks: DataFrame, timezone: str, event_weights: Mapping[int, float] | None = None
) -> Split:
    """Hold out the last of the `clicks` of each user who has an earlier one.

    Duplicates of that row are held out too, or the target would leak into the history.
    `timezone` defines the days of the statistics' windows. `event_weights` is as in
    `split_next_days`.
    """
    event, by_user = F.struct(*list_order_columns()), Window.partitionBy(USER_ID)
    first_event, last_event = F.min(event).over(by_user), F.max(event).over(by_user)
    marked = clicks.withColumn("held_out", (event == last_event) & (first_event != last_event))
    return Split(
        marked.where(~F.col("held_out")).select(*list_click_columns()),
        _aggregate_targets(marked.where("held_out"), event_weights or {}),
        partial(ClickWindows.from_last_click, timezone),
        held_out=marked.where("held_out"),
    )


def _aggregate_targets(clicks: DataFrame, event_weights: Mapping[int, float]) -> DataFrame:
    if ignored_codes := [code for code, weight in event_weights.items() if not weight]:
        clicks = clicks.where(~F.col(EVENT).isin(ignored_codes))
    pairs = F.array_sort(F.collect_set(F.struct(ITEM, EVENT)))
    return clicks.groupBy(USER_ID).agg(
        pairs[ITEM].alias(TARGETS), pairs[EVENT].alias(TARGET_EVENTS)
    )
