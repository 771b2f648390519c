"""ReGen and MMR pools through `run`, `evaluate`, `tune` and `explain`."""

import numpy as np
import pytest
import yaml

from semgen import api, display
from semgen.errors import InputError
from semgen.evaluate.tuning.sweep import Sweep
from tests.support.decoding import split_decoding
from tests.support.shops import DATE, HEAVY_USER, assert_same_lists, subtract_days

UNCONTROLLED = {"decoder": "regen", "k": 5, "strength": 0, "coverage_weight": 0}
POOLS = {
    "diverse": {"decoder": "regen", "k": 5},
    "full": {"decoder": "regen", "k": 100, "strength": 1000, "exclude_seen": True},
    "uncontrolled": UNCONTROLLED,
    "covering": UNCONTROLLED | {"coverage_weight": 5},
    "steered": UNCONTROLLED | {"strength": 20},
    "calibrated": UNCONTROLLED | {"gamma": 20},
    "boosted": UNCONTROLLED | {"boosts": {"bid": 10}},
    "filtered": UNCONTROLLED | {"where": "item_id IN ('item000', 'item190')", "exclude_seen": True},
    "pcp": {"k": 5},
    "mmr": {"k": 5, "mmr": 5},
}


@pytest.fixture(scope="module")
def regen_shop(trained, tmp_path_factory):
    shop, rng = trained.copy(tmp_path_factory.mktemp("regen")), np.random.default_rng(0)
    shop.items["bid"] = rng.random(len(shop.items))
    held_out_clicks = shop.clicks.sample(300, random_state=0)
    shop.add_clicks(
        *zip(
            held_out_clicks.user_id,
            held_out_clicks.item_id[::-1],
            [subtract_days(-1)] * 300,
            strict=True,
        )
    )
    with pytest.raises(InputError, match="no model named semgen-masked"):
        api.run(shop.spark, shop.write_config(pools=POOLS), DATE)
    assert list(api.train(shop.spark, shop.write_config(pools={"p": UNCONTROLLED}), DATE)) == [
        "masked"
    ]
    shop.config = shop.write_config(pools=POOLS)
    shop.record = api.run(shop.spark, shop.config, DATE)
    return shop


def test_lists_are_full_distinct_unseen_and_available_at_any_strength(regen_shop):
    seen_items = (
        regen_shop.clicks[regen_shop.clicks.ts < subtract_days(0)]
        .groupby("user_id")
        .item_id.agg(set)
    )
    available, lists = (
        set(regen_shop.items.query("available").item_id),
        regen_shop.read_lists("full"),
    )
    assert set(lists.index) == set(seen_items.index)
    for user, item_ids in lists.item_ids.items():
        assert len(set(item_ids)) == len(item_ids) == 100
        assert set(item_ids) <= available - seen_items[user]
    assert set(lists.alpha) == {0}
    assert list(regen_shop.read_lists("filtered").item_ids[HEAVY_USER]) == ["item190"]
    assert regen_shop.record.model_versions == {"semgen": 1, "semgen-masked": 1}


def compute_list_mean(regen_shop, pool, values, aggregation="mean"):
    item_ids = regen_shop.read_lists(pool).item_ids.explode()
    return item_ids.map(values).groupby(level=0).agg(aggregation).mean()


def test_each_control_changes_its_measure(regen_shop):
    items = regen_shop.items.set_index("item_id")
    for controlled, baseline in [("covering", "uncontrolled"), ("mmr", "pcp")]:
        after, before = (
            compute_list_mean(regen_shop, pool, items.category, "nunique")
            for pool in (controlled, baseline)
        )
        assert after > before + 0.5
    popularity = regen_shop.read_table("item_popularity").set_index("item_id").popularity
    assert (
        compute_list_mean(regen_shop, "calibrated", popularity)
        < compute_list_mean(regen_shop, "uncontrolled", popularity) - 0.05
    )
    assert (
        compute_list_mean(regen_shop, "boosted", items.bid)
        > compute_list_mean(regen_shop, "uncontrolled", items.bid) + 0.05
    )

    modal_category = (
        regen_shop.clicks.item_id.map(items.category)
        .groupby(regen_shop.clicks.user_id.to_numpy())
        .agg(lambda categories: categories.mode()[0])
    )
    first_categories = (
        regen_shop.read_lists(pool).item_ids.str[0].map(items.category)
        for pool in ("steered", "uncontrolled")
    )
    steered, baseline = (
        (categories == modal_category[categories.index]).mean() for categories in first_categories
    )
    assert steered < baseline


