"""Resolves where MLflow keeps its database and its artifacts."""

import os
from pathlib import Path

from sqlalchemy import URL, make_url
lazy from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from semgen.config import Config
from semgen.config.values import is_uri
from semgen.errors import InputError
from semgen.redaction import redact_text
lazy from semgen.registry.failures import translate_mlflow_errors

_DATABASE_FILE, _ARTIFACT_DIRECTORY = "mlflow.db", "mlflow-artifacts"
_DATABASE_BACKENDS = ("sqlite", "postgresql", "mysql", "mssql")


def resolve_tracking_uri(config: Config) -> str:
    """Return the tracking URI of `config`. A SQLite path is made absolute and percent-encoded."""
    uri = config.mlflow.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    if uri and _get_backend(uri) != "sqlite":
        return uri
    url = make_url(uri) if uri else URL.create("sqlite")
    file = config.base_directory / (url.database or _DATABASE_FILE)
    return url.set(database=str(file)).render_as_string()


def find_sqlite_file(tracking_uri: str) -> Path | None:
    """Return the database file of the resolved `tracking_uri`, or None if it is not SQLite's."""
    if _get_backend(tracking_uri) != "sqlite":
        return None
    return Path(str(make_url(tracking_uri).database))


def resolve_artifact_location(config: Config, tracking_uri: str) -> str | None:
    """Return the artifact URI of a new experiment of `config`; None lets the server choose it.

    For a database `tracking_uri`, MLflow's default is the working directory, which can change.
    """
    if location := config.mlflow.artifact_location:
        return _to_uri(location)
    if _get_backend(tracking_uri) not in _DATABASE_BACKENDS:
        return None
    file = find_sqlite_file(tracking_uri)
    return ((file.parent if file else config.base_directory) / _ARTIFACT_DIRECTORY).as_uri()


def require_sqlite_file(config: Config, file: Path, *, may_create: bool) -> None:
    """Raise `InputError` if the database `file` is missing, unless it is new and `may_create`.

    It is new if no artifacts exist, beside it or in the mlflow.artifact_location of `config`.
    """
    if file.exists():
        return
    if artifacts := _find_artifacts(config, file):
        raise InputError(
            f"The MLflow database {file} is missing, though {artifacts} exists.\nRestore it, or "
            "correct mlflow.tracking_uri. To start a new registry, create it as an empty file."
        )
    if not may_create:
        raise InputError(
            f"There is no model, as {file} doesn't exist.\n"
            "Run `semgen train` first, or correct mlflow.tracking_uri."
        )


def _find_artifacts(config: Config, database_file: Path) -> str | None:
    """Return where artifacts exist that `database_file` may have referred to, if anywhere."""
    if (directory := database_file.with_name(_ARTIFACT_DIRECTORY)).exists():
        return str(directory)
    if location := config.mlflow.artifact_location:
        # The location may have been created in advance, so only logged models count.
        with translate_mlflow_errors("mlflow.artifact_location"):
            if get_artifact_repository(_to_uri(location)).list_artifacts("models"):
                return f"{redact_text(location)}/models"
    return None


def _to_uri(location: str) -> str:
    return location if is_uri(location) else Path(location).as_uri()


def _get_backend(uri: str) -> str:
    return uri.partition(":")[0].partition("+")[0]
