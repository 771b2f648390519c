"""Resolves the models that serve a date, and keeps those of release 0.1.0 from `mlflow gc`."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from semgen.checks.checklist import Checklist
from semgen.checks.models import check_model_recent
from semgen.commands.context import RunContext
from semgen.commands.steps.statistics import select_statistics_settings
from semgen.config import Config
from semgen.core.models.properties import get_model_properties
from semgen.errors import SemgenError
from semgen.registry.cache import ModelCache
from semgen.registry.codebooks import preserve_codebooks
from semgen.registry.failures import ArtifactLoadError, CorruptArtifactError, OutageError
from semgen.registry.resolution import (
    ModelRequest,
    ResolvedModel,
    resolve_model,
    resolve_serving_model,
)
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry, warn_if_settings_differ
from semgen.warehouse.served_models import list_serving_runs
lazy from semgen.tokenize.quantizer import Quantizer

log = logging.getLogger(__name__)

# These pool settings don't affect the contents of a list.
_KEYS_WITHOUT_EFFECT = ("optional", "max_stale_days", "refresh_days", "min_kept_share", "users")


def load_serving_model(context: RunContext, backbone_kind: str) -> ResolvedModel:
    """Load the model of `backbone_kind` for `context`'s date, from the cache if MLflow is down."""
    name = context.config.mlflow.get_registered_name(backbone_kind)
    resolved = resolve_serving_model(
        context.connect_tracker,
        ModelRequest(name, context.run_date),
        ModelCache(context.config, name),
        update_cache=not context.is_dry_run,
        list_serving_runs=lambda: list_serving_runs(context.store, name),
    )
    if resolved.is_from_cache:
        context.record.warn(
            f"Using the local copy of version {resolved.version.number} of model {name}."
        )
    else:
        warn_if_settings_differ(context.config, resolved.version)
    return resolved


def check_model_ages(
    context: RunContext, checklist: Checklist, models: Iterable[ResolvedModel]
) -> None:
    """Run `model_recent` on `checklist`, for the oldest of `models` on `context`'s date."""
    ages = {
        entry.version.name: entry.version.compute_age_days(context.run_date) for entry in models
    }
    checklist.run(check_model_recent, ages, context.config.checks.max_model_age_days)


def require_model(context: RunContext, request: ModelRequest) -> ResolvedModel:
    """Resolve `request` through `context`'s tracker, or raise why there is no model."""
    tracker = context.connect_tracker()
    if resolved := resolve_model(tracker, request):
        return resolved
    raise ModelRegistry(tracker, request.name).build_missing_model_error(request.run_date)


def preserve_released_models(tracker: Tracker, name: str) -> None:
    """Copy the versions of `name` that `mlflow gc` would delete with their runs in `tracker`."""
    registry = ModelRegistry(tracker, name)
    for version in registry.list_versions():
        with _skip_unusable_files():
            registry.preserve(version)


def preserve_released_codebooks(tracker: Tracker, run_ids: Iterable[str]) -> None:
    """Copy the codebooks that `mlflow gc` would delete with the runs `run_ids` in `tracker`."""
    for run_id in run_ids:
        with _skip_unusable_files():
            preserve_codebooks(tracker, run_id, Quantizer.load)


@contextmanager
def _skip_unusable_files() -> Iterator[None]:
    """Raise only the failures that a retry can resolve, so old files never block training."""
    try:
        yield
    except OutageError, ArtifactLoadError:
        raise
    except CorruptArtifactError as error:
        log.info("Not copied for `mlflow gc`. %s", str(error).partition("\n")[0])
    except SemgenError as error:
        log.warning("`mlflow gc` can still delete files of release 0.1.0. %s", error)


def compute_pool_key(config: Config, pool: str, resolved: ResolvedModel) -> str:
    """Hash the settings of `pool` in `config` and its `resolved` model, as `runs.pool_keys` has.

    A pool that uses nothing newer than release 0.1.0 keeps that release's key.
    """
    settings, version = config.dump_redacted(), resolved.version
    properties = get_model_properties(resolved.model.backbone)
    pool_settings = {
        key: value
        for key, value in settings["pools"][pool].items()
        if key not in _KEYS_WITHOUT_EFFECT
    }
    pool_settings |= config.pools[pool].resolve_defaults(properties).parameters
    pool_settings["exclude_seen"] = config.pools[pool].resolve_exclude_seen(properties)
    if config.pools[pool].event_types or not properties.orders_ties_by_item_id:
        pool_settings["clicks.columns"] = settings["clicks"]["columns"]  # with event and sequence
    del settings["items"]["columns"]["title"]  # It doesn't affect the contents of a list.
    identity = (
        pool_settings,
        (version.name, version.number, str(version.cutoff), version.sample_digest),
        select_statistics_settings(settings),
        settings["pcp"],
        settings["items"]["columns"],
    )
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
