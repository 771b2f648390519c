"""Pools with `seed: item`, from the run to their retirement, and in the other commands."""

import datetime as dt
from collections import Counter

import pytest
from pyspark.sql import functions as F

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.publishing import publish_tables
from semgen.core.bundle import Bundle
from semgen.errors import InputError
from semgen.evaluate.item_seeds import split_item_seeds
from semgen.evaluate.splits import split_leave_one_out, split_next_days
from semgen.run_date import RunDate
from semgen.warehouse.tables import ITEM_CANDIDATES, Stage
from tests.support.consumers import publish_lists, run_query
from tests.support.problems import assert_same_list
from tests.support.shops import DATE

POOLS = {
    "similar": {"seed": "item", "k": 10},
    "ruled": {
        "seed": "item",
        "k": 10,
        "where": "category != 'twins'",
        "max_per": {"category": 3},
        "boosts": {"margin": 4},
    },
}
ITEM_LISTS_QUERY = """
SELECT pool, item_id, item_ids, scores, run_date
FROM item_candidates
JOIN (SELECT pool, max(run_date) AS run_date FROM item_candidates GROUP BY pool)
USING (pool, run_date)
WHERE item_id IS NOT NULL
"""


@pytest.fixture(scope="module")
def item_shop(trained, tmp_path_factory):
    """A shop after one run with only item pools."""
    shop = trained.copy(tmp_path_factory.mktemp("item_shop"))
    shop.items["margin"] = shop.items.index % 2
    shop.config = shop.write_config(pools=POOLS, recall={"shard_users": 100})
    shop.record = api.run(shop.spark, shop.config, DATE)
    return shop


def read_item_lists(shop, pool):
    return shop.read_table("item_candidates").query("pool == @pool").set_index("item_id")


def test_every_available_item_has_a_full_list_without_itself(item_shop):
    items = item_shop.items.set_index("item_id")
    for pool in POOLS:
        lists = read_item_lists(item_shop, pool).item_ids
        assert sorted(lists.index) == sorted(items.index[items.available])
        assert all(len({*row} - {seed, "retired"}) == 10 for seed, row in lists.items())
        assert item_shop.record.row_counts[f"item_candidates.{pool}"] == 300
    ruled = read_item_lists(item_shop, "ruled").item_ids
    for row in ruled:
        counts = Counter(items.category[row])
        assert (max(counts.values()), counts["twins"]) == (3, 0)
    similar = read_item_lists(item_shop, "similar").item_ids
    assert items.margin[ruled.explode()].mean() > items.margin[similar.explode()].mean() + 0.1
    assert all(item_shop.record.checks[name] for name in ("lists_valid", "lists_full"))
    assert item_shop.store.read("candidates").isEmpty()
    assert item_shop.store.read_column_type("candidates", "user_id") == "bigint"


def test_bundle_and_explain_give_the_published_lists(item_shop, tmp_path):
    spark, config = item_shop.spark, item_shop.config
    bundle = Bundle(api.export(spark, config, DATE, out=tmp_path / "bundle"))
    for pool in POOLS:
        lists = read_item_lists(item_shop, pool)
        results = bundle.recommend_similar(list(lists.index), pool)
        for result, row in zip(results, lists.itertuples(), strict=True):
            pairs = (list(zip(each.item_ids, each.scores, strict=True)) for each in (result, row))
            assert_same_list(*pairs, tolerance=1e-4)

    explanation = api.explain(
        spark, config, DATE, seed="unclicked", item="unclicked", pool="similar"
    )
    assert explanation.item_ids == list(read_item_lists(item_shop, "similar").item_ids["unclicked"])
    assert explanation.history == ["unclicked"]
    assert explanation.sentence == "The item was never searched: it is the seed."
    with pytest.raises(InputError, match=r"Pool similar has seed: item\. Give --seed"):
        api.explain(spark, config, DATE, user=1, pool="similar")


