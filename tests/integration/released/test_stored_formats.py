"""What a release stored must work in every later release. Never regenerate these files.

Each fixture holds the sources, models, tables and bundle of one run on a simulated shop:

- `data/format-1`: built-in backbones of width 8, and SIDs from stored codebooks.
  `data/golden/format-1.json` has its models' MLflow tags, and the SIDs that 0.1.0 gives new items.
- `data/format-1-external`: a Hugging Face T5 of width 8 with random weights, and its model cache.
- `data/format-2`: next-days backbones of width 8, with event types and `item_trends`.

Import only documented names from semgen here, and no test helper.
"""

import datetime as dt
import hashlib
import json
import shutil
import socket
import uuid
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable
from mlflow import MlflowClient

from semgen import api
from semgen.adapters.given import load_stored
from semgen.core.bundle import Bundle

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
BUILT_IN, EXTERNAL = DATA_DIRECTORY / "format-1", DATA_DIRECTORY / "format-1-external"
NEXT_DAYS = DATA_DIRECTORY / "format-2"
BUILT_IN_GOLDEN = json.loads((DATA_DIRECTORY / "golden" / "format-1.json").read_text())
MODEL_TAGS = {
    BUILT_IN: BUILT_IN_GOLDEN["model_tags"],
    EXTERNAL: json.loads((EXTERNAL / "models" / "tags.json").read_text()),
    NEXT_DAYS: json.loads((NEXT_DAYS / "models" / "tags.json").read_text()),
}
DATE, NEXT_DATE = dt.date(2026, 3, 31), dt.date(2026, 4, 1)
SCORE_TOLERANCE = 1e-4

for_both_fixtures = pytest.mark.parametrize(
    "fixture", [BUILT_IN, EXTERNAL], ids=["built_in", "external"]
)


def read_table(directory, name):
    return DeltaTable(directory / "tables" / name).to_pandas(engine="datafusion")


def create_client(directory):
    return MlflowClient(f"sqlite:///{directory / 'mlflow.db'}")


def assert_same_list(actual, expected):
    """Compare `item_ids` and `scores`. An item may change rank only within SCORE_TOLERANCE."""
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=0, atol=SCORE_TOLERANCE)
    assert len(set(actual.item_ids)) == len(actual.item_ids)
    expected_scores = dict(zip(expected.item_ids, expected.scores, strict=True))
    for item_id, score in zip(actual.item_ids, actual.scores, strict=True):
        assert abs(expected_scores.get(item_id, expected.scores[-1]) - score) <= SCORE_TOLERANCE


def assert_recall_matches_fixture(record, directory, fixture):
    """Check that the `recall` of `record` rewrote the fixture's lists with equal ones."""
    [stored_run] = read_table(fixture, "runs").itertuples()
    assert record.status == "succeeded"
    assert record.pool_keys == dict(stored_run.pool_keys)
    assert record.model_versions == dict(stored_run.model_versions)
    for table, key in (("candidates", ["pool", "user_id"]), ("default_candidates", ["pool"])):
        actual = read_table(directory, table).set_index(key).sort_index()
        expected = read_table(fixture, table).set_index(key).sort_index()
        assert set(actual.run_id) == {record.run_id}
        assert list(actual.index) == list(expected.index)
        for rows in zip(actual.itertuples(), expected.itertuples(), strict=True):
            assert_same_list(*rows)


@pytest.fixture(scope="module")
def empty_mlflow_database(tmp_path_factory):
    """Copying a database is faster than running MLflow's migrations in each test."""
    directory = tmp_path_factory.mktemp("mlflow")
    create_client(directory).search_experiments()
    return directory / "mlflow.db"


@pytest.fixture
def restore_fixture(empty_mlflow_database, tmp_path):
    """Return a function that copies a fixture to `tmp_path`, with its models registered."""

    def restore(fixture):
        shutil.copytree(fixture, tmp_path, dirs_exist_ok=True)
        shutil.copy(empty_mlflow_database, tmp_path)
        client = create_client(tmp_path)
        for name, tags in MODEL_TAGS[fixture].items():
            client.create_registered_model(name)
            client.create_model_version(name, str(tmp_path / "models" / name), tags=tags)
            client.set_registered_model_alias(name, "champion", "1")
        return api.load_config(tmp_path / "semgen.yaml")

    return restore


@for_both_fixtures
def test_tables_take_another_date(spark, restore_fixture, tmp_path, fixture):
    record = api.run(spark, restore_fixture(fixture), NEXT_DATE)

    for table in sorted(path.name for path in (fixture / "tables").iterdir()):
        before, after = read_table(fixture, table), read_table(tmp_path, table)
        # No item is new, so `item_sids` gains no row.
        assert set(after.run_date) == ({DATE} if table == "item_sids" else {DATE, NEXT_DATE})
        assert sorted(after[after.run_date == DATE].run_id) == sorted(before.run_id)
        assert after.dtypes[before.columns].equals(before.dtypes)
    assert list(read_table(tmp_path, "runs").status) == ["succeeded"] * 2
    candidates = read_table(tmp_path, "candidates")
    assert record.row_counts["candidates"] == (candidates.run_date == NEXT_DATE).sum()


