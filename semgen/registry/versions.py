"""Model versions in the MLflow registry, each tagged with the cutoff of its training clicks."""

import datetime as dt
import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zoneinfo import ZoneInfo

from mlflow.entities import model_registry

from semgen.adapters.probe import ProbeError
from semgen.config.schema import Config
from semgen.core.models.files import UnknownFormatError
from semgen.errors import InputError, RefusedError, SemgenError
from semgen.registry.failures import (
    MissingModelError,
    translate_artifact_errors,
    translate_mlflow_errors,
)
from semgen.registry.logged_models import (
    FILES_DIGEST_TAG,
    build_auxiliary_name,
    download_directory,
    find_registered_model,
    register_directory,
    search_versions,
)
from semgen.registry.model import ITEMS_FILE, KnownItems, Model
from semgen.registry.ownership import claim_model, require_write_access
from semgen.registry.tracking import MlflowRun, Tracker
from semgen.run_date import RunDate

log = logging.getLogger(__name__)

CHAMPION = "champion"
_CONFIRMED_TAG = "confirmed_cutoff"
_COPY_TAG = "copy_source"  # where `preserve` copied the files of a version of release 0.1.0


@dataclass(frozen=True)
class ModelVersion:
    name: str
    number: int
    cutoff: dt.datetime
    source: str
    sample_digest: str  # of the training sample; for an external model, of its settings
    weights_digest: str = ""  # of an external model
    is_rejected: bool = False  # It validated worse than the champion.
    files_digest: str = ""  # Versions of release 0.1.0 have none.
    # The latest cutoff of a `train` that promoted this version, or whose new model was worse.
    confirmed_cutoff: dt.datetime | None = field(default=None, compare=False)

    def compute_age_days(self, run_date: RunDate) -> int:
        """Return the days from the version's cutoff, or its later confirmation, to `run_date`."""
        cutoff = max(self.cutoff, self.confirmed_cutoff or self.cutoff)
        return (run_date.date - cutoff.astimezone(ZoneInfo(run_date.timezone)).date()).days


def warn_if_settings_differ(config: Config, version: ModelVersion) -> None:
    """Warn if `version` is an external model whose registered settings differ from `config`'s."""
    if config.model and version.weights_digest and version.sample_digest != config.model.digest:
        log.warning(
            "Version %d of %s was registered with other settings than the config's model, and "
            "keeps them. `semgen train` registers the config's.",
            version.number,
            version.name,
        )


