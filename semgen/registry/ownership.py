"""Which shop owns a registered model, so that shops can share an MLflow server."""

import hashlib
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from mlflow.exceptions import MlflowException

from semgen.errors import InputError
from semgen.registry.failures import is_not_found, translate_mlflow_errors
from semgen.registry.locations import find_sqlite_file
from semgen.registry.logged_models import find_registered_model
from semgen.registry.tracking import Tracker

log = logging.getLogger(__name__)

_OWNER_TAG, _SOURCES_TAG = "shop", "shop_sources"
_SUFFIX_FILE = ".shop-id"


def resolve_shop_id(tracker: Tracker) -> str:
    """Return what identifies the shop of `tracker`'s config in its registry.

    That is mlflow.shop, or else the output's location, with the suffix that `create_shop_suffix`
    stored. A path below a SQLite registry's directory is relative, so both can be moved.
    """
    config = tracker.config
    if config.mlflow.shop:
        return config.mlflow.shop
    output = config.dump_redacted()["output"]
    if (directory := _find_local_output(tracker)) is None:
        return output["path"] or output["schema"]
    if path := _find_path_from_database(tracker, directory):
        return str(path)
    suffix = _read_suffix(directory)
    return f"{directory}@{suffix}" if suffix else str(directory)


def create_shop_suffix(tracker: Tracker) -> None:
    """Store a random suffix in the output of `tracker`'s config, if its path may not be unique.

    Two hosts or containers can have the same local path. An existing suffix is kept.
    """
    directory = _find_local_output(tracker)
    if directory and not _find_path_from_database(tracker, directory):
        with suppress(OSError):  # The file exists, or this job can only read the output.
            directory.mkdir(parents=True, exist_ok=True)
            with (directory / _SUFFIX_FILE).open("x") as file:
                file.write(secrets.token_hex(6))


@translate_mlflow_errors()
def claim_model(tracker: Tracker, name: str) -> None:
    """Make the shop of `tracker` the owner of the registered model `name`, unless another is."""
    require_write_access(tracker, name)
    tracker.client.set_registered_model_tag(name, _OWNER_TAG, resolve_shop_id(tracker))
    tracker.client.set_registered_model_tag(name, _SOURCES_TAG, _hash_sources(tracker) or "unknown")


def require_write_access(tracker: Tracker, name: str) -> None:
    """Raise `InputError` if a shop other than `tracker`'s owns the registered model `name`.

    The refusal is recorded for `require_read_access`.
    """
    shop_id = resolve_shop_id(tracker)
    owner = _read_tags(tracker, name).get(_OWNER_TAG, shop_id)
    if not _is_same_shop(owner, shop_id):
        with suppress(InputError), translate_mlflow_errors():  # The job's access may be read-only.
            tracker.client.set_registered_model_tag(name, _build_refusal_tag(shop_id), shop_id)
        raise InputError(_describe_conflict(name, owner, shop_id))


def require_read_access(
    tracker: Tracker, name: str, list_serving_runs: Callable[[], Iterable[str]]
) -> None:
    """Raise `InputError` if the model `name` is another shop's than that of `tracker`'s config.

    The config may name that shop in mlflow.model_owner. Another output of the owner, such as a
    staging or restored copy, is recognized by its sources, or by having served `name` from this
    registry: `list_serving_runs` returns the MLflow run IDs that the output has recorded for that.
    """
    tags, shop_id, settings = (
        _read_tags(tracker, name),
        resolve_shop_id(tracker),
        tracker.config.mlflow,
    )
    owner = tags.get(_OWNER_TAG, shop_id)
    if _is_same_shop(owner, shop_id) or owner == settings.model_owner:
        return
    conflict = (
        f"{_describe_conflict(name, owner, shop_id)} To serve that shop's model without training, "
        f"set mlflow.model_owner to '{owner}'."
    )
    # A shop that has named itself, or has tried to train, needs a model of its own.
    if not settings.shop and _build_refusal_tag(shop_id) not in tags:
        if (sources := _hash_sources(tracker)) and sources == tags.get(_SOURCES_TAG):
            return
        if any(_has_run(tracker, run_id) for run_id in list_serving_runs()):
            log.warning("Serving a model that this output has served before. %s", conflict)
            return
    raise InputError(conflict)


@translate_mlflow_errors()
def _has_run(tracker: Tracker, run_id: str) -> bool:
    try:
        tracker.client.get_run(run_id)
    except MlflowException as error:
        if is_not_found(error):
            return False
        raise
    return True


def _hash_sources(tracker: Tracker) -> str | None:
    """Hash the clicks and items sources of `tracker`'s config; None if another shop's may be equal.

    That is so for a temporary view, and for a local path, unless it is below a SQLite registry.
    """
    settings, identity = tracker.config.dump_redacted(), []
    for source in (settings["clicks"], settings["items"]):
        location = source["source"]
        if path := _parse_local_path(location):
            location = _find_path_from_database(tracker, path)
        elif not re.search(r"[.:]", location) or re.match(r"(?i)`?global_temp`?\.", location):
            location = None
        if location is None:
            return None
        identity.append((str(location), sorted(source["options"].items()), source.get("where")))
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def _is_same_shop(owner: str, shop_id: str) -> bool:
    """Return whether `shop_id` is `owner`, or is its output after a move to another directory."""
    if owner == shop_id:
        return True
    (old_path, _, old_suffix), (path, _, suffix) = owner.rpartition("@"), shop_id.rpartition("@")
    if not os.path.isabs(path) or _read_suffix(Path(path)) != suffix:
        return False
    if (Path(old_path).name, old_suffix) != (Path(path).name, suffix):
        return False
    # If the original still exists, this output is a copy of it.
    return _read_suffix(Path(old_path)) != suffix or os.path.samefile(old_path, path)


def _read_suffix(directory: Path) -> str:
    try:
        return (directory / _SUFFIX_FILE).read_text().strip()
    except OSError:
        return ""


def _read_tags(tracker: Tracker, name: str) -> dict[str, str]:
    registered = find_registered_model(tracker.client, name)
    return registered.tags if registered else {}


def _build_refusal_tag(shop_id: str) -> str:
    """MLflow restricts the characters of a tag's key, so `shop_id` is hashed."""
    return f"refused_shop_{hashlib.sha256(shop_id.encode()).hexdigest()[:12]}"


def _describe_conflict(name: str, owner: str, shop_id: str) -> str:
    return (
        f"Model {name} belongs to the shop '{owner}', and this config is for '{shop_id}'.\n"
        "Give each shop its own mlflow.model_name. If they are one shop whose output was renamed "
        f"or recreated, set mlflow.shop to '{owner}'."
    )


def _find_local_output(tracker: Tracker) -> Path | None:
    return _parse_local_path(tracker.config.output.path or "")


def _parse_local_path(location: str) -> Path | None:
    path = re.sub(r"^file:(//)?", "", location)
    return Path(path) if os.path.isabs(path) else None


def _find_path_from_database(tracker: Tracker, directory: Path) -> Path | None:
    """Return `directory` relative to the SQLite database's, if `tracker` has one above it."""
    file = find_sqlite_file(tracker.uri)
    if file and directory.is_relative_to(file.parent):
        return directory.relative_to(file.parent)
    return None
