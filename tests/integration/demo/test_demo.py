"""The demo, and the commands and notebooks that the docs run on its data."""

import json
import re
import tempfile

import pandas as pd
import pytest
import yaml

from semgen import api, display
from tests.support.shops import DATE, subtract_days
from tools.notebooks import DIRECTORY, execute_notebook


def test_demo_runs_and_reports_that_its_data_is_simulated(demo):
    assert demo.text.startswith("A simulated shop: 2,400 items")
    assert demo.text.count("α = ") == 6


def test_demo_ends_with_its_pool_against_the_baselines(demo):
    metrics = json.loads((demo.directory / "evaluation/metrics.json").read_text())["main"]
    *rows, sentence = demo.text.split("\n\n")[-1].splitlines()[1:]
    assert sentence == metrics["verdict"]["sentence"]
    recalls = {name.strip(): float(value) for name, value in (row.rsplit(" ", 1) for row in rows)}
    assert recalls["pool main"] == round(metrics["recall_at_100"], 3)
    assert recalls["blend"] == round(metrics["baselines"]["blend"]["recall_at_100"], 3)


def test_tune_selects_a_setting_and_confirms_it_on_other_users(spark, demo, tmp_path, capsys):
    config = demo.directory / "semgen.yaml"
    result = api.tune(
        spark, config, DATE, k=20, budget=0.1, value_budget=0.15, hottest_budget=0.4, out=tmp_path
    )
    selection, confirmation = result.details["choosing"], result.details["confirming"]
    min_recall = 0.9 * selection["baseline"]["recall_at_20"]
    points = {point["setting"]["gamma"]: point for point in selection["frontier"]}
    assert (
        points[result.chosen["gamma"]]["recall_at_20"]
        >= min_recall
        > points[max(points)]["recall_at_20"]
    )
    assert confirmation["differences"]["gini_at_20"]["high"] < 0
    expected = {"pools": {"main": result.chosen}} if result.verdict == "confirmed" else None
    assert yaml.safe_load(result.config_lines or "") == expected
    clicks = pd.read_parquet(demo.directory / "simulated_clicks.parquet")
    assert (
        selection["users"] + confirmation["users"]
        == clicks[clicks.ts >= subtract_days(0)].user_id.nunique()
    )
    display.tuning(result)
    assert result.sentence in capsys.readouterr().out


@pytest.mark.parametrize("pool", ["main", "diverse"])
def test_a_boost_tuned_to_a_share_holds_on_other_users(spark, demo, tmp_path, pool):
    config = demo.directory / "semgen.yaml"
    options = {"boost": "price", "share": 0.1, "share_of": "price > 60", "k": 10}
    result = api.tune(spark, config, DATE, pool=pool, out=tmp_path, **options)
    confirmation = result.details["confirming"]
    assert confirmation["baseline"]["boost_measure_at_10"] < 0.08
    assert 0.08 <= confirmation["chosen"]["boost_measure_at_10"] <= 0.12
    assert yaml.safe_load(result.config_lines) == {"pools": {pool: result.chosen}}


@pytest.mark.parametrize(
    ("name", "expected_output"),
    [
        ("analyst_tour", "default_list_recall"),
        ("choosing_gamma", "gamma: "),
    ],
)
def test_notebook_runs_on_the_demo(name, expected_output, demo):
    notebook = execute_notebook(DIRECTORY / f"{name}.ipynb", demo.directory / "semgen.yaml")
    assert not re.search(f"{demo.directory}|{tempfile.gettempdir()}/", str(notebook))
    assert expected_output in str([cell.get("outputs") for cell in notebook.cells])
