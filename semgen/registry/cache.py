"""Local copies of the models that recent runs used, for runs during an MLflow outage."""

import datetime as dt
import hashlib
import json
import logging
import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import AwareDatetime, BaseModel
from safetensors import SafetensorError

from semgen.config import Config
from semgen.core.file_digests import read_digests_file, verify_digests, write_digests_file
from semgen.core.tensor_files import copy_mode_to_tensor_files
from semgen.redaction import redact_text
from semgen.registry.model import ITEMS_FILE, Model
from semgen.registry.versions import ModelVersion, translate_load_errors
from semgen.run_date import RunDate

log = logging.getLogger(__name__)

_MAX_ENTRY_COUNT = 3
_MANIFEST_FILE, _MODEL_DIRECTORY = "note.json", "model"


class _EntryManifest(BaseModel):
    """The contents of a cache entry's note.json."""

    version: ModelVersion
    used: tuple[dt.date, AwareDatetime]  # the latest run date, and the time of the last `store`


class ModelCache:
    """The cached versions of the registered model `name`, for the output of `config`."""

    def __init__(self, config: Config, name: str) -> None:
        # Configs that share a cache directory must not share models.
        output_hash = _hash_text(config.output.model_dump_json())
        root = Path(config.mlflow.model_cache or config.base_directory / "model-cache")
        self.directory = root / f"{name}-{output_hash}"
        self.max_outage_days = config.mlflow.max_outage_days

    def store(
        self, version: ModelVersion, model: Model, run_date: RunDate, is_champion: bool = False
    ) -> None:
        """Cache `model` as the `version` that was selected for `run_date`. A failure only warns.

        If it `is_champion`, it supersedes the other entries, also those of later run dates.
        """
        entry = self.directory / _build_entry_name(version)
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            earlier_dates = [
                manifest.used[0]
                for other_entry, manifest in self._read_manifests().items()
                if is_champion or other_entry == entry
            ]
            latest_date = max([run_date.date, *earlier_dates])
            manifest = _EntryManifest(
                version=replace(version, source=redact_text(version.source)),
                used=(latest_date, dt.datetime.now(dt.UTC)),
            )
            self._write_entry(entry, model, manifest)
            for evicted in list(self._read_manifests())[_MAX_ENTRY_COUNT:]:
                (evicted / _MANIFEST_FILE).unlink()
                shutil.rmtree(evicted)
        except (OSError, SafetensorError) as error:
            log.warning("Can't cache the model (%s). Set mlflow.model_cache", error)

    def find(
        self, run_date: RunDate, selected_version: ModelVersion | None
    ) -> tuple[ModelVersion, Model] | None:
        """Load `selected_version`, if it is cached and its cutoff is not after `run_date`'s.

        If `selected_version` is None, load the most recently used version with such a cutoff,
        unless its last run date is over `max_outage_days` before `run_date`.
        """
        for entry, manifest in self._read_manifests().items():
            version, directory = selected_version or manifest.version, entry / _MODEL_DIRECTORY
            is_match = (
                entry.name == _build_entry_name(selected_version)
                if selected_version
                else (run_date.date - manifest.used[0]).days <= self.max_outage_days
            )
            if is_match and version.cutoff <= run_date.cutoff:
                remedy = f"That is the copy in {entry}. Run again once MLflow responds."
                with translate_load_errors(version, remedy):
                    verify_digests(directory, read_digests_file(directory))
                    return version, Model.load(directory)
        return None

    def _write_entry(self, entry: Path, model: Model, manifest: _EntryManifest) -> None:
        """Write with atomic renames, so that a killed process leaves no partial entry."""
        with tempfile.TemporaryDirectory(dir=self.directory, prefix=".") as staging_directory:
            if not _has_verified_model(entry):
                staged_entry = Path(staging_directory, "entry")
                model.save(staged_entry / _MODEL_DIRECTORY)
                copy_mode_to_tensor_files(staged_entry / _MODEL_DIRECTORY / ITEMS_FILE)
                write_digests_file(staged_entry / _MODEL_DIRECTORY)
                with suppress(FileNotFoundError):
                    entry.rename(Path(staging_directory, "replaced"))
                staged_entry.rename(entry)
            # Not named `_MANIFEST_FILE`, or `_read_manifests` would find the staging directory.
            staged_manifest = Path(staging_directory, "manifest")
            # Format 1 has times as `str` prints them, which is not pydantic's JSON format.
            fields = manifest.model_dump()
            for key in ("files_digest", "confirmed_cutoff"):  # Format 1 doesn't have these keys.
                if not fields["version"][key]:
                    del fields["version"][key]
            staged_manifest.write_text(json.dumps(fields, default=str))
            staged_manifest.replace(entry / _MANIFEST_FILE)

    def _read_manifests(self) -> dict[Path, _EntryManifest]:
        """Return the entries by descending run date, so that a backfill doesn't come first."""
        manifests = {}
        for file in self.directory.glob(f"*/{_MANIFEST_FILE}"):
            with suppress(OSError, ValueError):  # such as a file that a crash left empty
                manifests[file.parent] = _EntryManifest.model_validate_json(file.read_bytes())
        return dict(sorted(manifests.items(), key=lambda pair: pair[1].used, reverse=True))


def _has_verified_model(entry: Path) -> bool:
    """Return whether `entry` has a model with digests, and its files match them."""
    try:
        digests = read_digests_file(entry / _MODEL_DIRECTORY)
        verify_digests(entry / _MODEL_DIRECTORY, digests)
    except ValueError:
        return False
    return bool(digests)


def _build_entry_name(version: ModelVersion) -> str:
    """The hashed text is part of the stored format: changing it would duplicate every entry."""
    return _hash_text(
        f"Version(name={version.name!r}, number={version.number}, cutoff={version.cutoff!r}, "
        f"source={version.source!r}, sample_digest={version.sample_digest!r}, "
        f"weights_digest={version.weights_digest!r}, is_rejected={version.is_rejected})"
    )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
