"""Writes the simulated shop to a directory, runs the commands on it, and summarizes the result."""

import datetime as dt
import logging
import shlex
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from semgen import api
from semgen.demo.shop import simulate_shop
from semgen.errors import InputError
from semgen.registry.locations import resolve_tracking_uri
from semgen.spark.columns import ITEM_ID, RUN_DATE, S_NICHE, USER_ID
from semgen.warehouse.store import Store
from semgen.warehouse.tables import CANDIDATES, USER_ALPHA

log = logging.getLogger(__name__)

DATE = dt.date(2026, 3, 31)
_HOLDOUT_DAYS = 7  # of clicks after DATE, to evaluate against
# Each run scores the lists of the previous one, into `pool_metrics`.
RUN_DATES = (dt.date(2026, 3, 17), dt.date(2026, 3, 24), DATE)
_EVALUATED_POOL = "main"
_PRINTED_ITEMS = 2


def create_demo(directory: Path) -> Path:
    """Write the demo's tables and config to `directory`, and return the config's path.

    An unmodified demo that is already in `directory` is reused.
    """
    config, template = directory / "semgen.yaml", files(__package__) / "semgen.yaml"
    if config.is_file() and config.read_bytes() == template.read_bytes():
        return config
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"{directory} contains other files, or an edited demo. Set --dir to a new directory."
        )
    shop = simulate_shop(DATE + dt.timedelta(days=_HOLDOUT_DAYS))
    directory.mkdir(parents=True, exist_ok=True)
    shop.items.to_parquet(directory / "simulated_items.parquet")
    shop.clicks.to_parquet(directory / "simulated_clicks.parquet")
    config.write_bytes(template.read_bytes())
    return config


def run_demo(spark: SparkSession, directory: str | Path) -> str:
    """Create the demo in `directory`; train, run and evaluate it on `spark`; return a summary."""
    path = create_demo(Path(directory).absolute())
    config = api.load_config(path)
    log.info("Demo: training on the clicks before %s", RUN_DATES[0])
    api.train(spark, config, RUN_DATES[0])
    for date in RUN_DATES:
        log.info("Demo: publishing the pools of %s", date)
        row_counts = api.run(spark, config, date).row_counts
    log.info("Demo: evaluating pool %s", _EVALUATED_POOL)
    pools = config.select_pools([_EVALUATED_POOL])
    evaluation = api.evaluate(
        spark, config.model_copy(update={"pools": pools}), DATE, out=path.parent / "evaluation"
    )
    paragraphs = [
        f"A simulated shop: {row_counts['item_popularity']:,} items, "
        f"{row_counts['user_alpha']:,} users and {row_counts['clicks']:,} clicks before {DATE}.",
        *_describe_extreme_users(spark, config),
        _describe_locations(path, config, evaluation.report),
        _describe_accuracy(evaluation),
    ]
    return "\n\n".join(paragraphs)


def _describe_extreme_users(spark: SparkSession, config: api.Config) -> Iterator[str]:
    """Yield the head of each list of the users with the lowest and the highest `s_niche`."""
    store, is_of_date = Store(spark, config.output), F.col(RUN_DATE) == DATE
    user_alpha = store.read(USER_ALPHA.name).where(is_of_date)
    [users] = user_alpha.agg(F.min_by(USER_ID, S_NICHE), F.max_by(USER_ID, S_NICHE)).collect()
    rows = store.read(CANDIDATES.name).where(is_of_date & F.col(USER_ID).isin(*users)).collect()
    lists = {(row.user_id, row.pool): row for row in rows}
    titles = pd.read_parquet(config.items.source).set_index(ITEM_ID).title
    for user, preference in zip(users, ("popular", "long-tail"), strict=True):
        lines = [f"Simulated {user} prefers {preference} items:"]
        for pool in config.pools:
            row = lists[user, pool]
            head = ", ".join(titles[row.item_ids[:_PRINTED_ITEMS]])
            lines.append(f"  {pool:<10} α = {row.alpha:.2f}  {head}, …")
        yield "\n".join(lines)


def _describe_locations(path: Path, config: api.Config, report: Path) -> str:
    option = f"--config {shlex.quote(str(path))} --date {DATE}"
    tracking_uri = shlex.quote(resolve_tracking_uri(config))
    lines = [
        f"Config        {path}",
        f"Delta tables  {config.output.path}",
        f"Report        {report}",
        f"MLflow        mlflow ui --backend-store-uri {tracking_uri}",
        f"Next          semgen explain {option} --user user-0001",
    ]
    return "\n".join(lines)


def _describe_accuracy(evaluation: api.Evaluation) -> str:
    """Rank the evaluated pool and its baselines without a model by their recall."""
    metrics, verdict = evaluation.metrics[_EVALUATED_POOL], evaluation.verdicts[_EVALUATED_POOL]
    metric = f"recall_at_{verdict.k}"
    recalls = {name: metrics["baselines"][name][metric] for name in metrics["baseline_settings"]}
    recalls[f"pool {_EVALUATED_POOL}"] = verdict.recall
    ranking = sorted(recalls, key=lambda name: -recalls[name])
    lines = [
        f"Recall@{verdict.k} on the simulated clicks of the {_HOLDOUT_DAYS} days from {DATE}:",
        *(f"  {name:<16}{recalls[name]:.3f}" for name in ranking),
        verdict.sentence,
    ]
    return "\n".join(lines)
