"""MLflow runs. Only the client API is used, so the caller's active run is unaffected."""

import contextvars
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Experiment, Metric, Param
from mlflow.exceptions import MlflowException

from semgen.config import Config
from semgen.errors import InputError
from semgen.redaction import redact_text
from semgen.registry.failures import translate_mlflow_errors
from semgen.registry.locations import (
    find_sqlite_file,
    require_sqlite_file,
    resolve_artifact_location,
    resolve_tracking_uri,
)

# MLflow reads these at each call, so they also apply if it has already been imported.
_ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",  # The default of 7 takes minutes during an outage.
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # A run's URL may have credentials.
}


class MlflowRun:
    """Logs to the MLflow run `run_id` through `client`."""

    def __init__(self, client: mlflow.MlflowClient, run_id: str) -> None:
        self._client = client
        self.id = run_id

    @translate_mlflow_errors()
    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log `params`, joining nested keys with dots."""
        rows = [Param(key, str(value)) for key, value in _flatten_mapping(params)]
        self._client.log_batch(self.id, params=rows)

    @translate_mlflow_errors()
    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Log `metrics` at `step`, joining nested keys with dots and skipping None values."""
        timestamp_ms = int(time.time() * 1000)
        rows = [
            Metric(key, float(value), timestamp_ms, step)
            for key, value in _flatten_mapping(metrics)
            if value is not None
        ]
        self._client.log_batch(self.id, metrics=rows)

    @translate_mlflow_errors()
    def finish(self, succeeded: bool) -> None:
        """End the run as FINISHED if it `succeeded`, else as FAILED."""
        self._client.set_terminated(self.id, "FINISHED" if succeeded else "FAILED")

    @translate_mlflow_errors()
    def log_file(self, file: Path) -> None:
        """Upload `file` as an artifact."""
        self._client.log_artifact(self.id, str(file))

    @translate_mlflow_errors()
    def log_directory(self, directory: Path, name: str) -> str:
        """Upload `directory` as the artifact `name`, and return its URI."""
        self._client.log_artifacts(self.id, str(directory), name)
        return f"{self._client.get_run(self.id).info.artifact_uri}/{name}"


class Tracker:
    """The connection to the MLflow experiment of `config`.

    A missing SQLite database is an error, unless it is new and `may_create_database`.
    """

    def __init__(self, config: Config, may_create_database: bool = True) -> None:
        for name, value in _ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        self.config = config
        with translate_mlflow_errors("mlflow.tracking_uri"):
            self.uri = resolve_tracking_uri(config)
        timeout: float | None = config.mlflow.connect_timeout_seconds
        if file := find_sqlite_file(self.uri):
            require_sqlite_file(config, file, may_create=may_create_database)
            timeout = None  # The first connection creates the tables.
        with translate_mlflow_errors(f"MLflow at {redact_text(self.uri)}"):
            self.client, self._experiment = _call_with_timeout(self._connect, timeout)

    @translate_mlflow_errors()
    def start_run(self, command: str, name: str) -> MlflowRun:
        """Start the run `name`, tagged with `command`, and log the redacted config."""
        created = self.client.create_run(
            self.ensure_experiment().experiment_id, tags={"command": command}, run_name=name
        )
        run, settings = MlflowRun(self.client, created.info.run_id), self.config.dump_redacted()
        self.client.log_dict(run.id, settings, "config.json")
        run.log_params(settings)
        return run

    @contextmanager
    def track_run(self, command: str, name: str) -> Iterator[MlflowRun]:
        """Start the run `name` of `command`, and finish it with the block's outcome."""
        run = self.start_run(command, name)
        try:
            yield run
        except BaseException:
            with suppress(InputError):  # The first error is the one to report.
                run.finish(succeeded=False)
            raise
        run.finish(succeeded=True)

    def download(self, artifact_uri: str, directory: Path) -> Path:
        """Download `artifact_uri` into `directory`, and return the local path."""
        return Path(
            mlflow.artifacts.download_artifacts(
                artifact_uri, dst_path=str(directory), tracking_uri=self.uri
            )
        )

    def ensure_experiment(self) -> Experiment:
        """Return the experiment mlflow.experiment, creating it if it doesn't exist."""
        name = self.config.mlflow.experiment
        if self._experiment is None:
            try:
                location = resolve_artifact_location(self.config, self.uri)
                self.client.create_experiment(name, location)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # created by a concurrent job
                    raise
            self._experiment = self.client.get_experiment_by_name(name)
        if self._experiment is None or self._experiment.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment '{name}' is deleted. Restore it, or change "
                "mlflow.experiment."
            )
        return self._experiment

    def _connect(self) -> tuple[mlflow.MlflowClient, Experiment | None]:
        client = mlflow.MlflowClient(self.uri)
        return client, client.get_experiment_by_name(self.config.mlflow.experiment)


def _call_with_timeout[T](function: Callable[[], T], timeout_seconds: float | None) -> T:
    """Call `function` in a daemon thread; unlike an executor's, it can't delay the exit.

    MLflow has no limit on the total time of a request's attempts, or of a database connection's.
    """
    future: Future[T] = Future()

    def set_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    thread = threading.Thread(target=set_future, daemon=True, context=contextvars.copy_context())
    thread.start()
    thread.join(timeout_seconds)
    if not future.done():
        raise TimeoutError(f"timed out after mlflow.connect_timeout_seconds={timeout_seconds:g}")
    return future.result()


def _flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        name = prefix + re.sub(r"[^\w.-]", "_", key)
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{name}.")
        else:
            yield name, value
