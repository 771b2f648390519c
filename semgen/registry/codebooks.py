"""Codebooks in MLflow. Each fit is a registered model, so that `mlflow gc` keeps its files."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mlflow.entities.model_registry import ModelVersion

from semgen.errors import InputError
from semgen.registry.failures import translate_artifact_errors
from semgen.registry.logged_models import (
    FILES_DIGEST_TAG,
    build_auxiliary_name,
    download_directory,
    register_directory,
    search_versions,
)
from semgen.registry.tracking import Tracker

log = logging.getLogger(__name__)


def store_codebooks(tracker: Tracker, run_id: str, directory: Path) -> None:
    """Register `directory` through `tracker`, as the codebooks of the MLflow run `run_id`."""
    register_directory(tracker, _build_name(tracker, run_id), directory, run_id, {})


@contextmanager
def download_codebooks(
    tracker: Tracker, run_id: str, validate: Callable[[Path], object]
) -> Iterator[Path]:
    """Yield a temporary copy of the codebooks of the MLflow run `run_id`, from `tracker`.

    `validate` raises if the directory is unreadable. Release 0.1.0 stored codebooks, without
    digests, among the run's artifacts; those are registered now.
    """
    version = _find_version(tracker, run_id)
    with _download_version(tracker, run_id, version, validate) as directory:
        if version is None:
            try:
                store_codebooks(tracker, run_id, directory)
            except InputError as error:
                log.warning("Can't register the codebooks, so keep run %s. %s", run_id, error)
        yield directory


def preserve_codebooks(tracker: Tracker, run_id: str, validate: Callable[[Path], object]) -> None:
    """Register the codebooks of the MLflow run `run_id`, if release 0.1.0 stored them.

    `tracker` and `validate` are as in `download_codebooks`.
    """
    if _find_version(tracker, run_id) is None:
        with _download_version(tracker, run_id, None, validate) as directory:
            store_codebooks(tracker, run_id, directory)


@contextmanager
def _download_version(
    tracker: Tracker, run_id: str, version: ModelVersion | None, validate: Callable[[Path], object]
) -> Iterator[Path]:
    """Yield a validated copy of `version` or, if it is None, of the artifact of run `run_id`."""
    uri = str(version.source) if version else f"runs:/{run_id}/codebooks"
    files_digest = version.tags[FILES_DIGEST_TAG] if version else ""
    with ExitStack() as stack:
        with translate_artifact_errors(
            f"the codebooks from MLflow run {run_id}",
            "Restore their files, or run `semgen tokenize --refit` and `semgen train`.",
            has_digests=bool(files_digest),
        ):
            directory = stack.enter_context(download_directory(tracker, uri, files_digest))
            validate(directory)
        yield directory


def _find_version(tracker: Tracker, run_id: str) -> ModelVersion | None:
    return next(iter(search_versions(tracker.client, _build_name(tracker, run_id))), None)


def _build_name(tracker: Tracker, run_id: str) -> str:
    return build_auxiliary_name(tracker.config.mlflow.model_name, "codebooks", run_id)
