"""`match`, `max_per` and predicates on the users table, through every command that decodes."""

import datetime as dt
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.match_checks import check_match_values
from semgen.core.bundle import Bundle
from semgen.core.bundle_format import BundleContents
from semgen.core.catalog import PoolPlan
from semgen.core.match_columns import MatchColumn
from semgen.core.pcp.spec import PcpSettings
from semgen.errors import InputError
from semgen.recall import match_masks
from semgen.recall.sharding import split_into_shards
from semgen.sources.inputs import read_item_attributes
from semgen.sources.users import read_user_attributes
from semgen.spark.columns import format_match_column
from tests.support.shops import DATE, HEAVY_USER, subtract_days

NEXT_DATE = DATE + dt.timedelta(days=1)
ITEMS = {"where": "sid[0] <> 3", "exclude_seen": True, "refresh_days": 2}
RULES = ITEMS | {"match": {"store": "stores", "Age Group": "audience"}, "k": 12}
RULES |= {"max_per": {"brand": 2, "category": 4}}
POOLS = {
    "ranking": ITEMS | {"k": 400, "beam": 400},
    "exact": RULES | {"beam": 400},
    "narrow": RULES | {"beam": 12},
    "regen": RULES | {"decoder": "regen"},
    "gold": {"k": 3, "users": "history = 'gold' AND clicks > 0", "optional": True},
}
UNMATCHED_USER, SMALL_STORE, COLD_USER = 5, 9, 5000


def write_config(shop, pools=POOLS, **settings):
    # The CSV file has the stores as text such as 7.0, and a duplicate of each row.
    pd.concat([shop.users] * 2).to_csv(shop.directory / "users.csv")
    return shop.write_config(users="users.csv", pools=pools, **settings)


def list_eligible_items(shop, user):
    seen = shop.clicks.item_id[shop.clicks.user_id == user]
    items = shop.items[shop.items.available & (shop.items.sid.str[0] != 3)]
    items = items[~items.item_id.isin(seen)]
    store, age = shop.users.reindex([user]).iloc[0][["store", "Age Group"]]
    if pd.notna(store):
        items = items[items.stores.map(lambda stores: stores is not None and store in stores)]
    return set(items.item_id if pd.isna(age) else items.item_id[items.audience == age])


def select_greedily(shop, item_ids):
    values = shop.items.set_index("item_id")[list(RULES["max_per"])].to_dict("index")
    selected, counts = [], Counter()
    for item_id in item_ids:
        groups = [entry for entry in values[item_id].items() if pd.notna(entry[1])]
        if all(counts[group] < RULES["max_per"][group[0]] for group in groups):
            selected.append(item_id)
            counts.update(groups)
    return selected[: RULES["k"]]


@pytest.fixture(scope="module")
def rule_shop(trained, tmp_path_factory):
    shop, rng = trained.copy(tmp_path_factory.mktemp("rules")), np.random.default_rng(0)
    count = len(shop.items)
    shop.items["stores"] = [
        np.flatnonzero(rng.random(10) < [*[0.4] * 9, 0.04]).tolist() if index % 29 else None
        for index in range(count)
    ]
    shop.items["audience"] = rng.choice(["adult", "child", None], count, p=[0.6, 0.3, 0.1])
    shop.items["brand"] = rng.choice([*"abcdef", None], count, p=[*[0.16] * 6, 0.04])
    user_ids = pd.Index([*range(100), HEAVY_USER, COLD_USER], name="user_id")
    shop.users = pd.DataFrame(
        {
            "store": np.where(user_ids % 11 == 10, np.nan, user_ids % 10),
            "Age Group": rng.choice(["adult", "child", None], len(user_ids)),
            "history": rng.choice(["gold", "basic"], len(user_ids)),  # also a request column
        },
        user_ids,
    )
    shop.users.loc[UNMATCHED_USER, "store"] = 77
    api.train(shop.spark, shop.write_config(pools={"regen": {"decoder": "regen"}}), DATE)
    shop.config = write_config(shop, recall={"shard_users": 70})
    shop.record = api.run(shop.spark, shop.config, DATE)
    return shop


def test_a_wide_beam_equals_the_filtered_and_capped_ranking(rule_shop):
    lists = rule_shop.read_lists("exact").item_ids
    for user, ranking in rule_shop.read_lists("ranking").item_ids.items():
        eligible = list_eligible_items(rule_shop, user)
        expected = select_greedily(rule_shop, [item for item in ranking if item in eligible])
        assert list(lists[user]) == expected
    assert {0, RULES["k"]} < set(lists.map(len))


