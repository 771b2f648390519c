"""Runs the commands with an external model."""

import datetime as dt
import json
from typing import Any, NamedTuple

import pyarrow as pa
import pytest
import torch

from semgen import api
from semgen.adapters.given import ExternalModel, load_stored
from semgen.commands.context import open_context
from semgen.commands.steps.external_model import RegistrationResult
from semgen.commands.steps.holdout_models import HoldoutData, load_holdout_model
from semgen.commands.steps.models import load_serving_model
from semgen.config.model import ExternalModelConfig
from semgen.core.bundle import Bundle
from semgen.core.tie_order import compute_tie_hash
from semgen.errors import InputError, RefusedError
from semgen.registry.external_source import fetch_model
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry
from semgen.run_date import RunDate
from semgen.spark.arrow import ItemArrays
from tests.support.models import MeanOfCodes, list_token_names, save_custom_module, save_qwen
from tests.support.shops import DATE, Shop

CUTOFF = DATE - dt.timedelta(days=7)
POOLS = {"main": {"k": 10, "beam": 16, "gamma": 0}}
SMALL_SETTINGS = {"pools": POOLS, "evaluate": {"ks": [10], "gammas": [4]}}
QWEN_SETTINGS = {"source": "qwen", "cutoff": CUTOFF, "history_length": 3}
QWEN_SETTINGS |= {"prompt": "seen: {history} next:", "separator": ", "}
RANDOM_WEIGHTS_CHECKS = {"override": ["model_predicts_sids"]}


class Registration(NamedTuple):
    shop: Shop
    model: Any
    tokenizer: Any
    result: RegistrationResult


@pytest.fixture(scope="module")
def registration(spark, tmp_path_factory):
    shop = Shop.create_with_edge_cases(spark, tmp_path_factory.mktemp("external"))
    model, tokenizer = save_qwen(shop.directory / "qwen", shop.items.sid)
    config = shop.write_config(model=QWEN_SETTINGS, checks=RANDOM_WEIGHTS_CHECKS, **SMALL_SETTINGS)
    result = api.train(spark, config, DATE)["autoregressive"]
    return Registration(shop, model, tokenizer, result)


def open_registry(config):
    return ModelRegistry(Tracker(config), config.mlflow.get_registered_name("autoregressive"))


def load_holdout_version(spark, config, date, is_time_split):
    with open_context(spark, config, date, "evaluate") as context:
        # An external model is selected without the inputs, the split or the items.
        data = HoldoutData(None, None, context.run_date, is_time_split)
        return load_holdout_model(context, "autoregressive", data, None).version


