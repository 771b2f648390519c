"""Models and codebooks in a SQLite registry: locations, digests, selection and `mlflow gc`."""

import errno
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import mlflow
import pytest
import torch
from click.testing import CliRunner
from mlflow.cli import gc
from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
from mlflow.store._unity_catalog.registry.rest_store import UcModelRegistryStore
from mlflow.store.entities import PagedList
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from mlflow.telemetry import utils as telemetry

from semgen import api
from semgen.commands.steps.models import (
    compute_pool_key,
    preserve_released_codebooks,
    preserve_released_models,
)
from semgen.errors import InputError
from semgen.registry.cache import ModelCache
from semgen.registry.codebooks import download_codebooks, store_codebooks
from semgen.registry.failures import ArtifactLoadError, CorruptArtifactError
from semgen.registry.locations import (
    require_sqlite_file,
    resolve_artifact_location,
    resolve_tracking_uri,
)
from semgen.registry.logged_models import register_directory
from semgen.registry.ownership import require_write_access
from semgen.registry.tracking import Tracker
from semgen.registry.versions import translate_load_errors
from semgen.tokenize.quantizer import Quantizer
from tests.support.registries import (
    RELEASED_MODELS,
    RUN_DATE,
    copy_released_codebooks,
    create_sqlite_config,
    find_champion,
    load_released_model,
    open_registry,
    register_model,
    register_released_model,
    serve_model,
    write_config,
)

MODEL_FILES = ("model.safetensors", "config.json", "items.parquet")


@pytest.fixture
def config(tmp_path):
    return create_sqlite_config(tmp_path)


