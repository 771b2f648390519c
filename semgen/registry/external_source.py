"""Resolves `model.source` to local directories, downloading the files if necessary."""

from dataclasses import dataclass
from pathlib import Path

import yaml
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from semgen.adapters.hf.checkpoint import import_transformers
from semgen.config.model import ExternalModelConfig, is_hub_name
from semgen.errors import InputError
from semgen.redaction import redact_text
from semgen.registry.tracking import Tracker

_HUB_FILE_PATTERNS = ("*.json", "*.safetensors", "*.model", "*.txt")


@dataclass(frozen=True)
class ModelDirectories:
    model: Path
    tokenizer: Path


def fetch_model(
    settings: ExternalModelConfig, tracker: Tracker, download_directory: Path
) -> ModelDirectories:
    """Locate `settings.source`: a Hugging Face hub name, a directory or an MLflow URI.

    An MLflow URI is downloaded through `tracker` to `download_directory`.
    """
    if is_hub_name(settings.source):
        directory = _download_from_hub(settings)
    elif Path(settings.source).is_absolute():
        directory = Path(settings.source)
    else:
        directory = _download_from_mlflow(settings.source, tracker, download_directory)
    if not directory.is_dir():
        raise InputError(
            f"{redact_text(settings.source)} is not a directory. Correct model.source."
        )
    manifest = directory / "MLmodel"
    if manifest.exists() and "transformers" in yaml.safe_load(manifest.read_bytes())["flavors"]:
        return ModelDirectories(directory / "model", directory / "components" / "tokenizer")
    return ModelDirectories(directory, directory)


def _download_from_hub(settings: ExternalModelConfig) -> Path:
    import_transformers()  # huggingface_hub is installed as its dependency.
    from huggingface_hub import snapshot_download

    patterns = list(_HUB_FILE_PATTERNS)
    if settings.allow_pickle:
        patterns.append("pytorch_model*.bin")
    try:
        directory = snapshot_download(
            settings.source,
            revision=settings.revision,
            allow_patterns=patterns,
            ignore_patterns="*/*",
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{settings.source} is not a directory relative to the config, and can't be "
            f"downloaded from the Hugging Face hub: {_summarize_error(error)}\n"
            "Correct model.source. A private model needs HF_TOKEN."
        ) from error
    return Path(directory)


def _download_from_mlflow(uri: str, tracker: Tracker, download_directory: Path) -> Path:
    try:
        return tracker.download(_resolve_model_uri(uri, tracker.client), download_directory)
    except (MlflowException, OSError) as error:
        raise InputError(
            f"MLflow can't fetch {redact_text(uri)}: {_summarize_error(error)}\n"
            "Check model.source and mlflow.tracking_uri."
        ) from error


def _resolve_model_uri(uri: str, client: MlflowClient) -> str:
    """Resolve a `models:/` URI through `client`; MLflow itself would use its global registry."""
    if not uri.startswith("models:/"):
        return uri
    name, *segments = uri.removeprefix("models:/").strip("/").split("/")
    name, _, alias = name.partition("@")
    if not (alias or segments):
        return client.get_logged_model(name).artifact_location
    version = client.get_model_version_by_alias(name, alias).version if alias else segments.pop(0)
    return "/".join([client.get_model_version_download_uri(name, version), *segments])


def _summarize_error(error: Exception) -> str:
    return redact_text(str(error)).strip().partition("\n")[0][:300]
