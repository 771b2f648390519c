"""One run on baskets with event types, by a format-1 model and a newly registered one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from semgen import api
from semgen.adapters.given import load_stored
from semgen.commands.context import open_context
from semgen.commands.steps.statistics import read_stored_statistics
from semgen.core.bundle import Bundle
from semgen.core.history_schema import encode_event
from semgen.core.tie_order import compute_tie_hash
from semgen.errors import InputError
from semgen.recall.reuse import select_reusable_lists
from semgen.recall.trends import collect_item_trends
from semgen.registry.tracking import Tracker
from semgen.stats.compute import Statistics
from tests.support.frames import create_frame
from tests.support.models import save_custom_module
from tests.support.problems import assert_same_list
from tests.support.shops import CUTOFF, DATE, Shop, subtract_days

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
MASKED_NAME, HISTORY_LENGTH, ALL_ITEMS = "semgen-masked", 3, 1000
EVENT_TYPES = ["view", "cart", "purchase", None]
POOLS = {
    "unbought": {"k": ALL_ITEMS, "exclude_seen": ["purchase"]},
    "untouched": {"k": ALL_ITEMS, "exclude_seen": ["cart", "purchase", "refund"]},
    "auto": {"k": ALL_ITEMS},
    "format-1": {"decoder": "regen", "exclude_seen": ["purchase"]},
}


@pytest.fixture(scope="module")
def basket_shop(spark, tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("baskets"), np.random.default_rng(0)
    masked = shutil.copytree(DATA_DIRECTORY / "format-1/models" / MASKED_NAME, directory / "masked")
    items = pd.read_parquet(masked / "items.parquet", columns=["item_id", "sid"])
    # Both models truncate a history inside a basket: they read 3 and 50 of its 60 clicks.
    rows = [
        (user, item_id, subtract_days(days), rng.choice(EVENT_TYPES), line // 2)
        for user in range(6)
        for days in (0.5 + user, 9)
        for line, item_id in enumerate(rng.choice(items.item_id, 30))
    ]
    clicks = pd.DataFrame(rows, columns=["user_id", "item_id", "ts", "event", "line"])
    shop, sids = Shop(spark, directory, items, clicks), np.stack(items.sid)
    _, model = save_custom_module(
        directory / "module", depth=sids.shape[1], size=int(sids.max()) + 1
    )
    model |= {"source": "./module", "history_length": HISTORY_LENGTH}
    api.train(spark, shop.write_config(model=model), DATE)
    source = {"source": "clicks.parquet", "columns": {"sequence": "line"}}
    shop.config = shop.write_config(model=model, pools=POOLS, clicks=source)

    client = Tracker(shop.config).client
    tags = json.loads((DATA_DIRECTORY / "golden/format-1.json").read_text())["model_tags"]
    client.create_registered_model(MASKED_NAME)
    client.create_model_version(MASKED_NAME, str(masked), tags=tags[MASKED_NAME])
    shop.record = api.run(spark, shop.config, DATE)
    return shop


@pytest.mark.parametrize("pool", ["unbought", "untouched", "auto"])
def test_a_pool_excludes_exactly_the_items_with_its_event_types(basket_shop, pool):
    clicks, lists = basket_shop.clicks, basket_shop.read_lists(pool)
    if event_types := POOLS[pool].get("exclude_seen"):
        clicks = clicks[clicks.event.isin(event_types)]
    for user, excluded in clicks.groupby("user_id").item_id:
        assert set(lists.item_ids[user]) == set(basket_shop.items.item_id) - set(excluded)


def test_the_run_records_each_pools_choice_and_a_type_without_clicks(basket_shop):
    [run] = basket_shop.read_table("runs").itertuples()
    recorded = {pool: json.loads(value) for pool, value in dict(run.exclude_seen).items()}
    assert recorded == {pool: keys.get("exclude_seen", True) for pool, keys in POOLS.items()}
    assert any("'refund', which no click" in warning for warning in run.warnings)


def test_the_bundle_reproduces_the_lists_of_both_tie_orders(basket_shop, tmp_path):
    directory = api.export(basket_shop.spark, basket_shop.config, DATE, out=tmp_path / "bundle")
    assert json.loads((directory / "bundle.json").read_text())["format_version"] == 2
    bundle = Bundle(directory, load_model=load_stored)
    users = basket_shop.clicks.sample(frac=1, random_state=0).groupby("user_id")
    histories = [rows[["item_id", "ts", "event", "line"]].to_numpy() for _, rows in users]
    for pool in POOLS:
        published = basket_shop.read_lists(pool).itertuples()
        for lists in zip(bundle.recommend(histories, pool, bundle.cutoff), published, strict=True):
            pairs = (list(zip(row.item_ids, row.scores, strict=True)) for row in lists)
            assert_same_list(*pairs, tolerance=1e-4)
    with pytest.raises(ValueError, match=r"is not \(item, time"):
        bundle.recommend([[("item",)]])


def test_explain_follows_the_sequence_and_the_event_types(basket_shop):
    clicks = basket_shop.clicks.query("user_id == 0")
    purchased = clicks.query("event == 'purchase'").item_id.iloc[0]
    explanation = api.explain(basket_shop.spark, basket_shop.config, DATE, user=0, item=purchased)
    assert "already seen" in explanation.sentence
    ordered = sorted(
        clicks.itertuples(),
        key=lambda row: (row.ts, row.line, compute_tie_hash(row.ts.value // 1000, row.item_id)),
    )
    assert explanation.history == [row.item_id for row in ordered[-HISTORY_LENGTH:]]


def test_the_stored_trends_are_collected_by_item_index(basket_shop):
    item_ids = sorted(basket_shop.items.item_id)
    with open_context(basket_shop.spark, basket_shop.config, DATE, "export") as context:
        trends = collect_item_trends(read_stored_statistics(context), pa.array(item_ids))
    stored = basket_shop.read_table("item_trends").set_index("item_id").decayed_clicks
    assert set(stored.index) == set(basket_shop.clicks.item_id)
    expected = [stored.get(item_id, np.zeros(10, np.float32)) for item_id in item_ids]
    assert torch.equal(trends.counts, torch.from_numpy(np.stack(expected)))
    covisits = basket_shop.read_table("item_trends").set_index("item_id").covisited_item_ids
    for item_id, others in covisits.items():
        indices = trends.list_covisits(torch.tensor([item_ids.index(item_id)]))[1]
        assert [item_ids[index] for index in indices] == list(others)
    assert trends.cutoff == CUTOFF.value // 1000


@pytest.mark.parametrize(("cutoff_micros", "remedy"), [(None, "next-days"), (0, "semgen stats")])
def test_missing_trends_are_an_error_with_a_remedy(cutoff_micros, remedy):
    statistics = Statistics(*[None] * 5, cutoff_micros=cutoff_micros)
    with pytest.raises(InputError, match=remedy):
        collect_item_trends(statistics, pa.array(["a"]))


@pytest.mark.parametrize(
    ("exclude_seen", "expected"),
    [(False, ["a", "b", "c"]), (True, ["c"]), (("purchase",), ["a", "c"])],
)
def test_a_reused_list_loses_only_the_excluded_items(spark, exclude_seen, expected):
    lists = create_frame(
        spark,
        [("ann", ["a", "b", "c"], [3.0, 2.0, 1.0], 1)],
        "user_id string, item_ids array<string>, scores array<float>, age_days int",
    ).selectExpr("*", "timestamp_micros(5) as last_click_at")
    requests = create_frame(
        spark,
        [("ann", [0, 1], [0, 1 << 32, (1 << 32) + encode_event("purchase")], 5)],
        "user_id string, seen array<int>, seen_events array<long>, last_click long",
    )
    items = create_frame(spark, list(enumerate("abc")), "item int, item_id string")
    [row] = select_reusable_lists(lists, requests, items, 1, exclude_seen).collect()
    assert row.item_ids == expected
