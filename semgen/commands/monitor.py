"""`monitor`: how the published pools did against the clicks that followed. It reads no clicks."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import open_context
from semgen.config import Config
from semgen.config.pools import group_pools_by_seed
from semgen.core.seeds import USER_SEED
from semgen.errors import InputError
from semgen.evaluate.outcomes.comparison import (
    RecallComparison,
    compare_with_control,
    compare_with_default_list,
    describe_falls,
    select_largest_cutoff,
)
from semgen.evaluate.outcomes.conclusion import CAVEAT, build_conclusion
from semgen.evaluate.outcomes.report import build_sections
from semgen.evaluate.outcomes.sums import BUCKET_COLUMNS
from semgen.evaluate.report.page import render_page
from semgen.run_date import RunDate
from semgen.spark.columns import POOL, RUN_DATE
from semgen.warehouse.pool_metrics import MetricsRow, read_metrics

_DEFAULT_DAY_COUNT = 28
_INTERNAL_COLUMNS = (*BUCKET_COLUMNS, "input_key")


@dataclass(frozen=True)
class Monitoring:
    """The field names are keys of the command's JSON. Without a scored date, most are empty."""

    conclusion: list[str]
    caveat: str
    trends: dict[str, list[MetricsRow]]  # each pool's rows of `pool_metrics`, by date and k
    falls: dict[str, str]  # the pools that were below their default list on their last date
    default_lists: dict[str, RecallComparison]  # each pool against its default list
    comparisons: list[RecallComparison]  # each other pool against the control
    report: Path


def monitor_pools(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike,
    since: DateLike,
    control: str | None,
    output_directory: str | Path,
) -> Monitoring:
    """See `api.monitor`."""
    with open_context(spark, config, date, "monitor") as context:
        config, until = context.config, context.run_date.date
        first_date = None if since is None else RunDate.parse(since, config.timezone).date
        if first_date and first_date > until:
            raise InputError(f"--since {first_date} is after --date {until}. Give an earlier one.")
        rows = read_metrics(context.store, first_date, until, _DEFAULT_DAY_COUNT)
    if not rows:
        conclusion = [describe_empty_period(config, first_date, until)]
        sections = build_sections(conclusion, {}, {}, {}, [])
        report = _write_report(output_directory, render_page("semgen monitor", "", sections))
        return Monitoring(conclusion, CAVEAT, {}, {}, {}, [], report)
    return summarize_metrics(rows, list(config.pools), control, output_directory)


def summarize_metrics(
    rows: Sequence[MetricsRow],
    configured_pools: Sequence[str],
    control: str | None,
    output_directory: str | Path,
) -> Monitoring:
    """Compare the pools of `rows`, which are in date order, and report to `output_directory`.

    The default `control` is the first of `configured_pools` that has rows.
    """
    # Recall over another number of days is not comparable.
    days = rows[-1]["days"]
    rows = [row for row in rows if row["days"] == days]
    scored_pools = dict.fromkeys(row[POOL] for row in rows)
    pools = [
        name for name in dict.fromkeys([*configured_pools, *scored_pools]) if name in scored_pools
    ]
    period = f"from {rows[0][RUN_DATE]} to {rows[-1][RUN_DATE]}"
    if (control := control or pools[0]) not in pools:
        raise InputError(
            f"Pool '{control}' has no scored date {period}. Give --control one of: "
            f"{', '.join(pools)}."
        )
    pools.remove(control)
    comparisons = compare_with_control(rows, pools, control)
    pools.insert(0, control)
    default_lists = {
        pool: compare_with_default_list(select_largest_cutoff(rows, pool)) for pool in pools
    }
    falls = describe_falls(rows, configured_pools)
    trends: dict[str, list[MetricsRow]] = {pool: [] for pool in pools}
    for row in rows:
        trends[row[POOL]].append({key: row[key] for key in row if key not in _INTERNAL_COLUMNS})
    conclusion = build_conclusion(falls, default_lists, comparisons)
    page = render_page(
        "semgen monitor",
        f"The lists published {period}, each against the clicks of the {days} "
        f"{'day' if days == 1 else 'days'} from its date.",
        build_sections(conclusion, trends, falls, default_lists, comparisons),
    )
    report = _write_report(output_directory, page)
    return Monitoring(conclusion, CAVEAT, trends, falls, default_lists, comparisons, report)


def describe_empty_period(config: Config, since: dt.date | None, until: dt.date) -> str:
    """State why no date from `since` to `until` is scored under `config`, and the remedy."""
    period = f"from {since} to {until}" if since else f"up to {until}"
    days = config.evaluate.days
    if USER_SEED not in group_pools_by_seed(config.pools):
        return (
            f"No date {period} is scored, because every pool has seed: item, and a run scores only "
            "the lists of users. Measure these pools with `semgen evaluate`."
        )
    if config.lookback_days and config.lookback_days <= days:
        return (
            f"No date {period} is scored, because a run reads lookback_days="
            f"{config.lookback_days} of clicks. Set it above evaluate.days={days}."
        )
    remedy = "Run `semgen monitor` again then."
    if config.retention_days and config.retention_days < days:
        remedy = (
            f"Under retention_days={config.retention_days}, `semgen maintain` can delete its lists "
            "before then. Set it above evaluate.days."
        )
    return (
        f"No date {period} is scored yet. `semgen run` scores a published date once "
        f"evaluate.days={days} days of clicks have followed it. {remedy}"
    )


def _write_report(output_directory: str | Path, page: str) -> Path:
    report = Path(output_directory, "report.html")
    try:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Can't write {report}: {error.strerror}. Change --out.") from None
    return report