class ModelRegistry:
    """The versions of the registered model `name` in the MLflow of `tracker`."""

    def __init__(self, tracker: Tracker, name: str) -> None:
        self._tracker = tracker
        self._client = tracker.client
        self._name = name

    def register(
        self,
        model: Model,
        run: MlflowRun,
        run_date: RunDate,
        sample_digest: str,
        weights_digest: str = "",
        is_rejected: bool = False,
    ) -> ModelVersion:
        """Upload `model` to `run`, and register it as a version with the cutoff of `run_date`.

        `sample_digest`, `weights_digest` and `is_rejected` are stored as tags: see `ModelVersion`.
        """
        tags = {"cutoff": run_date.cutoff.isoformat(), "sample_digest": sample_digest}
        if is_rejected:
            tags["rejected"] = "true"
        if weights_digest:
            tags["weights_digest"] = weights_digest
        with tempfile.TemporaryDirectory() as directory:
            model.save(Path(directory))
            entity = register_directory(self._tracker, self._name, Path(directory), run.id, tags)
        return _parse_version(entity)

    @translate_mlflow_errors()
    def preserve(self, version: ModelVersion) -> None:
        """If `version` is a run's artifact, as in release 0.1.0, copy it to a logged model.

        A version's source is immutable, so a tag refers to the copy, and the number is unchanged.
        """
        if version.files_digest:
            return
        number = str(version.number)
        if not (run_id := self._client.get_model_version(self._name, number).run_id):
            return
        name = build_auxiliary_name(self._name, f"copy-{number}", run_id)
        with ExitStack() as stack:
            with translate_load_errors(version):
                directory = stack.enter_context(
                    download_directory(self._tracker, version.source, files_digest="")
                )
                Model.load(directory)  # With digests, corrupt files would count as intact.
            copy = register_directory(self._tracker, name, directory, run_id, {})
        # The digest is last, as the original files don't match it.
        for key, value in (_COPY_TAG, copy.source), (FILES_DIGEST_TAG, copy.tags[FILES_DIGEST_TAG]):
            self._client.set_model_version_tag(self._name, number, key, value)

    @translate_mlflow_errors()
    def promote(self, version: ModelVersion) -> bool:
        """Make `version` the champion and return True, unless the champion has a later cutoff."""
        require_write_access(self._tracker, self._name)
        champion = self.find_champion()
        if champion and champion.cutoff > version.cutoff:
            return False
        self.confirm(version, version.cutoff)
        self._client.set_registered_model_alias(self._name, CHAMPION, str(version.number))
        return True

    @translate_mlflow_errors()
    def confirm(self, version: ModelVersion, cutoff: dt.datetime) -> None:
        """Record that a `train` with `cutoff` selected `version`, which resets its age."""
        claim_model(self._tracker, self._name)
        latest = max(cutoff, version.confirmed_cutoff or cutoff)
        self._client.set_model_version_tag(
            self._name, str(version.number), _CONFIRMED_TAG, latest.isoformat()
        )

    def build_missing_model_error(self, run_date: RunDate) -> SemgenError:
        """Explain why no version can serve `run_date`."""
        remedy = f"Run `semgen train --date {run_date.date}` first."
        if cutoffs := [version.cutoff for version in self.list_versions()]:
            return RefusedError(
                f"Every model was trained on clicks from after the start of {run_date.date}: the "
                f"earliest cutoff is {min(cutoffs).astimezone(ZoneInfo(run_date.timezone))}.\n"
                f"{remedy}"
            )
        return MissingModelError(f"MLflow has no model named {self._name}. {remedy}")

    def list_versions(self) -> list[ModelVersion]:
        """Return the versions that semgen registered, newest first."""
        entities = search_versions(self._client, self._name)
        versions = [_parse_version(entity) for entity in entities if "cutoff" in entity.tags]
        return sorted(versions, key=lambda version: -version.number)

    def load(self, version: ModelVersion) -> Model:
        """Download and load the model of `version`."""
        with (
            translate_load_errors(version),
            download_directory(self._tracker, version.source, version.files_digest) as directory,
        ):
            return Model.load(directory)

    def load_known_items(self, version: ModelVersion) -> KnownItems:
        """Download the items of `version`, without its weights."""
        with (
            translate_load_errors(version),
            download_directory(
                self._tracker, version.source, version.files_digest, [ITEMS_FILE]
            ) as directory,
        ):
            return KnownItems.load(directory / ITEMS_FILE)

    @translate_mlflow_errors()
    def find_champion(self) -> ModelVersion | None:
        """Return the version that has the champion alias, if any."""
        registered = find_registered_model(self._client, self._name)
        if registered is None or CHAMPION not in registered.aliases:
            return None
        return _parse_version(self._client.get_model_version_by_alias(self._name, CHAMPION))


@contextmanager
def translate_load_errors(
    version: ModelVersion,
    remedy: str = "Restore its files in MLflow's artifact store, or retrain with `semgen train`.",
) -> Iterator[None]:
    """Convert a failure to load `version` to a `SemgenError`. `remedy` is for corrupt files."""
    subject = f"version {version.number} of model {version.name}"
    with translate_artifact_errors(subject, remedy, has_digests=bool(version.files_digest)):
        try:
            yield
        except ProbeError as error:
            raise RefusedError(
                f"Version {version.number} of model {version.name} no longer computes the logits "
                f"that were recorded at registration: {error}\nRestore the version of transformers "
                "or of the model's class that was used then, or register it again with "
                "`semgen train`."
            ) from error
        except UnknownFormatError as error:
            raise InputError(
                f"Can't load {subject}: {error}\nUpgrade semgen, or delete that version in MLflow."
            ) from error


def _parse_version(entity: model_registry.ModelVersion) -> ModelVersion:
    if "cutoff" not in entity.tags:
        raise InputError(
            f"Version {entity.version} of model {entity.name} was not registered by semgen. "
            f"Move the {CHAMPION} alias to one that was, or change mlflow.model_name."
        )
    confirmed_cutoff = entity.tags.get(_CONFIRMED_TAG)
    return ModelVersion(
        name=entity.name,
        number=int(entity.version),
        cutoff=dt.datetime.fromisoformat(entity.tags["cutoff"]),
        source=entity.tags.get(_COPY_TAG, str(entity.source)),
        sample_digest=entity.tags["sample_digest"],
        weights_digest=entity.tags.get("weights_digest", ""),
        is_rejected="rejected" in entity.tags,
        files_digest=entity.tags.get(FILES_DIGEST_TAG, ""),
        confirmed_cutoff=dt.datetime.fromisoformat(confirmed_cutoff) if confirmed_cutoff else None,
    )