def test_lists_are_repeatable_across_partitions(regen_shop, monkeypatch):
    before = regen_shop.read_lists("diverse")
    task_counts = split_decoding(monkeypatch, users_per_task=20)
    record = api.recall(regen_shop.spark, regen_shop.config, DATE, ["diverse"])
    assert record.model_versions == {"semgen-masked": 1}
    assert task_counts == [6]
    assert_same_lists(regen_shop.read_lists("diverse"), before)


def test_explain_traces_rounds(regen_shop, capsys):
    explanation = api.explain(
        regen_shop.spark, regen_shop.config, DATE, user=3, pool="uncontrolled"
    )
    assert explanation.item_ids == list(regen_shop.read_lists("uncontrolled").item_ids[3])
    assert (
        explanation.levels[-1].codes
        == regen_shop.items.set_index("item_id").sid[explanation.item_id]
    )
    assert explanation.levels[-1].score == pytest.approx(explanation.scores[0], abs=1e-4)
    display.explanation(explanation)
    assert "round" in capsys.readouterr().out


def test_evaluate_compares_regen_with_mmr(regen_shop, tmp_path):
    config = regen_shop.config.model_copy(
        update={"pools": regen_shop.config.select_pools(["diverse"])}
    )
    metrics = api.evaluate(regen_shop.spark, config, DATE, out=tmp_path).metrics["diverse"]
    assert {"uncontrolled", "mmr", "most_popular"} <= set(metrics["differences"])
    assert "survival_at_level_1" not in metrics
    assert set(metrics["frontiers"]) == {"strength", "coverage_weight", "both", "mmr"}
    assert (
        metrics["frontiers"]["strength"][0]["ndcg_at_5"]
        == metrics["baselines"]["uncontrolled"]["ndcg_at_5"]
    )
    for method in ("coverage_weight", "mmr"):
        assert (
            np.diff([point["diversity_at_5"] for point in metrics["frontiers"][method]]) > 0
        ).all()


def test_tune_reaches_a_diversity_target(regen_shop, tmp_path):
    result = api.tune(
        regen_shop.spark, regen_shop.config, DATE, pool="diverse", diversity=0.6, out=tmp_path
    )
    assert set(result.chosen) == {"strength", "coverage_weight"}
    points = result.details["choosing"]["frontier"]
    [chosen] = (point for point in points if point["setting"] == result.chosen)
    assert (
        chosen["diversity_at_5"] >= 0.6 > result.details["choosing"]["baseline"]["diversity_at_5"]
    )
    assert chosen["recall_at_5"] == max(
        point["recall_at_5"] for point in points if point["diversity_at_5"] >= 0.6
    )
    is_confirmed = result.details["confirming"]["chosen"]["diversity_at_5"] >= 0.6
    expected = {"pools": {"diverse": result.chosen}} if is_confirmed else None
    assert yaml.safe_load(result.config_lines or "") == expected


def test_tune_refuses_a_diversity_target_with_too_few_categories(regen_shop, tmp_path):
    with pytest.raises(InputError, match=r"5 categories, too few.* top 100"):
        api.tune(
            regen_shop.spark, regen_shop.config, DATE, pool="full", diversity=0.6, out=tmp_path
        )


def test_the_default_sweep_tries_each_control_alone(regen_shop):
    settings = Sweep.from_options(regen_shop.config, "diverse", None).initial_settings
    assert {
        (("strength", 0), ("coverage_weight", 1)),
        (("strength", 2), ("coverage_weight", 0)),
    } <= set(settings)
