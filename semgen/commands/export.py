"""`export`: writes a published date's models and calibrated trie as a bundle."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from pyspark.sql import SparkSession

from semgen.adapters.given import save_stored
from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import RunContext, open_context
from semgen.commands.steps.models import compute_pool_key
from semgen.commands.steps.retirement import select_unretired_pools
from semgen.commands.steps.statistics import read_stored_statistics
from semgen.config import Config
from semgen.config.pools import PoolConfig
from semgen.config.sources import ClickColumns
from semgen.core.alpha import AlphaEstimator
from semgen.core.bundle_format import SequenceSource, ServingData
from semgen.errors import InputError
from semgen.recall.planner import Planner
from semgen.recall.requests import Arm
from semgen.registry.model import Models
from semgen.registry.resolution import ModelRequest, ResolvedModel, resolve_model
from semgen.sources.inputs import read_item_attributes
from semgen.spark.arrow import collect_item_values
from semgen.spark.columns import ITEM, POPULARITY
from semgen.warehouse.tables import PREFIX_POPULARITY


def export_bundle(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike,
    pool_names: Sequence[str],
    output_directory: str | Path,
) -> Path:
    """See `api.export`."""
    directory = Path(output_directory).absolute()
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} is in use. Give --out a new directory.")
    with open_context(spark, config, date, "export") as context:
        config = context.config
        pools = select_unretired_pools(context, pool_names)
        models = _load_published_models(context, pools)
        statistics = read_stored_statistics(context)
        planner = Planner(
            models, read_item_attributes(context.scope, config, statistics.item_popularity)
        )
        arms, items = {name: Arm(pool, statistics) for name, pool in pools.items()}, planner.items
        popularity = collect_item_values(
            statistics.item_popularity.select(ITEM, POPULARITY), len(items.ids)
        )
        serving = ServingData(
            cutoff=context.run_date.cutoff,
            alpha_estimators={
                name: _build_alpha_estimator(arm, config) for name, arm in arms.items()
            },
            popularity=torch.from_numpy(popularity),
            has_sid=torch.tensor(items.has_sid),
            sequence_source=_get_sequence_source(config.clicks.columns),
        )
        contents = replace(planner.build_bundle(arms), serving=serving)
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        # One rename, so that a service that watches the directory never sees a partial bundle.
        with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".") as staging_directory:
            staged = Path(staging_directory, "bundle")
            contents.save(staged, items.ids.to_pylist(), save_stored)
            staged.replace(directory)
    except OSError as error:
        raise InputError(f"Can't write to {directory}: {error.strerror}. Change --out.") from None
    return directory


def _load_published_models(context: RunContext, pools: Mapping[str, PoolConfig]) -> Models:
    """Load the model that made each of `pools`, and verify that the config still describes it."""
    tracker, store, date = context.connect_tracker(), context.store, context.run_date.date
    remedy = f"Run `semgen run --date {date}` first, or leave the pool out with --pool."
    models: dict[str, ResolvedModel] = {}
    for name, pool in pools.items():
        if (run := store.find_publishing_run(name, date, pool.seed)) is None:
            raise InputError(f"Pool {name} is not published for {date}. {remedy}")
        if store.is_written_after(PREFIX_POPULARITY.name, date, run.run_id):
            raise InputError(f"The statistics were made again after pool {name} was. {remedy}")
        model_name = context.config.mlflow.get_registered_name(pool.backbone_kind)
        number, resolved = run.model_versions.get(model_name), models.get(pool.backbone_kind)
        if resolved and resolved.version.number != number:
            raise InputError("The pools were made by different models. Export each with --pool.")
        if number and not resolved:
            resolved = resolve_model(tracker, ModelRequest(model_name, context.run_date, number))
        if not resolved or compute_pool_key(context.config, name, resolved) != run.pool_keys[name]:
            raise InputError(
                f"Pool {name} was published for {date} with other settings, or by a model that "
                f"MLflow no longer has. {remedy}"
            )
        models[pool.backbone_kind] = resolved
    return {kind: resolved.model for kind, resolved in models.items()}


def _get_sequence_source(names: ClickColumns) -> SequenceSource:
    if names.sequence is None:
        return None
    return "item_id" if names.orders_ties_by_item_id else "column"


def _build_alpha_estimator(arm: Arm, config: Config) -> AlphaEstimator:
    pcp, prior_mean = config.pcp, arm.statistics.prior_mean
    return AlphaEstimator(
        gamma=arm.gamma,
        beta=pcp.beta if arm.pool.personalize else 0,
        centre=prior_mean if pcp.prior_mean == "auto" else 0.5,
        prior_mean=prior_mean,
        prior_weight=pcp.prior_weight,
        tau_days=pcp.tau_days,
        window_days=pcp.window_days,
        lookback_days=config.lookback_days,
        once_per_day=pcp.count == "once_per_day",
        timezone=config.timezone,
    )
