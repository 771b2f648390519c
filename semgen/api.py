"""Each command as one call on an existing `SparkSession` that has Delta.

`spark` is that session. `config` is a `Config` or the path of a YAML file. `date` is a date or
YYYY-MM-DD, by default today in the configured zone. Problems that the caller can act on are raised
as `SemgenError`. A command's module is imported on first use, so importing this one is fast.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike, load_config
from semgen.commands.session import start_configured_session
from semgen.config import Config
lazy from semgen.commands.check import check_sources
lazy from semgen.commands.dry_run import DryRun, estimate_run
lazy from semgen.commands.erase import Erasure, erase_users
lazy from semgen.commands.evaluate import Evaluation, evaluate_pools
lazy from semgen.commands.explain import Explanation, explain_list
lazy from semgen.commands.export import export_bundle
lazy from semgen.commands.init import InitResult, start_init_session, write_config
lazy from semgen.commands.maintain import maintain_tables
lazy from semgen.commands.monitor import Monitoring, monitor_pools
lazy from semgen.commands.recall import publish_pools
lazy from semgen.commands.record import RunRecord
lazy from semgen.commands.rollback import roll_back_pools
lazy from semgen.commands.run import run_pipeline
lazy from semgen.commands.stats import publish_statistics
lazy from semgen.commands.status import Status, read_status
lazy from semgen.commands.steps.external_model import RegistrationResult
lazy from semgen.commands.steps.sids import TokenizeResult
lazy from semgen.commands.tokenize import tokenize_items
lazy from semgen.commands.train import TrainResult, train_models
lazy from semgen.commands.tune import TuneResult, tune_setting
lazy from semgen.loaders.amazon import load_amazon
lazy from semgen.loaders.letter import load_letter
lazy from semgen.spark.session import start_session

__all__ = [
    "Config",
    "check",
    "dry_run",
    "erase",
    "evaluate",
    "explain",
    "export",
    "init",
    "load_amazon",
    "load_config",
    "load_letter",
    "maintain",
    "monitor",
    "recall",
    "rollback",
    "run",
    "start_configured_session",
    "start_init_session",
    "start_session",
    "stats",
    "status",
    "tokenize",
    "train",
    "tune",
]


def init(
    spark: SparkSession,
    clicks: str | Path,
    items: str | Path,
    out: str | Path = "semgen.yaml",
    overrides: Sequence[str] = (),
) -> InitResult:
    """Write a commented config for the tables `clicks` and `items` to the new file `out`.

    `overrides`, such as `timezone=Asia/Tokyo`, replace the inferred settings.
    """
    return write_config(spark, clicks, items, out, overrides)


def tokenize(
    spark: SparkSession, config: ConfigLike, date: DateLike = None, *, refit: bool = False
) -> TokenizeResult:
    """Give a SID to each item that has none. With `refit`, all items get new ones."""
    return tokenize_items(spark, config, date, refit)


def train(
    spark: SparkSession, config: ConfigLike, date: DateLike = None
) -> dict[str, TrainResult | RegistrationResult]:
    """Train and register the backbones that the pools need, on the clicks before `date`."""
    return train_models(spark, config, date)


def run(spark: SparkSession, config: ConfigLike, date: DateLike = None) -> RunRecord:
    """Publish the statistics and every pool for `date`. This is the nightly job."""
    return run_pipeline(spark, config, date)


def dry_run(spark: SparkSession, config: ConfigLike, date: DateLike = None) -> DryRun:
    """Check the config, sources and models, and estimate the cost of a run. Write nothing."""
    return estimate_run(spark, config, date)


def stats(spark: SparkSession, config: ConfigLike, date: DateLike = None) -> RunRecord:
    """Publish the statistics tables for `date`. This needs no model."""
    return publish_statistics(spark, config, date)


def recall(
    spark: SparkSession, config: ConfigLike, date: DateLike = None, pools: Sequence[str] = ()
) -> RunRecord:
    """Publish `pools` (default: all) from the stored statistics of `date`."""
    return publish_pools(spark, config, date, pools)


def check(spark: SparkSession, config: ConfigLike, date: DateLike = None) -> dict[str, bool]:
    """Check the clicks before `date` as `run` would, and write nothing."""
    return check_sources(spark, config, date)


def status(spark: SparkSession, config: ConfigLike, *, limit: int = 10) -> Status:
    """Return the date that each pool serves, the retired pools, and the latest `limit` runs."""
    return read_status(spark, config, limit)


def monitor(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike = None,
    *,
    since: DateLike = None,
    control: str | None = None,
    out: str | Path = "monitoring",
) -> Monitoring:
    """Summarize `pool_metrics` from `since` to `date`, and write a report to the directory `out`.

    Without `since`, the period is the 28 days that end with the last scored date. Each pool is
    compared with its default list, and with the pool `control` (default: the first).
    """
    return monitor_pools(spark, config, date, since, control, out)


def rollback(
    spark: SparkSession, config: ConfigLike, date: DateLike = None, pools: Sequence[str] = ()
) -> RunRecord:
    """Withdraw `pools` (default: all) for `date`, so that consumers get the previous date."""
    return roll_back_pools(spark, config, date, pools)


def maintain(spark: SparkSession, config: ConfigLike, date: DateLike = None) -> RunRecord:
    """Compact and vacuum the tables, and expire dates if `retention_days` is set."""
    return maintain_tables(spark, config, date)


def erase(
    spark: SparkSession,
    config: ConfigLike,
    users: Sequence[str | int] = (),
    *,
    source: str | Path | None = None,
) -> Erasure:
    """Remove `users`, or those in the table `source`, from every table, date and later command."""
    return erase_users(spark, config, users, source)


def export(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike = None,
    pools: Sequence[str] = (),
    *,
    out: str | Path = "bundle",
) -> Path:
    """Write the `pools` (default: all) published for `date` to the new bundle directory `out`."""
    return export_bundle(spark, config, date, pools, out)


def evaluate(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike = None,
    *,
    split: str = "next-days",
    out: str | Path = "evaluation",
) -> Evaluation:
    """Score every pool against its baselines, and write the results to the directory `out`.

    `split` is `next-days` or `leave-one-out`. With no `date`, `next-days` holds out the last
    `evaluate.days` days of the clicks. Nothing is published.
    """
    return evaluate_pools(spark, config, date, split, out)


def tune(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike = None,
    *,
    pool: str | None = None,
    parameter: str | None = None,
    values: Sequence[Any] = (),
    k: int | None = None,
    budget: float = 0.01,
    value_budget: float | None = None,
    hottest_budget: float | None = None,
    diversity: float | None = None,
    boost: str | None = None,
    share: float | None = None,
    mean: float | None = None,
    share_of: str | None = None,
    split: str = "next-days",
    out: str | Path = "tuning",
) -> TuneResult:
    """Sweep `parameter` of `pool` over `values`, and select a setting by the metrics at `k`.

    The setting is the strongest that loses at most the share `budget` of recall, `value_budget` of
    captured value and `hottest_budget` of the most popular quintile's recall. With `diversity`, it
    is the most accurate that reaches that Diversity@k. `split` and `out` are as in `evaluate`.

    With `boost`, an item column, it solves for that column's weight instead: so that the top `k`
    have the column's `mean`, or the `share` of items for which it is true. `share_of`, a SQL
    predicate over the item table, selects other items for `share`.
    """
    return tune_setting(
        spark,
        config,
        date,
        pool=pool,
        parameter=parameter,
        values=values,
        k=k,
        budget=budget,
        value_budget=value_budget,
        hottest_budget=hottest_budget,
        diversity=diversity,
        boost=boost,
        share=share,
        mean=mean,
        share_of=share_of,
        split=split,
        output_directory=out,
    )


def explain(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike = None,
    *,
    user: str | int | None = None,
    seed: str | int | None = None,
    item: str | int | None = None,
    pool: str | None = None,
) -> Explanation:
    """Replay the search of `user` in `pool` (default: the first), and trace `item` through it.

    The default `item` is the first of the list. The statistics of `date` must be published. If
    the pool is too, the config must have the settings that it was published with. For a pool with
    `seed: item`, give the item as `seed` instead of a `user`.
    """
    return explain_list(spark, config, date, user, item, pool, seed)