@pytest.mark.parametrize("pool", ["narrow", "regen"])
def test_lists_follow_every_rule_and_are_full(rule_shop, pool):
    lists = rule_shop.read_lists(pool).item_ids
    assert COLD_USER in lists
    for user, item_ids in lists.items():
        eligible = list_eligible_items(rule_shop, user)
        assert set(item_ids) <= eligible
        assert select_greedily(rule_shop, [*item_ids, *eligible - {*item_ids}]) == list(item_ids)
    [default] = rule_shop.read_table("default_candidates").query("pool == @pool").item_ids
    assert len(select_greedily(rule_shop, default)) == len(default) == RULES["k"]
    assert any(
        "'77', that no item has" in text and pool in text for text in rule_shop.record.warnings
    )


def test_a_predicate_reads_the_users_table_and_the_statistics(rule_shop):
    active_users = set(rule_shop.read_table("user_alpha").query("clicks > 0").user_id)
    gold_users = set(rule_shop.users.query("history == 'gold'").index)
    assert set(rule_shop.read_lists("gold").index) == gold_users & active_users


def test_explain_names_the_rule_that_removed_an_item(rule_shop):
    user, listed = 1, list(rule_shop.read_lists("exact").item_ids[1])
    ranking = rule_shop.read_lists("ranking").item_ids[user]
    eligible = list_eligible_items(rule_shop, user)
    for is_eligible, phrase in [(False, "pools.exact.match requires"), (True, "is capped")]:
        item = next(i for i in ranking if i not in listed and (i in eligible) == is_eligible)
        explanation = api.explain(
            rule_shop.spark, rule_shop.config, DATE, user=user, item=item, pool="exact"
        )
        assert explanation.item_ids == listed
        assert phrase in explanation.sentence


def test_the_bundle_returns_the_published_lists(rule_shop, tmp_path):
    bundle = Bundle(api.export(rule_shop.spark, rule_shop.config, DATE, out=tmp_path / "bundle"))
    users = rule_shop.users[["store", "Age Group"]].iloc[:12]
    histories = [
        rule_shop.clicks.query("user_id == @user")[["item_id", "ts"]].to_numpy().tolist()
        for user in users.index
    ]
    for pool in ("narrow", "regen"):
        lists = bundle.recommend(histories, pool, bundle.cutoff, match=users.to_dict("records"))
        published = rule_shop.read_lists(pool).item_ids[users.index]
        assert [row.item_ids for row in lists] == published.map(list).tolist()


def test_reused_lists_follow_the_values_of_users_and_items(rule_shop, tmp_path):
    shop = rule_shop.copy_with_warehouse(tmp_path)
    before, shop.users = rule_shop.read_lists("narrow").item_ids, rule_shop.users.copy()
    # With no value, every item of the previous list is still eligible.
    shop.users.loc[1, "store"], shop.users.loc[2, "store"] = np.nan, 3
    item_ids = shop.items.item_id
    shop.items["stores"] = shop.items.stores.where(item_ids != before[3][0], None)
    shop.items.loc[item_ids.isin(before[4][:3]), "brand"] = "merged"
    shop.add_day(DATE, users=range(100, 120))
    api.run(shop.spark, write_config(shop, {"narrow": POOLS["narrow"]}), NEXT_DATE)

    after = shop.read_lists("narrow", NEXT_DATE).loc[:99]  # the users with no new click
    assert after.age_days[[1, 2, 3, 4]].tolist() == [0, 0, 1, 0]
    assert list(after.item_ids[3]) == list(before[3][1:])
    assert after.age_days[[SMALL_STORE, 10]].tolist() == [1, 1]  # a short list, and no value
    for user, listed in after.item_ids.items():
        assert set(listed) <= list_eligible_items(shop, user)
        assert select_greedily(shop, listed) == list(listed)


def test_evaluate_filters_the_pool_and_its_baselines(rule_shop, tmp_path):
    shop = rule_shop.copy(tmp_path)
    shop.users = rule_shop.users.assign(store=SMALL_STORE)
    is_sold = shop.items.stores.map(lambda stores: SMALL_STORE in (stores or []))
    shop.add_clicks(
        *(
            (user, shop.items.item_id[is_sold == (user % 4 == 0)].iloc[user % 3], subtract_days(-1))
            for user in range(40)
        )
    )
    pool = {"match": {"store": "stores"}, "k": 50, "exclude_seen": False}
    pools = {"local": pool, "capped": pool | {"max_per": {"available": 1}}}
    config = write_config(shop, pools, evaluate={"gammas": []})
    metrics = api.evaluate(shop.spark, config, DATE, out=tmp_path / "out").metrics
    local, capped = ([metrics[name], *metrics[name]["baselines"].values()] for name in pools)
    assert len(local) > 4
    # Every list holds the whole store, or one item of it.
    assert [scores["recall_at_50"] for scores in local] == pytest.approx([0.25] * len(local))
    assert all(scores["recall_at_50"] < 0.15 for scores in capped)


