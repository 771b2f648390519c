"""Which configs may serve a model that they didn't train."""

import shutil

import pytest

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.models import load_serving_model
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.errors import InputError
from semgen.registry.ownership import require_read_access
from semgen.registry.tracking import Tracker
from tests.support.registries import (
    create_sqlite_config,
    register_model,
    register_released_model,
    serve_model,
)
from tests.support.shops import DATE

REFUSAL = r"belongs to the shop '\w+'.*\n.*mlflow\.model_name.*mlflow\.model_owner to '\w+'"


@pytest.fixture
def load(tmp_path):
    create_sqlite_config(tmp_path)
    return lambda *overrides: api.load_config(tmp_path / "semgen.yaml", list(overrides))


@pytest.mark.parametrize(
    "setting",
    ["clicks.source=b.csv", "items.source=b.csv", "clicks.where=shop = 2", "mlflow.shop=b"],
)
def test_another_shop_is_refused_unless_it_names_the_owner(load, setting):
    register_model(load())
    for settings in ([], ["mlflow.model_owner=someone"]):
        with pytest.raises(InputError, match=REFUSAL):
            serve_model(load("output=other", setting, *settings))
    reader = load("output=other", setting, "mlflow.model_owner=tables")
    with pytest.raises(InputError, match="belongs to the shop"):
        register_model(reader)
    assert serve_model(reader).version.number == 1


@pytest.mark.parametrize(
    ("source", "is_unique"),
    [
        ("a.csv", True),
        ("shop.events", True),
        ("view", False),
        ("global_temp.view", False),
        ("/data/a.csv", False),
    ],
)
def test_another_output_is_recognized_by_sources_that_are_unique(load, source, is_unique):
    register_model(load(f"clicks.source={source}"))
    staging = load(f"clicks.source={source}", "output=staging")
    if is_unique:
        assert serve_model(staging).version.number == 1
        with pytest.raises(InputError, match="belongs to the shop"):
            register_model(staging)  # This shows that it needs a model of its own.
    with pytest.raises(InputError, match=REFUSAL):
        serve_model(staging)


def test_a_model_of_the_previous_release_has_no_owner(load):
    register_released_model(load())
    assert serve_model(load("output=other", "clicks.source=b.csv")).version.number == 1


def test_only_a_run_of_this_registry_shows_earlier_use(load, caplog):
    register_model(load())
    tracker = Tracker(load("output=other", "clicks.source=b.csv"))
    with pytest.raises(InputError, match=REFUSAL):
        require_read_access(tracker, "semgen", lambda: ["0" * 32])
    run_id = tracker.start_run("run", "test").id
    require_read_access(tracker, "semgen", lambda: ["0" * 32, run_id])
    assert "has served before" in caplog.text


def test_a_restored_warehouse_keeps_its_model(published_shop):
    directory = published_shop.directory

    def load_model():
        config = published_shop.write_config(output="restored", clicks={"source": "new.parquet"})
        with open_context(published_shop.spark, config, DATE, "run") as context:
            return load_serving_model(context, AUTOREGRESSIVE)

    with pytest.raises(InputError, match=REFUSAL):
        load_model()
    shutil.copytree(directory / "warehouse", directory / "restored")
    assert load_model().version.number == 1
