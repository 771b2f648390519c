"""Selects and loads the model version that a command uses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from semgen.registry.cache import ModelCache
from semgen.registry.failures import OutageError
from semgen.registry.model import Model
from semgen.registry.ownership import require_read_access
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry, ModelVersion
from semgen.run_date import RunDate


@dataclass(frozen=True)
class ModelRequest:
    """Which version of the registered model `name` is needed.

    With `number` or `sample_digest`, it is the newest version that has that value. Otherwise it is
    the champion or, if the champion's cutoff is after `run_date`'s, the version with the latest
    cutoff that is not, leaving out rejected ones.
    """

    name: str
    run_date: RunDate
    number: int | None = None
    sample_digest: str | None = None


@dataclass(frozen=True)
class ResolvedModel:
    version: ModelVersion
    model: Model
    is_from_cache: bool = False


def resolve_model(tracker: Tracker, request: ModelRequest) -> ResolvedModel | None:
    """Load the version that `request` describes; return None if `tracker` has no such version."""
    registry = ModelRegistry(tracker, request.name)
    version = _select_version(registry, request)
    return ResolvedModel(version, registry.load(version)) if version else None


def resolve_serving_model(
    connect_tracker: Callable[[], Tracker],
    request: ModelRequest,
    cache: ModelCache,
    *,
    update_cache: bool = True,
    list_serving_runs: Callable[[], Iterable[str]] = tuple,
) -> ResolvedModel:
    """Load the version for `request` through `connect_tracker`, or in an outage from `cache`.

    With `update_cache`, a version from MLflow is stored in `cache`. `list_serving_runs` is as in
    `require_read_access`.
    """
    version, run_date = None, request.run_date
    try:
        tracker = connect_tracker()
        require_read_access(tracker, request.name, list_serving_runs)
        registry = ModelRegistry(tracker, request.name)
        champion = registry.find_champion()
        if (version := _select_for_date(registry, champion, run_date)) is None:
            raise registry.build_missing_model_error(run_date)
        model = registry.load(version)
    except OutageError as error:
        if cached := cache.find(run_date, version):
            return ResolvedModel(*cached, is_from_cache=True)
        raise OutageError(
            f"MLflow is unavailable, and {cache.directory.parent} has no copy of model "
            f"{request.name} for {run_date.date} that MLflow selected within "
            f"mlflow.max_outage_days={cache.max_outage_days}.\n{error}"
        ) from None
    if update_cache:
        cache.store(version, model, run_date, is_champion=version == champion)
    return ResolvedModel(version, model)


def _select_version(registry: ModelRegistry, request: ModelRequest) -> ModelVersion | None:
    if request.number is not None:
        matches = (
            version for version in registry.list_versions() if version.number == request.number
        )
    elif request.sample_digest is not None:
        matches = (
            version
            for version in registry.list_versions()
            if version.sample_digest == request.sample_digest
        )
    else:
        return _select_for_date(registry, registry.find_champion(), request.run_date)
    return next(matches, None)


def _select_for_date(
    registry: ModelRegistry, champion: ModelVersion | None, run_date: RunDate
) -> ModelVersion | None:
    if champion and champion.cutoff <= run_date.cutoff:
        return champion
    matches = (
        version
        for version in registry.list_versions()
        if not version.is_rejected and version.cutoff <= run_date.cutoff
    )
    return max(matches, key=lambda version: (version.cutoff, version.number), default=None)
