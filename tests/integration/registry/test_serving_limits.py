"""Commands with an old or foreign model, and with items whose codes the model doesn't have."""

import datetime as dt
import shutil
import uuid
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from semgen import api
from semgen.core.bundle import Bundle
from semgen.core.trie import Trie
from semgen.errors import InputError, RefusedError
from semgen.recall.planner import collect_edge_values
from semgen.registry.codebooks import download_codebooks
from semgen.registry.resolution import ModelRequest, resolve_model
from semgen.registry.tracking import Tracker
from semgen.tokenize.quantizer import Quantizer
from tests.support.registries import (
    RELEASED_MODELS,
    RUN_DATE,
    copy_released_codebooks,
    read_empty_database,
    register_released_model,
)
from tests.support.shops import DATE, read_delta, subtract_days


def test_a_new_item_with_an_unknown_code_is_left_out_and_counted(shop, tmp_path):
    # In SID order, one is between the trie's prefixes and one is after them all.
    shop.add_items(("new", "c0", [0, 10, 0], True), ("newer", "c0", [9, 0, 0], True))
    shop.add_clicks(*[(user, "new", subtract_days(1)) for user in (1, 2, 5000)])
    config = shop.write_config(pools={"main": {"k": 300, "beam": 300, "exclude_seen": False}})
    record = api.run(shop.spark, config, DATE)

    assert record.row_counts["items_with_unknown_codes"] == 2
    lists = shop.read_lists()
    available = set(shop.items.item_id[shop.items.available])
    assert set(lists.item_ids[1]) == available - {"new", "newer"}
    assert lists.is_cold[5000]
    bundle = Bundle(api.export(shop.spark, config, DATE, out=tmp_path / "bundle"))
    clicks = shop.clicks.loc[shop.clicks.user_id == 1, ["item_id", "ts"]].to_numpy()
    [recommendation] = bundle.recommend([clicks], now=bundle.cutoff)
    assert recommendation.scores == pytest.approx(list(lists.scores[1]), abs=1e-4)
    assert "new" not in api.explain(shop.spark, config, DATE, user=1).history

    # The champion is still compared with a new model.
    settings = {"max_steps": 1, "continue_from_champion": True}
    [result] = api.train(shop.spark, shop.write_config(train=settings), DATE).values()
    assert (result.contest.champion_version, result.continued_from) == (1, None)
    assert result.contest.champion_ndcg_at_100 > 0


def test_a_prefix_that_is_left_out_gives_no_other_edge_its_log_ratio(spark):
    trie = Trie.build(np.array([[0, 1], [0, 3], [2, 0]]))
    rows = [(1, [0], 1.0), (1, [1], 9.0), (1, [5], 9.0), (2, [0, 1], 2.0), (2, [0, 2], 9.0)]
    rows += [(2, [1, 0], 9.0), (2, [5, 0], 9.0)]
    prefixes = spark.createDataFrame(rows, "level int, prefix array<int>, log_ratio double")
    assert collect_edge_values(trie, prefixes).tolist() == [1, 0, 2, 0, 0]


def test_a_run_is_refused_for_an_old_model_or_a_lost_registry(shop):
    config, date = shop.write_config(), DATE + dt.timedelta(days=46)
    client = Tracker(config).client
    client.delete_experiment(client.get_experiment_by_name("semgen").experiment_id)
    with pytest.raises(RefusedError, match="semgen is 46 days old"):
        api.run(shop.spark, config, date)
    [row] = shop.read_table("runs").itertuples()
    assert dict(row.checks) == {"model_before_cutoff": True, "model_recent": False}

    (shop.directory / "mlflow.db").unlink()
    with pytest.raises(InputError, match=r"mlflow\.db doesn't exist"):
        api.run(shop.spark, config, DATE)
    assert not (shop.directory / "mlflow.db").exists()
    assert shop.list_published_tables() == []


def test_train_preserves_the_files_of_the_previous_release(spark, tmp_path):
    shutil.copytree(RELEASED_MODELS.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "mlflow.db").write_bytes(read_empty_database())
    overrides = ["pools={main: {}}", "train.max_steps=1", "train.objective=next_click"]
    config = api.load_config(tmp_path / "semgen.yaml", overrides)
    tracker, version = Tracker(config), register_released_model(config)
    [run_id] = set(read_delta(tmp_path / "tables" / "item_sids").mlflow_run_id)
    with mock.patch("uuid.uuid4", return_value=uuid.UUID(run_id)):  # MLflow accepts no run ID.
        tracker.client.create_run(tracker.client.get_experiment_by_name("semgen").experiment_id)
    # `log_artifacts` would cache this location by run ID, which another test also uses.
    run_directory = Path.from_uri(tracker.client.get_run(run_id).info.artifact_uri)
    copy_released_codebooks(run_directory)

    api.train(spark, config, DATE)

    shutil.rmtree(Path.from_uri(version.source))
    shutil.rmtree(run_directory)
    assert resolve_model(tracker, ModelRequest("semgen", RUN_DATE, number=1))
    with download_codebooks(tracker, run_id, Quantizer.load) as directory:
        assert (directory / "digests.json").exists()


def test_train_stops_at_once_for_another_shops_model(shop):
    with pytest.raises(InputError, match="belongs to the shop 'warehouse'"):
        api.train(shop.spark, shop.write_config(output="other"), DATE)
    assert len(Tracker(shop.write_config()).client.search_model_versions()) == 1
