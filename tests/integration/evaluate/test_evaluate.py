"""`evaluate` and `tune` from end to end."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from semgen import api, display
from semgen.errors import InputError
from semgen.registry.tracking import Tracker
from tests.support.shops import DATE, HEAVY_USER, TWINS, subtract_days

MARKUP = "<script>alert(1)</script>"
SHORT_TRAINING = {"max_steps": 2}  # for tests that hold with any weights

BASELINES = {
    "gamma_0",
    "static",
    "static_mean_alpha",
    "wide_rerank",
    "most_popular",
    "item_to_item",
    "recent_popular",
    "repeat",
    "covisitation",
    "blend",
}


@pytest.fixture(scope="module")
def evaluated_shop(trained, tmp_path_factory):
    """A shop evaluated on a time split and also published, to check metrics on stored lists."""
    shop, rng = trained.copy(tmp_path_factory.mktemp("evaluated_shop")), np.random.default_rng(1)
    shop.items.available = True  # The unavailable item has recent clicks, so evaluate lists it.
    shop.items["text"] = MARKUP
    shop.items["title"] = shop.items.item_id.where(shop.items.category != "c0").radd("Title ")
    shop.items["value"] = np.arange(len(shop.items))
    shop.items.category = shop.items.category.replace("c0", "<b>c0</b>")
    known_clicks = shop.clicks.sample(300, random_state=0)
    held_out_clicks = [
        (rng.integers(130), item, subtract_days(-rng.uniform(0, 7)))
        for item in known_clicks.item_id
    ]
    shop.add_clicks(*held_out_clicks, (0, "007", subtract_days(-7)))
    shop.targets = (
        pd.DataFrame(held_out_clicks, columns=shop.clicks.columns)
        .groupby("user_id")
        .item_id.agg(set)
    )
    shop.config = shop.write_config(pools={"main": {"k": 20, "beam": 20, "gamma": 4}})
    shop.result = api.evaluate(shop.spark, shop.config, DATE, out=shop.directory / "out")
    assert not (shop.directory / "warehouse").exists()
    api.run(shop.spark, shop.config, DATE)
    return shop


def test_metrics_match_the_published_lists(evaluated_shop):
    [default], published = (
        evaluated_shop.read_table("default_candidates").item_ids,
        evaluated_shop.read_lists().item_ids,
    )
    catalog = evaluated_shop.items.set_index("item_id")
    metrics = json.loads((evaluated_shop.directory / "out/metrics.json").read_text())["main"]
    for k in (10, 20):
        lists = {
            user: list(published.get(user, default))[:k] for user in evaluated_shop.targets.index
        }
        hits = {user: items & set(lists[user]) for user, items in evaluated_shop.targets.items()}
        impressions = pd.Series(np.concatenate(list(lists.values()))).value_counts()
        impressions = impressions.reindex(catalog.index[catalog.available], fill_value=0).to_numpy()
        target_counts = evaluated_shop.targets.map(len)
        expected = {
            f"recall_at_{k}": np.mean([len(hits[user]) / target_counts[user] for user in lists]),
            f"known_user_recall_at_{k}": np.mean(
                [len(hits[user]) / target_counts[user] for user in lists if user in published]
            ),
            f"captured_value_at_{k}": sum(
                catalog.value[list(items)].sum() for items in hits.values()
            )
            / target_counts.sum(),
            f"diversity_at_{k}": np.mean(
                [catalog.category[items].nunique() / k for items in lists.values()]
            ),
            f"gini_at_{k}": np.abs(impressions[:, None] - impressions).mean()
            / (2 * impressions.mean()),
            f"coverage_at_{k}": np.mean(impressions > 0),
        }
        assert min(expected.values()) > 0
        assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert (metrics["users"], metrics["targets"]["recall_at_10"]) == (
        len(target_counts),
        target_counts.sum(),
    )


def test_every_baseline_has_an_interval_on_every_difference(evaluated_shop):
    metrics = evaluated_shop.result.metrics["main"]
    assert set(metrics["baselines"]) == set(metrics["differences"]) == BASELINES
    for name, differences in metrics["differences"].items():
        assert {"recall_at_10", "gini_at_20", "node_gini_at_20"} <= set(differences)
        for metric, difference in differences.items():
            assert difference["difference"] == pytest.approx(
                metrics[metric] - metrics["baselines"][name][metric]
            )
            assert difference["low"] <= difference["high"]
    assert metrics["differences"]["most_popular"]["gini_at_20"]["high"] < 0
    assert (
        metrics["baselines"]["wide_rerank"]["survival_at_level_3"]
        > metrics["baselines"]["gamma_0"]["survival_at_level_3"]
    )


def test_the_verdict_is_against_the_best_baseline_without_a_model(evaluated_shop):
    metrics = json.loads((evaluated_shop.directory / "out/metrics.json").read_text())["main"]
    verdict, settings = metrics["verdict"], metrics["baseline_settings"]
    recalls = {name: metrics["baselines"][name]["recall_at_20"] for name in settings}
    assert verdict["baseline"] == max(recalls, key=recalls.get)
    difference = metrics["differences"][verdict["baseline"]]["recall_at_20"]
    assert difference.items() <= verdict.items()
    assert verdict["sentence"] == evaluated_shop.result.verdicts["main"].sentence
    tuned = [name for name, entry in settings.items() if entry["tuned"]]
    assert tuned == ["recent_popular", "repeat", "covisitation", "blend"]


def test_the_report_is_self_contained_escapes_text_and_is_logged_to_mlflow(evaluated_shop, capsys):
    page = evaluated_shop.result.report.read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "&lt;b&gt;c0" in page
    assert not any(text in page for text in ("<script", "<b>", "http:", "https:"))
    assert page.count("data:image/svg+xml") == 4
    assert all(finding.sentence.endswith(".") for finding in evaluated_shop.result.diagnosis)
    client = Tracker(evaluated_shop.config).client
    [run] = client.search_runs(["1"], "tags.command = 'evaluate'")
    assert {"report.html", "metrics.json"} <= {
        artifact.path for artifact in client.list_artifacts(run.info.run_id)
    }
    assert (
        run.data.metrics["main.recall_at_10"]
        == evaluated_shop.result.metrics["main"]["recall_at_10"]
    )
    display.evaluation(evaluated_shop.result)
    sentence, output = evaluated_shop.result.verdicts["main"].sentence, capsys.readouterr().out
    assert output.startswith(sentence)
    assert page.index(sentence) < page.index("<table>")
    assert "Unseen recall@20" in output


def test_the_report_shows_published_lists_by_title(evaluated_shop):
    page = html.unescape(evaluated_shop.result.report.read_text())
    samples = re.findall(r"<h4>Pool main</h4>(.*?)</ol>", page, re.S)
    titles = evaluated_shop.items.set_index("item_id").title.fillna(MARKUP)
    published = [list(titles[items[:10]]) for items in evaluated_shop.read_lists().item_ids]
    assert len(samples) == 3
    assert all(re.findall("<span>(.*?)</span>", sample) in published for sample in samples)


def read_last_model_versions(config):
    params = Tracker(config).client.search_runs(["1"], "tags.command != 'train'")[0].data.params
    return [
        (key.partition(".")[2], value) for key, value in params.items() if "model_versions" in key
    ]


def test_a_model_that_has_seen_the_held_out_clicks_is_never_scored(shop):
    config = shop.write_config(
        pools={"main": {"k": 10, "beam": 10}}, evaluate={"gammas": []}, train=SHORT_TRAINING
    )
    api.evaluate(shop.spark, config, out=shop.directory / "out")
    assert read_last_model_versions(config) == [("semgen-evaluation", "1")]
    assert "as of 2026-03-24" in (shop.directory / "out/report.html").read_text()
    assert api.run(shop.spark, config, DATE).model_version == 1
    with pytest.raises(InputError, match="no click to hold out"):
        api.evaluate(shop.spark, config, DATE, out=shop.directory / "out")


def test_an_exhaustive_beam_prunes_no_target_even_with_a_stale_model(shop):
    shop.add_items(("new", "c0", [0, 0, 9], True))
    shop.add_clicks(*[(HEAVY_USER, item, subtract_days(-1)) for item in ("item000", "new")])
    config = shop.write_config(
        pools={"main": {"beam": 300, "exclude_seen": True}},
        evaluate={"gammas": []},
        train=SHORT_TRAINING,
    )
    result = api.evaluate(shop.spark, config, DATE, out=shop.directory / "out")
    metrics = result.metrics["main"]
    assert (metrics["survival_at_level_3"], metrics["targets"]["survival_at_level_3"]) == (1, 1)
    assert result.diagnosis[0].sentence.startswith("The beam loses no target")
    assert read_last_model_versions(config) == [("semgen-evaluation", "1")]


def test_leave_one_out_holds_out_the_last_click_and_a_shared_sid_is_not_a_hit(shop):
    shop.items = shop.items[shop.items.item_id.isin([*TWINS, "retired"])]
    history = [(user, "retired", subtract_days(400)) for user in range(10)]
    # If these clicks counted for popularity, twin099 would be first in every list.
    last_clicks = [(user, TWINS[0 if user < 3 else 99], subtract_days(300)) for user in range(10)]
    shop.clicks = pd.DataFrame(history + last_clicks, columns=shop.clicks.columns)
    config = shop.write_config(evaluate={"ks": [1], "gammas": []}, train=SHORT_TRAINING)
    metrics = api.evaluate(
        shop.spark, config, DATE, split="leave-one-out", out=shop.directory / "out"
    ).metrics["main"]
    assert (
        metrics["recall_at_1"],
        metrics["node_recall_at_1"],
        metrics["recall_at_100"],
    ) == pytest.approx((0.3, 1, 1))

    # No γ can change these lists. The model of the same clicks is reused.
    tuned = api.tune(shop.spark, config, DATE, split="leave-one-out", out=shop.directory / "out")
    assert (tuned.chosen, tuned.verdict, tuned.config_lines) == (None, "none", None)
    assert tuned.sentence.startswith("No setting is recommended. None shows items more evenly")
    assert tuned.details["choosing"]["frontier"][-1]["setting"]["gamma"] > 500
    assert read_last_model_versions(config) == [("semgen-evaluation", "1")]


@pytest.mark.parametrize(
    ("parameter", "values"), [("prior_mean", [0.5, "auto"]), ("delta", [1.1, 0.05])]
)
def test_any_pcp_parameter_can_be_swept(evaluated_shop, tmp_path, parameter, values):
    result = api.tune(
        evaluated_shop.spark,
        evaluated_shop.config,
        DATE,
        parameter=parameter,
        values=values,
        out=tmp_path,
    )
    points = result.details["choosing"]["frontier"]
    assert [point["setting"][parameter] for point in points] == values
    assert points[0]["gini_at_20"] != points[1]["gini_at_20"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameter": "gama"}, "can't be swept"),
        ({"budget": 3}, "For 3%, give 0.03"),
        ({"parameter": "strength"}, "strength needs decoder: regen"),
        ({"diversity": 6}, "give 0.6"),
        ({"k": 21}, "lists 20 items"),
        ({"boost": "value", "share": 0.1, "budget": 0.1}, "Omit --parameter"),
        ({"pool": "x"}, "no pool 'x'"),
        ({"parameter": "rho", "values": [0]}, "rho: Input should be greater than 0"),
    ],
)
def test_invalid_tune_options_are_rejected(evaluated_shop, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        api.tune(evaluated_shop.spark, evaluated_shop.config, DATE, out=tmp_path, **options)