def zero_second_half(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


def truncate_content(content):
    return content[: len(content) // 2]


def assert_champion_is_corrupt(config, file, content, message):
    """With `content` in `file` (None deletes it), a run fails and `train` has no champion."""
    original = file.read_bytes()
    file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(CorruptArtifactError, match=rf"version 1 of .*{message}.*\nRestore its"):
        serve_model(config)
    assert find_champion(config) is None
    file.write_bytes(original)


def read_codebooks(tracker, run_id):
    with download_codebooks(tracker, run_id, Quantizer.load) as directory:
        return (directory / "quantizer.safetensors").read_bytes()


def collect_garbage(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    result = CliRunner().invoke(gc, ["--backend-store-uri", uri], catch_exceptions=False)
    assert "has been permanently deleted" in result.output


def test_a_change_to_any_model_file_is_detected(config):
    version = register_model(config)
    directory = Path.from_uri(version.source)
    for name in (*MODEL_FILES, "digests.json"):
        content = (directory / name).read_bytes()
        for changed in (zero_second_half(content), truncate_content(content), None):
            assert_champion_is_corrupt(config, directory / name, changed, f"{name} is ")
    assert len(open_registry(config).load_known_items(version).ids) > 0
    (directory / "items.parquet").write_bytes(b"")
    with pytest.raises(CorruptArtifactError, match=r"items\.parquet is corrupt"):
        open_registry(config).load_known_items(version)


def test_a_released_model_opens_without_digests_and_reports_corrupt_files(config):
    directory = Path.from_uri(register_released_model(config).source)
    torch.testing.assert_close(
        serve_model(config).model.backbone.state_dict(), load_released_model().backbone.state_dict()
    )
    for name in MODEL_FILES:
        for changed in (truncate_content((directory / name).read_bytes()), b"{}", None):
            assert_champion_is_corrupt(config, directory / name, changed, "")
    assert register_model(config, offset_days=1) == open_registry(config).find_champion()


def test_a_model_of_a_later_release_stops_training(config, tmp_path):
    directory = shutil.copytree(RELEASED_MODELS / "semgen", tmp_path / "model")
    (directory / "config.json").write_text(json.dumps({"format_version": 99, "kind": "masked"}))
    tracker, tags = Tracker(config), {"cutoff": RUN_DATE.cutoff.isoformat(), "sample_digest": ""}
    with tracker.track_run("train", "test") as run:
        register_directory(tracker, "semgen", directory, run.id, tags)
    with pytest.raises(InputError, match=r"later version of semgen.*\nUpgrade semgen"):
        find_champion(config)


@pytest.mark.parametrize("register", [register_model, register_released_model])
def test_a_failure_of_the_host_is_not_corruption(config, register, tmp_path, monkeypatch):
    version = register(config)
    with pytest.raises(ArtifactLoadError, match="memory") as raised, translate_load_errors(version):
        torch.empty(2**60, dtype=torch.uint8)
    assert raised.value.exit_code == 1
    for error in (MemoryError(), ImportError("torch"), OSError(errno.EIO, "Input/output error")):
        with pytest.raises(ArtifactLoadError), translate_load_errors(version):
            raise error
    expected = ArtifactLoadError if version.files_digest else CorruptArtifactError
    with pytest.raises(expected), translate_load_errors(version):
        raise KeyError("kind")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(ArtifactLoadError, match="TMPDIR"):
        find_champion(config)


def test_a_corrupt_cache_entry_is_not_served_and_is_replaced(config):
    register_model(config)
    serve_model(config)
    cache = ModelCache(config, "semgen")
    [weights] = cache.directory.glob("*/model/model.safetensors")
    weights.write_bytes(zero_second_half(weights.read_bytes()))
    with pytest.raises(CorruptArtifactError, match=r"model\.safetensors is corrupt"):
        cache.find(RUN_DATE, None)
    version = serve_model(config).version
    assert cache.find(RUN_DATE, None)[0] == version


def test_with_a_deleted_experiment_the_alias_still_selects_the_model(config):
    for offset_days in (-2, -1, 0):
        register_model(config, offset_days)
    assert serve_model(config).version.number == 3
    client = Tracker(config).client
    client.delete_experiment(client.get_experiment_by_name("semgen").experiment_id)
    client.set_registered_model_alias("semgen", "champion", "1")
    resolved = serve_model(config)
    assert (resolved.version.number, resolved.is_from_cache) == (1, False)
    with pytest.raises(InputError, match="experiment 'semgen' is deleted"):
        register_model(config)


def test_a_backfill_takes_the_latest_cutoff_and_then_the_highest_number(config):
    for offset_days in (0, -5, -5, -9):
        register_model(config, offset_days)
    assert [serve_model(config, days).version.number for days in (0, -1, -6)] == [1, 3, 4]


def test_a_models_age_counts_from_its_cutoff_or_its_last_confirmation(config):
    registry, version = open_registry(config), register_model(config, offset_days=-100)
    assert registry.find_champion().compute_age_days(RUN_DATE) == 100
    # An external model is promoted with the cutoff of `train`'s date, not its own.
    registry.promote(replace(version, cutoff=RUN_DATE.add_days(-30).cutoff))
    assert serve_model(config).version.compute_age_days(RUN_DATE) == 30
    for offset_days in (-3, -50):
        registry.confirm(registry.find_champion(), RUN_DATE.add_days(offset_days).cutoff)
    assert serve_model(config).version.compute_age_days(RUN_DATE) == 3
    assert ModelCache(config, "semgen").find(RUN_DATE, None)[0].compute_age_days(RUN_DATE) == 3


def test_a_missing_database_is_not_created(config, tmp_path):
    with pytest.raises(InputError, match=r"doesn't exist.\nRun `semgen train`"):
        serve_model(write_config(tmp_path / "new"))
    register_model(config)
    serve_model(config)
    (tmp_path / "mlflow.db").unlink()
    for command in (serve_model, register_model):
        with pytest.raises(InputError, match=r"mlflow\.db is missing.*\nRestore it"):
            command(config)
    assert not list(tmp_path.rglob("mlflow.db"))


def test_a_missing_database_is_detected_through_the_artifact_location(tmp_path):
    (tmp_path / "files").mkdir()
    config = write_config(tmp_path, artifact_location="files")
    require_sqlite_file(config, tmp_path / "mlflow.db", may_create=True)
    register_model(create_sqlite_config(tmp_path, artifact_location="files"))
    (tmp_path / "mlflow.db").unlink()
    with pytest.raises(InputError, match=r"mlflow\.db is missing, though .*files/models exists"):
        Tracker(config)
    assert not (tmp_path / "mlflow.db").exists()


def test_gc_keeps_the_preserved_files_of_the_previous_release(tmp_path, monkeypatch):
    old_config = create_sqlite_config(tmp_path, experiment="old")
    register_released_model(old_config)
    old_tracker, expected = Tracker(old_config), serve_model(old_config)
    with old_tracker.track_run("tokenize", "released") as run:
        run.log_directory(RELEASED_MODELS / "codebooks", "codebooks")
    old_tracker.client.delete_experiment(old_tracker.ensure_experiment().experiment_id)

    config = write_config(tmp_path)
    tracker = Tracker(config)
    for _ in range(2):
        preserve_released_models(tracker, "semgen")
        preserve_released_codebooks(tracker, [run.id, "0" * 32])  # That run is already deleted.
        assert len(tracker.client.search_model_versions()) == 3
    collect_garbage(tracker.uri, monkeypatch)
    assert not Path.from_uri(expected.version.source).exists()
    actual = serve_model(config)
    assert (actual.version.number, actual.is_from_cache) == (1, False)
    assert compute_pool_key(config, "main", actual) == compute_pool_key(config, "main", expected)
    assert find_champion(config).version == actual.version
    assert read_codebooks(tracker, run.id)


def test_the_title_column_does_not_change_the_pool_key(config, tmp_path):
    register_released_model(config)
    resolved = serve_model(config)
    expected = compute_pool_key(config, "main", resolved)
    for role, is_key_equal in (("title", True), ("category", False)):
        changed = api.load_config(tmp_path / "semgen.yaml", [f"items.columns.{role}=name"])
        assert (compute_pool_key(changed, "main", resolved) == expected) == is_key_equal


def test_a_corrupt_released_model_gets_no_digests(config):
    version = register_released_model(config)
    (Path.from_uri(version.source) / "config.json").write_text("{")
    preserve_released_models(Tracker(config), "semgen")
    assert open_registry(config).find_champion() == version
    assert find_champion(config) is None


def test_a_shop_whose_champion_stays_owns_the_model(config, tmp_path):
    open_registry(config).confirm(register_released_model(config), RUN_DATE.cutoff)
    with pytest.raises(InputError, match="belongs to the shop 'tables'"):
        register_model(write_config(tmp_path, output="other"))


def test_gc_keeps_the_champion_and_the_codebooks(config, tmp_path, monkeypatch):
    tracker, expected = Tracker(config), (RELEASED_MODELS / "codebooks/quantizer.safetensors")
    register_model(config)
    with tracker.track_run("tokenize", "current") as run:
        store_codebooks(tracker, run.id, copy_released_codebooks(tmp_path))
    with tracker.track_run("tokenize", "released") as released_run:
        released_run.log_directory(RELEASED_MODELS / "codebooks", "codebooks")
    read_codebooks(tracker, released_run.id)  # This registers them.

    experiment_id = tracker.client.get_run(run.id).info.experiment_id
    for deleted_run in tracker.client.search_runs([experiment_id]):
        tracker.client.delete_run(deleted_run.info.run_id)
    tracker.client.create_run(experiment_id)
    for delete_experiment in (False, True):
        if delete_experiment:
            tracker.client.delete_experiment(experiment_id)
        collect_garbage(tracker.uri, monkeypatch)
        assert not serve_model(config).is_from_cache
        assert find_champion(config).version.number == 1
        for run_id in (run.id, released_run.id):
            assert read_codebooks(tracker, run_id) == expected.read_bytes()

    for file in (tmp_path / "mlflow-artifacts").rglob("quantizer.safetensors"):
        file.write_bytes(zero_second_half(file.read_bytes()))
    with pytest.raises(CorruptArtifactError, match=r"codebooks.*safetensors is corrupt"):
        read_codebooks(tracker, run.id)


@pytest.mark.parametrize("tracking_uri", [None, "sqlite+pysqlite:///mlflow.db?timeout=9"])
def test_files_stay_beside_a_config_whose_path_has_uri_syntax(tmp_path, monkeypatch, tracking_uri):
    directory = tmp_path / "shop?a=1%20b #c"
    config = create_sqlite_config(directory, tracking_uri=tracking_uri)
    monkeypatch.chdir(tmp_path)
    register_model(config)
    assert serve_model(config).version.number == 1
    assert list(tmp_path.iterdir()) == [directory]
    assert len(list(directory.glob("mlflow-artifacts/**/model.safetensors"))) == 1


def test_the_artifact_location_is_never_the_working_directory(tmp_path):
    for uri, location, expected in [
        ("postgresql+psycopg://db/mlflow", None, (tmp_path / "mlflow-artifacts").as_uri()),
        ("mysql://db/mlflow", "files", (tmp_path / "files").as_uri()),
        ("postgresql://db/mlflow", "s3://bucket/mlflow", "s3://bucket/mlflow"),
        ("https://mlflow.example.com", None, None),
    ]:
        config = write_config(tmp_path, tracking_uri=uri, artifact_location=location)
        assert resolve_artifact_location(config, resolve_tracking_uri(config)) == expected


def test_shops_that_share_a_database_keep_their_own_models(config, tmp_path):
    register_model(config)
    with pytest.raises(InputError, match="shop 'tables', and this config is for 'other'"):
        require_write_access(Tracker(write_config(tmp_path, output="other")), "semgen")
    moved_config = write_config(tmp_path / "moved")
    (tmp_path / "moved" / "mlflow.db").write_bytes((tmp_path / "mlflow.db").read_bytes())
    assert register_model(moved_config) == open_registry(moved_config).find_champion()


def test_the_restrictions_of_unity_catalog_are_met(tmp_path, monkeypatch):
    """The registry is SQLite's, with the restrictions of MLflow's client for Unity Catalog."""
    search_versions = SqlAlchemyStore.search_model_versions

    def search_without_tags(*arguments, **options):
        page = search_versions(*arguments, **options)
        versions = [ModelVersionSearch(version.name, version.version, 0) for version in page]
        return PagedList(versions, page.token)

    monkeypatch.setattr(SqlAlchemyStore, "search_model_versions", search_without_tags)
    monkeypatch.delattr(mlflow.MlflowClient, "search_registered_models")
    config = create_sqlite_config(tmp_path, model_name="main.shop.semgen")
    versions = [register_model(config, offset_days) for offset_days in (0, -5)]
    assert [serve_model(config, days).version for days in (0, -1)] == versions
    UcModelRegistryStore._validate_model_signature(None, str(Path.from_uri(versions[0].source)))

    tracker = Tracker(config)
    with tracker.track_run("tokenize", "test") as run:
        store_codebooks(tracker, run.id, copy_released_codebooks(tmp_path))
    assert read_codebooks(tracker, run.id)
    assert tracker.client.get_registered_model(f"main.shop.semgen-codebooks-{run.id}")


def test_telemetry_is_disabled_without_the_command_line(config, monkeypatch):
    monkeypatch.setattr(telemetry, "_IS_IN_CI_ENV_OR_TESTING", False)
    for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"):
        monkeypatch.delenv(name, raising=False)
    assert not telemetry.is_telemetry_disabled()
    Tracker(config)
    assert telemetry.is_telemetry_disabled()