def test_item_pools_are_retired_restored_and_expired_in_their_table(item_shop, tmp_path):
    shop, spark = item_shop.copy_with_warehouse(tmp_path), item_shop.spark
    second, third = (DATE + dt.timedelta(days=days) for days in (1, 2))

    def query_dates():
        return {row["pool"]: row["run_date"] for row in run_query(shop, ITEM_LISTS_QUERY)}

    config = shop.write_config(pools={"similar": POOLS["similar"]}, retention_days=1)
    outputs = {
        name: item_shop.store.read(name)
        .where(F.col("pool") == "similar")
        .drop("run_id", "run_date")
        for name in ("candidates", "default_candidates", "item_candidates")
    }
    with open_context(spark, config, second, "recall") as context:
        publish_tables(context, {Stage.RECALL: outputs})
    assert query_dates() == {"similar": second}

    api.rollback(spark, config, second)
    assert query_dates() == {"similar": DATE, "ruled": DATE}

    publish_lists(shop, third, ["main"])
    assert query_dates() == {}
    assert list(shop.read_table("candidates").pool) == ["main"]
    status = api.status(spark, config)
    assert (status.published, status.retired) == ({"main": third}, dict.fromkeys(POOLS, third))

    for pools in ({"similar": {}}, {"main": {"seed": "item"}}):
        with pytest.raises(InputError, match="Give the pool a new name"):
            api.recall(spark, shop.write_config(pools=pools), third)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("semgen.commands.maintain.TABLES", {"item_candidates": ITEM_CANDIDATES})
        api.maintain(spark, shop.write_config(retention_days=1), third)
    assert set(shop.read_table("item_candidates").run_date) == {third}


def test_evaluate_scores_the_items_clicked_after_a_seed(shop, tmp_path):
    shop.add_day(DATE, range(40))
    shop.add_day(DATE + dt.timedelta(days=1), range(30))
    config = shop.write_config(
        pools={"similar": {"seed": "item", "k": 299}},
        evaluate={"days": 2, "gammas": [], "ks": [10]},
    )
    metrics = api.evaluate(shop.spark, config, DATE, out=tmp_path).metrics["similar"]
    assert (metrics["users"], metrics["recall_at_299"], metrics["known_user_recall_at_299"]) == (
        30,
        1,
        1,
    )
    assert metrics["recall_at_10"] < 1
    assert metrics["baseline_settings"]["covisitation"]["exclude_seen"] is True


def test_a_seed_has_the_other_items_of_the_next_ten_clicks(spark):
    run_date, ignored_event = RunDate(DATE, "UTC"), 9
    # (user, item, time from the cutoff, event).
    rows = [(1, 1, -1, 0), (1, 2, 0, 0), (1, 3, 1, 0), (1, 4, 2, ignored_event), (1, 3, 3, 0)]
    rows += [(2, 5, 0, 0), (2, 5, 1, 0)]
    rows += [(user, item, item, 0) for user in range(3, 40) for item in range(14)]
    values = ", ".join(map(str, rows))
    clicks = spark.sql(
        f"SELECT user_id, item, {run_date.micros}L + time AS ts, 0 AS tie_order, "
        f"bigint(event) AS event FROM VALUES {values} AS t(user_id, item, time, event)"
    )

    def collect_seeds(split):
        split = split_item_seeds(split, {ignored_event: 0})
        joined = split.select_evaluated_clicks().join(split.targets, "user_id").collect()
        return {row.user_id: (row.item, row.targets) for row in joined}

    seeds = collect_seeds(split_next_days(clicks, run_date, 1))
    assert seeds.pop(1) in [(2, [3]), (4, [3])]
    assert seeds.keys() == set(range(3, 40))
    assert all(targets == [*range(14)][seed + 1 : seed + 11] for seed, targets in seeds.values())
    assert min(seeds.values())[0] < 3 < max(seeds.values())[0]
    last_clicks = collect_seeds(split_leave_one_out(clicks, "UTC"))
    assert last_clicks == {1: (4, [3])} | dict.fromkeys(range(3, 40), (12, [13]))
