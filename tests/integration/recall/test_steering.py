"""Filters, boosts and the optional statistics, and `explain` on the result."""

import numpy as np
import pytest

from semgen import api, display
from semgen.errors import InputError
from semgen.registry.tracking import Tracker
from semgen.registry.versions import CHAMPION, ModelRegistry
from tests.support.shops import DATE, HEAVY_USER, RETIRED_FAN, subtract_days

SHORT_POOL = {"k": 10, "beam": 10, "gamma": 3, "exclude_seen": True}
POOLS = {
    "main": SHORT_POOL,
    "two": {"where": "item_id IN ('item000', 'item190')", "exclude_seen": True},
    "blocked": {"where": "sid[0] NOT IN (0, 4)"},
    "zero": SHORT_POOL | {"boosts": {"bid": 0}},
    "bid": SHORT_POOL | {"boosts": {"bid": 5}},
    "newness": SHORT_POOL | {"boosts": {"listed on": 5}},
    "odd": SHORT_POOL | {"users": "user_id % 2 = 1"},
}


@pytest.fixture(scope="module")
def steering_shop(trained, tmp_path_factory):
    shop, rng = trained.copy(tmp_path_factory.mktemp("steering_shop")), np.random.default_rng(0)
    shop.items["bid"] = np.where(rng.random(301) < 0.1, np.nan, rng.lognormal(0, 1, 301))
    shop.items["listed on"] = [
        subtract_days(int(days)).date() for days in rng.integers(900, size=301)
    ]
    shop.config = shop.write_config(
        pools=POOLS, pcp={"prior_mean": "auto", "count": "once_per_day"}
    )
    api.run(shop.spark, shop.config, DATE)
    return shop


def test_a_filter_of_two_items_excludes_the_seen_item(steering_shop):
    assert list(steering_shop.read_lists("two").item_ids[HEAVY_USER]) == ["item190"]


def test_blocking_whole_subtrees_still_fills_the_lists(steering_shop):
    first_code = steering_shop.items.set_index("item_id").sid.str[0]
    for item_ids in steering_shop.read_lists("blocked").item_ids.drop(HEAVY_USER):
        assert len(item_ids) == 100
        assert set(first_code[item_ids]) <= {1, 2, 3}


def test_a_boost_of_weight_zero_changes_nothing(steering_shop):
    for column in ("item_ids", "scores"):
        np.testing.assert_array_equal(
            *(np.stack(steering_shop.read_lists(name)[column]) for name in ("zero", "main"))
        )


@pytest.mark.parametrize(("pool", "column"), [("bid", "bid"), ("newness", "listed on")])
def test_a_positive_boost_raises_its_columns_mean(steering_shop, pool, column):
    values = steering_shop.items.set_index("item_id")[column]
    values = values.map(lambda date: date.toordinal()) if pool == "newness" else values
    boosted, baseline = (
        values[steering_shop.read_lists(name).item_ids.explode()].mean() for name in (pool, "main")
    )
    assert boosted > baseline + 0.1 * values.std()


def test_a_boost_column_must_hold_numbers(steering_shop):
    config = api.load_config(
        steering_shop.directory / "semgen.yaml", ["pools.main.boosts.category=1"]
    )
    with pytest.raises(InputError, match=r"'category'.*not a number"):
        api.recall(steering_shop.spark, config, DATE, ["main"])


def test_once_per_day_and_the_observed_prior(steering_shop):
    users = steering_shop.read_table("user_alpha").set_index("user_id")
    assert users.clicks[RETIRED_FAN] == 1
    [prior] = set(users.prior_mean)
    assert prior != 0.5
    assert steering_shop.read_lists().alpha[users.index[users.clicks == 0][0]] == pytest.approx(
        3 / 2
    )


def explain_list(shop, **options):
    return api.explain(shop.spark, shop.config, DATE, **options)


def test_explain_replays_the_published_list_even_after_a_retrain(steering_shop, capsys):
    config = api.load_config(steering_shop.directory / "semgen.yaml", ["train.max_steps=1"])
    retrained = api.train(steering_shop.spark, config, DATE)["autoregressive"]
    # A model trained for one step loses to the champion, so `train` does not promote it.
    tracker = Tracker(config)
    registry = ModelRegistry(tracker, "semgen")
    registry.promote(registry.list_versions()[0])
    champion = tracker.client.get_model_version_by_alias("semgen", CHAMPION)
    assert int(champion.version) == retrained.model_version > 1
    assert steering_shop.read_table("runs").query("command == 'run'").model_version.tolist() == [1]

    row, explanation = (
        steering_shop.read_lists("bid").loc[3],
        explain_list(steering_shop, user=3, pool="bid"),
    )
    assert explanation.item_ids == list(row.item_ids)
    assert (
        explanation.history
        == steering_shop.clicks.query("user_id == 3").sort_values("ts").item_id.tolist()
    )
    assert (explanation.alpha, explanation.s_niche) == (
        row.alpha,
        steering_shop.read_table("user_alpha").set_index("user_id").s_niche[3],
    )
    assert explanation.levels[-1].score == pytest.approx(row.scores[0], abs=1e-4)
    ratios = steering_shop.read_table("prefix_popularity").set_index("prefix_key").log_ratio
    for level in explanation.levels:
        assert level.log_ratio == pytest.approx(ratios["-".join(map(str, level.prefix))], abs=1e-6)
    display.explanation(explanation)
    assert "number 1 of 10" in capsys.readouterr().out


def test_explain_reports_why_an_item_is_missing(steering_shop):
    assert "unclicked" not in steering_shop.read_lists().item_ids[0]
    pruned = explain_list(steering_shop, user=0, item="unclicked")
    assert f"left the beam at level {len(pruned.levels)}" in pruned.sentence
    assert pruned.levels[-1].margin < 0 < pruned.levels[-1].rank - 10
    assert "already seen" in explain_list(steering_shop, user=HEAVY_USER, item="item000").sentence
    non_member_sentence = explain_list(steering_shop, user=2, item="retired", pool="odd").sentence
    assert "outside pools.odd.users" in non_member_sentence
    assert "unavailable" in non_member_sentence
    assert "default list" in explain_list(steering_shop, user="x' OR 1=1 --").sentence
    with pytest.raises(InputError, match="no item 'nope'"):
        explain_list(steering_shop, user=0, item="nope")