@for_both_fixtures
def test_published_date_is_exported(spark, restore_fixture, tmp_path, fixture):
    """`export` finds the model by `runs.pool_keys`, and compares the config with `runs.config`."""
    directory = api.export(spark, restore_fixture(fixture), DATE, out=tmp_path / "new-bundle")

    assert json.loads((directory / "bundle.json").read_text())["format_version"] == 1
    bundle = Bundle(directory, load_model=load_stored)
    clicks = pd.read_parquet(fixture / "simulated_clicks.parquet")
    for row in read_table(fixture, "candidates").itertuples():
        history = clicks.loc[clicks.user_id == row.user_id, ["item_id", "ts"]].to_numpy()
        [recommendation] = bundle.recommend([history], pool=row.pool, now=bundle.cutoff)
        assert_same_list(recommendation, row)


@pytest.mark.parametrize("fixture", [BUILT_IN, NEXT_DAYS], ids=["built_in", "next_days"])
def test_recall_gives_stored_lists_from_stored_statistics(
    spark, restore_fixture, tmp_path, fixture
):
    record = api.recall(spark, restore_fixture(fixture), DATE)

    assert_recall_matches_fixture(record, tmp_path, fixture)


def test_recall_uses_stored_model_cache_during_mlflow_outage(spark, tmp_path, monkeypatch):
    shutil.copytree(EXTERNAL, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("models"))
    # 0.1.0 names a model's cache directory by this hash of the absolute output path.
    output = {"path": str(tmp_path / "tables"), "schema": None}
    output_hash = hashlib.sha256(json.dumps(output, separators=(",", ":")).encode()).hexdigest()
    shutil.copytree(
        EXTERNAL / "cached-models" / "semgen-given",
        tmp_path / "model-cache" / f"semgen-given-{output_hash[:12]}",
    )
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with socket.socket() as unreachable_server:
        unreachable_server.bind(("127.0.0.1", 0))  # It never listens, so connections are refused.
        override = f"mlflow.tracking_uri=http://127.0.0.1:{unreachable_server.getsockname()[1]}"
        record = api.recall(spark, api.load_config(tmp_path / "semgen.yaml", [override]), DATE)

    assert record.mlflow_run_id is None
    assert_recall_matches_fixture(record, tmp_path, EXTERNAL)


def test_external_model_keeps_its_digests(spark, restore_fixture, tmp_path):
    """`evaluate` finds a version by the settings' digest, and `train` by the weights' digest."""
    restore_fixture(EXTERNAL)
    client = create_client(tmp_path)
    client.create_registered_model("tiny-t5")  # the config's model.source
    client.create_model_version("tiny-t5", str(tmp_path / "models" / "semgen-given"))

    overrides = ["checks.override=[model_predicts_sids]"]  # The weights are random.
    api.train(spark, api.load_config(tmp_path / "semgen.yaml", overrides), DATE)

    version = client.get_model_version_by_alias("semgen-given", "champion")
    assert int(version.version) == 2
    assert MODEL_TAGS[EXTERNAL]["semgen-given"].items() <= version.tags.items()


def test_stored_codebooks_give_new_items_the_released_sids(spark, restore_fixture, tmp_path):
    config, client = restore_fixture(BUILT_IN), create_client(tmp_path)
    stored = read_table(BUILT_IN, "item_sids")
    [run_id] = set(stored.mlflow_run_id)
    experiment_id = client.create_experiment("semgen", (tmp_path / "artifacts").as_uri())
    with mock.patch("uuid.uuid4", return_value=uuid.UUID(run_id)):  # MLflow accepts no run ID.
        client.create_run(experiment_id)
    client.log_artifacts(run_id, str(tmp_path / "models" / "codebooks"), "codebooks")
    items = pd.read_parquet(BUILT_IN / "simulated_items.parquet")
    copies = items.assign(item_id="copy-" + items.item_id)
    pd.concat([items, copies]).to_parquet(tmp_path / "simulated_items.parquet", index=False)

    result = api.tokenize(spark, config, NEXT_DATE)

    assert (result.version, result.fitted, result.items_added) == (1, False, len(copies))
    sids = {row.item_id: list(row.sid) for row in read_table(tmp_path, "item_sids").itertuples()}
    for row in stored.itertuples():
        assert sids.pop(row.item_id) == list(row.sid)
        # A copy has the same embedding, so the codebooks must give it the same first code.
        assert sids[f"copy-{row.item_id}"][0] == row.sid[0]
    new_sids = {item_id: "-".join(map(str, sid)) for item_id, sid in sids.items()}
    assert new_sids == BUILT_IN_GOLDEN["new_sids"]
