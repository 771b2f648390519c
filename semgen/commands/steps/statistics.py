"""Computes a date's statistics, or reads those that an earlier run committed."""

import hashlib
import json
from functools import partial
from typing import Any

from pyspark.sql import functions as F

from semgen.checks.history import WINDOW_CLICKS_KEY, PastRun
from semgen.checks.statistics import (
    check_items_available,
    check_stats_current,
)
from semgen.commands.context import RunContext
from semgen.commands.steps.input_checks import check_catalogue, checks_catalogue_in_statistics
from semgen.config import Config
from semgen.redaction import REDACTED, redact_config, redact_text
from semgen.sources.inputs import Inputs
from semgen.sources.item_index import join_item_index
from semgen.sources.items import add_item_index
from semgen.spark.columns import ALPHA, CLICKS, ITEMS, LEVEL
from semgen.spark.scope import run_concurrently
from semgen.stats.compute import Statistics, compute_statistics
from semgen.stats.windows import ClickWindows
from semgen.warehouse.run_history import PAST_RUN_COLUMNS
from semgen.warehouse.tables import (
    CATEGORY_POPULARITY,
    ITEM_POPULARITY,
    ITEM_TRENDS,
    PREFIX_POPULARITY,
    USER_ALPHA,
)

_REQUIRED_TABLES = (CATEGORY_POPULARITY, ITEM_POPULARITY, PREFIX_POPULARITY, USER_ALPHA)


def compute_checked_statistics(context: RunContext, inputs: Inputs) -> Statistics:
    """Compute the statistics of `inputs`, and record their measures and checks in `context`."""
    pcp, clicks = context.config.pcp, inputs.clicks
    outlier_ids = [outlier.user_id for outlier in clicks.outliers]
    windows = ClickWindows.from_run_date(context.run_date, clicks.all_rows, pcp, outlier_ids)
    with context.time_step("stats"):
        statistics = compute_statistics(
            inputs.items, windows, inputs.users, pcp, context.scope.cache
        )
        statistics.item_popularity.count()  # Otherwise both queries below would compute it.
        queries = (
            statistics.prefix_popularity.where(F.col(LEVEL) == 0).select(ITEMS),
            statistics.user_alpha.agg(F.count("*"), F.avg(ALPHA), F.sum(CLICKS)),
        )
        roots, [(user_count, mean_alpha, window_click_count)] = run_concurrently(
            context.spark, [query.collect for query in queries]
        )
        item_count = roots[0][ITEMS] if roots else 0
        context.checklist.run(check_items_available, item_count)
    context.record.add_statistics(item_count, user_count, mean_alpha)
    context.record.add_input_counts({WINDOW_CLICKS_KEY: window_click_count})
    context.record.add_settings_digests(compute_settings_digests(context.config))
    if checks_catalogue_in_statistics(context):
        check_catalogue(context, item_count)
    return statistics


def read_stored_statistics(context: RunContext) -> Statistics:
    """Read the statistics of `context`'s date, if one run made them with the current settings."""
    store, date = context.store, context.run_date.date
    names = [spec.name for spec in _REQUIRED_TABLES]
    *partitions, trends = run_concurrently(
        context.spark,
        [partial(store.read_partition, name, date) for name in (*names, ITEM_TRENDS.name)],
    )
    writer_run_ids = [partition.run_id if partition else None for partition in partitions]
    writer = store.find_run(date, run_id) if (run_id := writer_run_ids[0]) else None
    stored_settings: dict[str, Any] | None = None
    settings: dict[str, Any] = {}
    past_run = PastRun(**{name: writer[name] for name in PAST_RUN_COLUMNS}) if writer else None
    # A killed `stats` has only the row of its start, from which its inputs can't be checked.
    if writer and past_run and past_run.has_statistics:
        stored_settings, settings = describe_compared_settings(writer.asDict(), context.config)
        context.statistics_writer = past_run
    context.checklist.run(check_stats_current, date, writer_run_ids, stored_settings, settings)
    by_name = dict(zip(names, partitions, strict=True))
    # Release 0.1.0 wrote no trends. Only a model that reads them needs them.
    if trends and trends.run_id == run_id:
        by_name[ITEM_TRENDS.name] = trends
    context.record.add_input_versions(
        {name: partition.version for name, partition in by_name.items()}
    )
    tables = {name: partition.rows for name, partition in by_name.items()}
    items = context.scope.cache(add_item_index(tables[ITEM_POPULARITY.name]))
    tables[ITEM_POPULARITY.name] = items
    if ITEM_TRENDS.name in tables:
        tables[ITEM_TRENDS.name] = join_item_index(tables[ITEM_TRENDS.name], items, "inner")
    return Statistics(**tables, pcp=context.config.pcp, cutoff_micros=context.run_date.micros)


def select_statistics_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a dumped `config` that the statistics depend on, by dotted key.

    Source locations are left out, as they may move between stages, and so are γ and β, which
    `recall` applies itself. `runs.pool_keys` hashes the result, so a new key would change the keys
    of published dates.
    """
    clicks = config["clicks"]
    return {
        **{key: config[key] for key in ("timezone", "lookback_days")},
        "clicks.columns": {key: clicks["columns"][key] for key in ("user_id", "item_id", "ts")},
        **{f"clicks.{key}": clicks[key] for key in ("where", "timezone")},
        **{
            f"items.columns.{key}": config["items"]["columns"].get(key)
            for key in ("item_id", "sid", "category", "category_separator")
        },
        **{
            f"pcp.{key}": value
            for key, value in config["pcp"].items()
            if key not in ("gamma", "beta")
        },
    }


def describe_compared_settings(
    writer: dict[str, Any], config: Config
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings of the `runs` row `writer`, and of `config`, for `stats_current`.

    A setting that redaction alters is compared by its digest, unless `writer` predates those.
    """
    stored = _select_compared_settings(json.loads(writer["config"]))
    current = _select_compared_settings(config.dump_redacted())
    if (stored_digests := writer.get("settings_digests")) is None:
        return stored, current
    return stored | stored_digests, current | compute_settings_digests(config)


def compute_settings_digests(config: Config) -> dict[str, str]:
    """Hash each compared setting of `config` that `runs.config` holds only in redacted form."""
    redacted = _select_compared_settings(config.dump_redacted())
    return {
        key: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
        for key, value in _select_compared_settings(config.model_dump(mode="json")).items()
        if value != redacted[key]
    }


def _select_compared_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Add to `select_statistics_settings` how the sources of the dumped `config` are read."""
    settings = select_statistics_settings(config)
    settings["clicks.date_column"] = config["clicks"]["date_column"]
    if "max_user_share" in config["checks"]:  # Release 0.1.0 has none.
        settings["checks.max_user_share"] = config["checks"]["max_user_share"]
    for key in ("clicks", "items", "users"):
        if source := config[key]:
            settings[f"{key}.column_names"] = source["column_names"]
            settings[f"{key}.options"] = {
                name.lower(): redact_text(value)
                for name, value in source["options"].items()
                if not _is_connection_option(name)
            }
    return settings


def _is_connection_option(name: str) -> bool:
    """Return whether the reader option `name` is a credential or a setting of the file system."""
    return (
        name.startswith("fs.")
        or redact_config({"options": {name: ""}})["options"][name] == REDACTED
    )
