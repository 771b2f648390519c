"""Stores a directory as a version of a registered model, and downloads it with verification.

The files belong to a logged model, not to the run, so `mlflow gc` keeps them while the version
exists. Only calls that Unity Catalog's registry also supports are made.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from semgen.core.file_digests import (
    DIGESTS_FILE,
    CorruptFileError,
    read_digests_file,
    verify_digests,
    write_digests_file,
)
from semgen.registry.failures import (
    ArtifactLoadError,
    convert_mlflow_error,
    is_not_found,
    summarize_error,
    translate_mlflow_errors,
)
from semgen.registry.tracking import Tracker

FILES_DIGEST_TAG = "files_digest"  # the digest of the version's `DIGESTS_FILE`


@translate_mlflow_errors()
def register_directory(
    tracker: Tracker, name: str, directory: Path, run_id: str, tags: Mapping[str, str]
) -> ModelVersion:
    """Upload `directory`, made by the run `run_id`, as a version of `name` that has `tags`.

    An MLmodel file and the digests are added to `directory`. The logged model is in the
    experiment of `tracker`, as the run's own may be deleted.
    """
    # Unity Catalog requires a signature, though only semgen can load this flavor.
    item_ids = Schema([ColSpec("string", "item_id")])
    metadata = Model(flavors={"semgen": {}}, signature=ModelSignature(item_ids, item_ids))
    metadata.save(directory / "MLmodel")
    tags = {**tags, FILES_DIGEST_TAG: write_digests_file(directory)}
    client, experiment_id = tracker.client, tracker.ensure_experiment().experiment_id
    logged = client.create_logged_model(experiment_id, name.rpartition(".")[2], run_id)
    client.log_model_artifacts(logged.model_id, str(directory))
    client.finalize_logged_model(logged.model_id, "READY")
    if find_registered_model(client, name) is None:
        client.create_registered_model(name)
    return client.create_model_version(
        name, logged.artifact_location, run_id, tags, model_id=logged.model_id
    )


def build_auxiliary_name(model_name: str, role: str, run_id: str) -> str:
    """Return the registered name for the files of the run `run_id` that have `role`.

    It has only the catalog and schema of `model_name`, which may be changed.
    """
    *namespace, _ = model_name.split(".")
    return ".".join([*namespace, f"semgen-{role}-{run_id}"])


@translate_mlflow_errors()
def find_registered_model(client: MlflowClient, name: str) -> RegisteredModel | None:
    """Return the registered model `name`, with its tags and aliases, if it exists."""
    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if is_not_found(error):
            return None
        raise


@translate_mlflow_errors()
def search_versions(client: MlflowClient, name: str) -> list[ModelVersion]:
    """Return the finished versions of the registered model `name`, with their tags."""
    if find_registered_model(client, name) is None:
        return []
    page = client.search_model_versions(f"name='{name}'")
    versions = list(page)
    while page.token:
        page = client.search_model_versions(f"name='{name}'", page_token=page.token)
        versions += page
    return [
        # Unity Catalog's search results have no tags.
        client.get_model_version(name, version.version)
        if isinstance(version, ModelVersionSearch)
        else version
        for version in versions
        if version.status == "READY"
    ]


@contextmanager
def download_directory(
    tracker: Tracker, uri: str, files_digest: str, file_names: Sequence[str] = ()
) -> Iterator[Path]:
    """Yield a temporary copy of the directory `uri`, or of only its `file_names`.

    `files_digest` is the version's tag; a version of release 0.1.0 has none, and is not verified.
    Raises `CorruptFileError` if a file is missing or changed.
    """
    try:
        temporary_directory = tempfile.TemporaryDirectory()
    except OSError as error:
        raise ArtifactLoadError(
            f"Can't create a temporary directory: {error}\nCheck TMPDIR, and run again."
        ) from error
    with temporary_directory:
        directory = Path(temporary_directory.name)
        if file_names:
            for name in [*file_names, DIGESTS_FILE] if files_digest else file_names:
                _download_artifact(tracker, f"{uri}/{name}", directory)
        else:
            directory = _download_artifact(tracker, uri, directory)
        if files_digest:
            verify_digests(directory, {DIGESTS_FILE: files_digest})
            digests = read_digests_file(directory)
            verify_digests(directory, {name: digests[name] for name in file_names or digests})
        yield directory


def _download_artifact(tracker: Tracker, uri: str, directory: Path) -> Path:
    try:
        return tracker.download(uri, directory)
    except Exception as error:  # Each artifact store has its own error types.
        if is_not_found(error) and directory.is_dir():  # The missing path is not the destination.
            raise CorruptFileError(f"a file is missing: {summarize_error(error)}") from None
        raise convert_mlflow_error(error, "MLflow's artifact store") from None
