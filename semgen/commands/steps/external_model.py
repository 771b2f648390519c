"""Registers the config's `model`, which was trained outside semgen."""

import logging
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from semgen.adapters.given import ExternalModel
from semgen.checks.checklist import Checklist
from semgen.checks.external_model import check_model_predicts_sids, check_prompt_reproducible
from semgen.commands.context import RunContext
from semgen.commands.steps.inputs import check_inputs
from semgen.config.model import ExternalModelConfig
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.errors import InputError, RefusedError
from semgen.registry.external_source import fetch_model
from semgen.registry.model import Model
from semgen.registry.versions import ModelRegistry
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import ItemArrays

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegistrationResult:
    model_name: str
    model_version: int
    is_champion: bool
    cutoff: str
    history_length: int
    probability_on_codes: float
    example_prompt: list[int] | None  # the token IDs of a history of two items, for inspection
    mlflow_run_id: str


def register_external_model(
    context: RunContext, settings: ExternalModelConfig
) -> RegistrationResult:
    """Store the model that `settings` describe, with the items' SIDs and its cutoff."""
    run_date, tracker, items = context.run_date, context.connect_tracker(), _collect_items(context)
    registry = ModelRegistry(tracker, context.config.mlflow.get_registered_name(AUTOREGRESSIVE))
    model_cutoff = RunDate(settings.cutoff or run_date.date, run_date.timezone)
    if settings.cutoff is None:
        log.warning("model.cutoff is not set: the model counts as trained up to %s", run_date.date)
    sids = torch.from_numpy(items.sids[items.has_sid])
    with (
        tracker.track_run("train", f"register given model {run_date.date}") as mlflow_run,
        tempfile.TemporaryDirectory() as directory,
    ):
        files = fetch_model(settings, tracker, Path(directory))
        external = ExternalModel.read(files.model, settings, sids, files.tokenizer)
        features = ItemFeatures(sids, torch.zeros(len(sids), dtype=torch.int32))
        model = Model(external, items.ids.filter(items.has_sid), features)
        weights_digest = external.compute_digest()
        _require_same_sids(registry, weights_digest, items)
        probability = check_input_format(context.checklist, external, sids)
        version = registry.register(
            model, mlflow_run, model_cutoff, settings.digest, weights_digest
        )
        registry.load(version)  # The stored copy must pass its probe too.
    # The run date decides whether this is a backfill, as a new model can have an earlier cutoff.
    is_champion = registry.promote(replace(version, cutoff=max(version.cutoff, run_date.cutoff)))
    return RegistrationResult(
        model_name=version.name,
        model_version=version.number,
        is_champion=is_champion,
        cutoff=str(model_cutoff.date),
        history_length=external.history_length,
        probability_on_codes=probability,
        example_prompt=external.build_example_prompt(sids[:2]),
        mlflow_run_id=mlflow_run.id,
    )


def check_input_format(checklist: Checklist, model: ExternalModel, sids: torch.Tensor) -> float:
    """Run the checks of `model` for `sids` through `checklist`; return `probability_on_codes`."""
    evidence = model.prompt_evidence
    checklist.run(check_prompt_reproducible, evidence.encodings, evidence.is_tokenizer_exact)
    probability = model.compute_probability_on_codes()
    preference = None if evidence.are_codes_named else model.compute_sid_preference(sids)
    checklist.run(check_model_predicts_sids, probability, preference)
    return probability


def _collect_items(context: RunContext) -> ItemArrays:
    inputs = read_sources(context.scope, context.config, context.run_date)
    if not inputs.has_source_sids:
        raise InputError(
            "An external model needs the SIDs that it was trained on, and the items table has no "
            "column 'sid'. Name their column in items.columns.sid."
        )
    check_inputs(context, inputs)
    items = ItemArrays.collect(inputs.items)
    context.scope.unpersist_all()
    return items


def _require_same_sids(registry: ModelRegistry, weights_digest: str, items: ItemArrays) -> None:
    """Registering the same weights again must not bypass the check that SIDs are unchanged."""
    versions = registry.list_versions()
    earlier = next(
        (version for version in versions if version.weights_digest == weights_digest), None
    )
    if earlier and (cause := registry.load_known_items(earlier).find_conflict(items)):
        raise RefusedError(
            f"{cause}, and version {earlier.number} of {earlier.name} has these same weights.\n"
            "Restore the SIDs, or retrain the model on the new ones. If that version's SIDs were "
            "wrong, delete the version in MLflow."
        )