def compute_reference_score(shop, model, tokenizer, user, item):
    """Score `item` with `model`'s unmodified forward pass, renormalized over the valid tokens."""
    names = dict(zip(shop.items.item_id, list_token_names(shop.items.sid), strict=True))
    clicks = sorted(
        shop.clicks[shop.clicks.user_id == user].itertuples(),
        key=lambda click: (click.ts, compute_tie_hash(click.ts.value // 1000, click.item_id)),
    )
    history = ", ".join("".join(names[click.item_id]) for click in clicks[-3:])
    text, score = f"seen: {history} next:", 0.0
    available_sids = [names[item_id] for item_id in shop.items.item_id[shop.items.available]]
    for level, name in enumerate(names[item]):
        valid = sorted({sid[level] for sid in available_sids if sid[:level] == names[item][:level]})
        with torch.no_grad():
            logits = model(torch.tensor([tokenizer.encode(text)])).logits[0, -1]
        score += logits[tokenizer.convert_tokens_to_ids(valid)].log_softmax(0)[valid.index(name)]
        text += name
    return float(score)


def test_run_explain_and_export_serve_registered_model(spark, registration, tmp_path):
    original, model, tokenizer, result = registration
    shop = original.copy(tmp_path)  # without the model's directory
    config = shop.write_config(
        model=QWEN_SETTINGS | {"source": str(original.directory / "qwen")}, **SMALL_SETTINGS
    )
    assert (result.model_name, result.is_champion) == ("semgen-given", True)
    assert open_registry(config).list_versions()[0].cutoff == RunDate(CUTOFF, "UTC").cutoff

    assert api.run(spark, config, DATE).model_versions == {"semgen-given": 1}
    lists = shop.read_lists()
    for user in (0, 7, 900):
        expected = [
            compute_reference_score(shop, model, tokenizer, user, item)
            for item in lists.item_ids[user]
        ]
        assert list(lists.scores[user]) == pytest.approx(expected, abs=1e-4)
    assert 0 < result.probability_on_codes < 0.5  # It is untrained.
    explained = api.explain(spark, config, DATE, user=7)
    assert explained.item_ids == list(lists.item_ids[7])
    assert explained.levels[-1].score == pytest.approx(lists.scores[7][0], abs=1e-4)

    directory = api.export(spark, config, DATE, out=tmp_path / "bundle")
    clicks = shop.clicks.query("user_id == 7")[["item_id", "ts"]].itertuples(index=False)
    [served] = Bundle(directory, load_model=load_stored).recommend([clicks])
    assert served.item_ids == explained.item_ids


def test_evaluate_reports_full_softmax_and_tune_uses_external_model(spark, registration, tmp_path):
    config = registration.shop.write_config(model=QWEN_SETTINGS, **SMALL_SETTINGS)
    result = api.evaluate(spark, config, CUTOFF, out=tmp_path)
    baselines = json.loads((tmp_path / "metrics.json").read_text())["main"]["baselines"]
    assert baselines["full_softmax"]["gini_at_10"] != baselines["gamma_0"]["gini_at_10"]
    for text in ("Full-vocabulary softmax", "semgen-given, version 1", "taken from the config"):
        assert text in result.report.read_text()
    tuned = api.tune(spark, config, CUTOFF, values=[8], out=tmp_path)
    assert "semgen-given, version 1" in tuned.report.read_text()
    names = [model.name for model in Tracker(config).client.search_registered_models()]
    assert names == ["semgen-given"]


@pytest.mark.parametrize(
    ("changes", "date", "is_time_split", "error", "message"),
    [
        ({"cutoff": None}, DATE, True, RefusedError, "model.cutoff is not set"),
        ({}, CUTOFF - dt.timedelta(days=1), True, RefusedError, f"--date {CUTOFF} or later"),
        ({}, DATE, False, RefusedError, "holds_out_last_click"),
        ({"history_length": 2}, DATE, True, InputError, "not registered with these settings"),
    ],
)
def test_holdout_model_must_not_have_seen_targets(
    spark, registration, changes, date, is_time_split, error, message
):
    config = registration.shop.write_config(model=QWEN_SETTINGS)
    assert load_holdout_version(spark, config, CUTOFF, is_time_split=True).number == 1
    config = registration.shop.write_config(model=QWEN_SETTINGS | changes)
    with pytest.raises(error, match=message):
        load_holdout_version(spark, config, date, is_time_split)


def test_evaluate_refuses_instead_of_training_substitute(spark, registration, tmp_path):
    with pytest.raises(RefusedError, match="each user's last click"):
        api.evaluate(
            spark,
            registration.shop.write_config(model=QWEN_SETTINGS),
            split="leave-one-out",
            out=tmp_path,
        )


def test_run_never_falls_back_to_built_in_champion(shop):
    config = shop.write_config(model=QWEN_SETTINGS)
    with pytest.raises(InputError, match="no model named semgen-given"):
        api.run(shop.spark, config, DATE)


def test_serving_detects_changed_settings_and_unknown_codes(registration, caplog):
    config = registration.shop.write_config(model=QWEN_SETTINGS | {"history_length": 9})
    with open_context(registration.shop.spark, config, DATE, "run") as context:
        context.connect_tracker()
        model = load_serving_model(context, "autoregressive").model
    assert "other settings" in caplog.text
    assert model.backbone.history_length == 3
    ids, sids = model.item_ids.to_pylist(), model.features.sids.numpy().copy()
    ids[0], sids[0, 0] = "new", 5
    all_items = sids[:, 0] >= 0
    items = ItemArrays(pa.array(ids), sids, has_sid=all_items, available=all_items)
    with pytest.raises(RefusedError, match=r"'new'.*beyond the model's"):
        model.build_item_features(items)


def test_model_with_random_weights_is_not_registered_without_override(
    spark, registration, tmp_path
):
    config = registration.shop.copy(tmp_path).write_config(
        model=QWEN_SETTINGS | {"source": str(registration.shop.directory / "qwen")}
    )
    with pytest.raises(RefusedError, match="model_predicts_sids failed"):
        api.train(spark, config, DATE)
    assert [version.number for version in open_registry(config).list_versions()] == [1]


def test_same_weights_cannot_be_registered_with_other_sids(spark, registration, tmp_path):
    shop = registration.shop.copy(tmp_path)
    shop.items["sid"] = [*shop.items.sid[1:], shop.items.sid[0]]
    config = shop.write_config(
        model=QWEN_SETTINGS | {"source": str(registration.shop.directory / "qwen")}
    )
    with pytest.raises(RefusedError, match=r"reassigned.*same weights"):
        api.train(spark, config, DATE)


def test_custom_module_is_served_until_its_code_changes(spark, tmp_path, monkeypatch):
    shop = Shop.create_with_edge_cases(spark, tmp_path)
    model = {"source": "custom", **save_custom_module(tmp_path / "custom", depth=3)[1]}
    first_result = api.train(spark, shop.write_config(model=model), DATE)["autoregressive"]
    assert first_result.cutoff == str(DATE)
    # A later registration becomes the champion, even with an earlier cutoff.
    model |= {"cutoff": DATE - dt.timedelta(days=1), "holds_out_last_click": True}
    config = shop.write_config(model=model, **SMALL_SETTINGS)
    assert api.train(spark, config, DATE)["autoregressive"].is_champion
    assert api.run(spark, config, DATE).model_versions == {"semgen-given": 2}
    assert set(shop.read_lists().item_ids.map(len)) == {10}
    result = api.evaluate(spark, config, DATE, split="leave-one-out", out=tmp_path / "out")
    assert "full_softmax" in result.metrics["main"]["baselines"]

    encode = MeanOfCodes.encode
    monkeypatch.setattr(MeanOfCodes, "encode", lambda *args: 2 * encode(*args))
    with pytest.raises(RefusedError, match="no longer computes"):
        api.recall(spark, config, DATE)


def test_mlflow_sources_are_fetched(registration, tmp_path):
    shop = registration.shop.copy(tmp_path)
    tracker, sids = Tracker(shop.write_config()), torch.tensor(list(shop.items.sid))
    with tracker.track_run("train", "external") as run:
        artifact_uri = run.log_directory(registration.shop.directory / "qwen", "qwen")
    tracker.client.create_registered_model("qwen")
    tracker.client.create_model_version("qwen", artifact_uri, run.id)
    expected = (
        open_registry(shop.write_config(model=QWEN_SETTINGS)).list_versions()[0].weights_digest
    )
    tracker.client.set_registered_model_alias("qwen", "best", "1")
    logged = tracker.client.create_logged_model(tracker.client.get_run(run.id).info.experiment_id)
    tracker.client.log_model_artifacts(logged.model_id, str(registration.shop.directory / "qwen"))
    uris = [f"runs:/{run.id}/qwen", "models:/qwen@best", "models:/qwen/1", logged.model_uri]
    for index, uri in enumerate(uris):
        settings = ExternalModelConfig(source=uri)
        directories = fetch_model(settings, tracker, tmp_path / str(index))
        model = ExternalModel.read(directories.model, settings, sids, directories.tokenizer)
        assert model.compute_digest() == expected
    for source, message in (
        ("models:/qwen/3", "MLflow can't fetch"),
        ("./missing", "not a directory"),
    ):
        with pytest.raises(InputError, match=message):
            fetch_model(ExternalModelConfig(source=source), tracker, tmp_path)
