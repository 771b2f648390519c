"""Resolves, or trains, a model that has not seen an evaluation's held-out clicks."""

import logging
from dataclasses import dataclass

from semgen.commands.context import RunContext
from semgen.commands.steps.fitting import fit_model
from semgen.config.model import ExternalModelConfig
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.errors import InputError, RefusedError
from semgen.evaluate.splits import Split
from semgen.registry.resolution import ModelRequest, ResolvedModel, resolve_model
from semgen.registry.versions import ModelRegistry
from semgen.run_date import RunDate
from semgen.sources.inputs import Inputs
from semgen.spark.arrow import ItemArrays
from semgen.training.objective import prepare_training_data
from semgen.training.sample import build_training_sample

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HoldoutData:
    inputs: Inputs
    split: Split
    run_date: RunDate  # the first held-out date of a time split
    is_time_split: bool


def load_holdout_model(
    context: RunContext, kind: str, data: HoldoutData, items: ItemArrays
) -> ResolvedModel:
    """Return a model of `kind` that supports `items` and has not seen the targets of `data`."""
    tracker, name = context.connect_tracker(), context.config.mlflow.get_registered_name(kind)
    if kind == AUTOREGRESSIVE and (settings := context.config.model):
        _require_unseen_targets(settings, data)
        request = ModelRequest(name, data.run_date, sample_digest=settings.digest)
        if resolved := resolve_model(tracker, request):
            return resolved
        raise InputError(
            "The config's model is not registered with these settings. Run `semgen train` first."
        )
    resolved = (
        resolve_model(tracker, ModelRequest(name, data.run_date)) if data.is_time_split else None
    )
    if resolved and resolved.model.supports_items(items):
        return resolved
    # Under another name, so that a run never selects it.
    return _load_or_train_model(context, f"{name}-evaluation", kind, data, items)


def _load_or_train_model(
    context: RunContext, name: str, kind: str, data: HoldoutData, items: ItemArrays
) -> ResolvedModel:
    """Return a model of exactly the known clicks of `data`."""
    tracker, settings, inputs = context.connect_tracker(), context.config.train, data.inputs
    sample = build_training_sample(
        data.split.known, inputs.items, items, settings, inputs.codebook_sizes
    )
    cutoff = data.run_date.micros if data.is_time_split else None
    digest = sample.compute_digest(context.config, cutoff, kind)
    if resolved := resolve_model(tracker, ModelRequest(name, data.run_date, sample_digest=digest)):
        return resolved
    log.info("No %s model supports the items and predates the held-out clicks: training one", kind)
    with tracker.track_run("train", f"train {kind} for evaluation") as mlflow_run:
        training_data = prepare_training_data(sample, context.config, cutoff)
        model, _ = fit_model(context.config, sample, training_data, kind, mlflow_run)
        version = ModelRegistry(tracker, name).register(model, mlflow_run, data.run_date, digest)
    return ResolvedModel(version, model)


def _require_unseen_targets(settings: ExternalModelConfig, data: HoldoutData) -> None:
    if settings.cutoff is None:
        raise RefusedError(
            "The model may have been trained on the held-out clicks, as model.cutoff is not set.\n"
            "Set it to the first day whose clicks the model has not seen, and run `semgen train`."
        )
    if settings.cutoff > data.run_date.date:
        raise RefusedError(
            f"The model has seen the clicks before {settings.cutoff} (model.cutoff), which include "
            f"the held-out ones.\nGive --date {settings.cutoff} or later, or an earlier checkpoint."
        )
    if not (data.is_time_split or settings.holds_out_last_click):
        raise RefusedError(
            "The model may have been trained on each user's last click, which leave-one-out holds "
            "out.\nUse --split next-days. If it was trained without them, set "
            "model.holds_out_last_click and run `semgen train`."
        )
