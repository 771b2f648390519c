"""Predicts, for `init`, what `exclude_seen: auto` will choose."""

from contextlib import suppress

from pyspark.sql import functions as F

from semgen.config import Config
from semgen.core.repeats import MIN_REPEAT_SHARE
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.tables import SourceTable, apply_predicate, translate_read_errors
from semgen.sources.timestamps import parse_click_time
from semgen.spark.columns import ITEM, TS, USER_ID
from semgen.spark.scope import SparkScope
from semgen.stats.repeats import compute_repeat_share

MAX_CLICKS = 3_000_000  # `init` must take seconds, and the first rows of a log are a biased sample.


def describe_auto_exclusion(scope: SparkScope, config: Config, table: SourceTable) -> str:
    """Describe what auto does under `config`, and its choice if the clicks `table` is small."""
    if config.model:
        return "auto excludes seen items for a model of your own. Set false to list them."
    horizon_days = config.train.horizon_days or config.evaluate.days
    share = None
    with suppress(InputError):  # `init` marks the settings to edit, and `train` reports the rest.
        share = _measure_repeat_share(scope, config, table, horizon_days)
    rule = (
        f"auto lists seen items if at least {MIN_REPEAT_SHARE:.0%} of returning users' items in "
        f"the last {horizon_days} days are repeats."
    )
    if share is None:
        outcome = "`semgen train` measures that."
    else:
        choice = "listed" if share >= MIN_REPEAT_SHARE else "excluded"
        outcome = f"Here {share:.1%} are, so seen items will be {choice}."
    return f"{rule} {outcome} Or set true, false, or event types such as [purchase]."


def _measure_repeat_share(
    scope: SparkScope, config: Config, table: SourceTable, horizon_days: int
) -> float | None:
    settings, names = config.clicks, config.clicks.columns
    clicks = apply_predicate(table.rows, settings.where, "clicks.where").select(
        table.require_id_column(names.user_id, "user_id").alias(USER_ID),
        table.require_id_column(names.item_id, "item_id").alias(ITEM),
        F.unix_micros(parse_click_time(table, settings)).alias(TS),
    )
    with translate_read_errors("clicks", settings.where):
        if table.rows.limit(MAX_CLICKS + 1).count() > MAX_CLICKS:
            return None
        clicks = scope.cache(clicks.dropna())
        is_past = F.col(TS) < RunDate.parse(None, config.timezone).micros
        if (latest_ts := clicks.where(is_past).agg(F.max(TS)).collect()[0][0]) is None:
            return None
    end = RunDate.from_micros(latest_ts, config.timezone).add_days(1)
    if config.lookback_days:
        clicks = clicks.where(F.col(TS) >= end.add_days(-config.lookback_days).micros)
    return compute_repeat_share(clicks.where(is_past), end.add_days(-horizon_days).micros)