def test_a_shard_key_follows_a_match_value(spark, rule_shop):
    def list_keys(first_values):
        requests = spark.range(8).selectExpr(
            "id AS user_id",
            "0L AS last_click",
            *(f"array(1) AS {name}" for name in ("history", "history_ts", "history_event")),
            *(f"array(1) AS {name}" for name in ("seen", "alphas")),
            *(
                f"if(id = 0, string({value}), null) AS {format_match_column(name)}"
                for name, value in zip("ab", first_values, strict=True)
            ),
        )
        settings = rule_shop.config.recall.model_copy(update={"shard_users": 4})
        return {shard.key for shard in split_into_shards(requests, 8, "stage", settings)}

    assert len(list_keys(["7", "null"]) & list_keys(["null", "7"])) == 1


def test_the_sources_of_rules_are_parsed_or_refused(spark, shop, monkeypatch):
    shop.items = pd.DataFrame(
        {
            "item_id": ["a", "b", "c"],
            "text": ["['7', 'x, y']", "{7.0, 007}", None],
            "amount": [Decimal("7.00"), Decimal("7.50"), None],
            "stock": [[{"store": 1}, {"store": 2}], [{"store": 2}], []],
        }
    )
    users = {"user_id": ["1", "1", "2", "2", "02"], "store": [7, None, 8, 8, 9], "tier": [*"ababa"]}
    pd.DataFrame(users).to_parquet(shop.directory / "users.parquet")
    config = shop.write_config(users="users.parquet")
    with open_context(spark, config, DATE, "explain") as context:
        index = context.spark.sql(
            "SELECT * FROM VALUES (0, 'a'), (1, 'b'), (2, 'c') t(item, item_id)"
        )
        inputs = read_item_attributes(context.scope, config, index)

        def list_items_by_value(column):
            values, mask = match_masks.build_match_mask(
                inputs.read_value_lists(column, "key"), 3, "key"
            )
            rows = np.unpackbits(mask, axis=1, bitorder="little")
            return {
                value: np.flatnonzero(row).tolist() for value, row in zip(values, rows, strict=True)
            }

        def read_users(**keys):
            pools = {"p": config.pools["main"].apply_changes(keys)}
            user_rows = context.spark.range(0).toDF("user_id")
            return read_user_attributes(context.scope, inputs, pools, user_rows)

        assert list_items_by_value("text") == {"007": [1], "7": [0, 1], "x, y": [0]}
        assert list_items_by_value("amount") == {"7": [0], "7.50": [1]}
        assert list_items_by_value("stock.store") == {"1": [0], "2": [0, 1]}
        monkeypatch.setattr(match_masks, "MAX_MATCH_CELLS", 8)
        for column, message in [
            ("text", "over 2 distinct"),
            ("stock", "is array<struct"),
            ("x", "no column 'x'"),
        ]:
            with pytest.raises(InputError, match=message):
                list_items_by_value(column)
        with pytest.raises(InputError, match="one value for each item"):
            inputs.read_values("stock", "key")

        stores = read_users(match={"store": "text"})
        assert sorted(map(tuple, stores.collect())) == [(1, "7"), (2, "8")]
        assert read_users(users="user_id > 1") is None
        for keys, message in [
            ({"users": "tier = 'a'"}, "several rows .* column 'tier'"),
            ({"users": "level = 1"}, r"(?s)pools\.p\.users .*`level`.*user_id, store, tier"),
            ({"match": {"shop": "text"}}, r"(?s)no column 'shop'.*pools\.p\.match"),
        ]:
            with pytest.raises(InputError, match=message):
                read_users(**keys)

        pools = {"p": PoolPlan(PcpSettings(), match=("0",))}
        for values, message in [
            (["7|8"], r"Every user .* such as '7'.* such as '7\|8'"),
            (["7", "7|8", "8"], r"several values in one text, such as '7\|8'"),
        ]:
            columns = {"0": MatchColumn("store", "stores", values)}
            with pytest.raises(InputError, match=message):
                check_match_values(
                    context,
                    BundleContents({}, None, pools, match_columns=columns),
                    stores.selectExpr("*", "array(0D) AS alphas"),
                )
