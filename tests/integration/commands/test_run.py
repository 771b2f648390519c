"""`run` on valid input."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from delta import DeltaTable

from semgen import api
from semgen.core.catalog import Catalog
from semgen.core.ragged import compute_offsets
from semgen.core.tie_order import compute_tie_hash
from semgen.core.trends import ItemTrends
from semgen.core.trie import Trie
from semgen.errors import RefusedError
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry
from semgen.spark.arrow import ItemArrays
from semgen.warehouse.store import RunIdentity
from tests.reference.search import search
from tests.support.decoding import split_decoding
from tests.support.next_days import encode_reference_user
from tests.support.problems import assert_same_list, build_problem
from tests.support.shops import (
    BIG_USER,
    COLUMNS,
    CUTOFF,
    DATE,
    HEAVY_USER,
    RETIRED_FAN,
    TWINS,
    assert_frames_close,
    assert_same_lists,
    subtract_days,
)

POOLS = {
    "main": {},
    "unseen": {"exclude_seen": True},
    "all": {"k": 400, "exclude_seen": False},
    "strong": {"gamma": 6, "k": 10, "beam": 12, "users": "user_id % 2 = 1"},
    "static": {
        "gamma": 3,
        "personalize": False,
        "k": 5,
        "where": "category = 'c1'",
        "exclude_seen": True,
    },
    "cold": {"users": "user_id < 0"},
}


@pytest.fixture(scope="module")
def published(trained, tmp_path_factory):
    shop = trained.copy(tmp_path_factory.mktemp("published"))
    shop.add_items(("new", "c0", [4, 9, 4], True), ("no-sid-yet", "c0", None, True))
    pd.DataFrame({"user_id": [-1, -2, -2, 5]}).to_parquet(shop.directory / "users.parquet")
    shop.settings = shop.write_config(pools=POOLS, users="users.parquet")
    shop.record = api.run(shop.spark, shop.settings, DATE)
    return shop


def test_every_table_is_plain_delta_with_comments(published):
    for name, comments in COLUMNS.items():
        detail = (
            DeltaTable.forPath(published.spark, published.store.get_location(name)).detail().head()
        )
        assert (detail.partitionColumns, detail.minReaderVersion) == (["run_date"], 1)
        rows = published.store.read(name)
        assert {field.name: field.metadata["comment"] for field in rows.schema} == comments
        identities = rows.select("run_id", "run_date").distinct().collect()
        assert identities == [(published.record.run_id, DATE)]


def test_every_user_has_100_distinct_unseen_available_items(published):
    lists, seen = (
        published.read_lists("unseen"),
        published.clicks.groupby("user_id").item_id.agg(set),
    )
    available = set(published.items.query("available").item_id)
    assert set(lists.index) == {*seen.index, -1, -2}
    assert len(seen[HEAVY_USER]) == 150
    for user, row in lists.iterrows():
        assert len(set(row.item_ids)) == len(row.item_ids) == len(row.scores) == 100
        assert set(row.item_ids) <= available - seen.get(user, set())
        assert (np.diff(row.scores) <= 0).all()


def test_lists_equal_the_reference_search_on_the_published_statistics(published):
    items = published.read_table("item_popularity").dropna(subset="sid").sort_values("item_id")
    problem = build_problem([sid.tolist() for sid in items.sid])
    problem.available = items.available.tolist()
    problem.rank = np.argsort(np.argsort(-items.clicks.to_numpy(), kind="stable")).tolist()
    prefixes = published.read_table("prefix_popularity")
    problem.log_ratio = dict(zip(map(tuple, prefixes.prefix), prefixes.log_ratio, strict=True))
    registry = ModelRegistry(Tracker(published.settings), "semgen")
    model, ids = registry.load(registry.list_versions()[0]), items.item_id.tolist()
    all_items = np.ones(len(ids), bool)
    features = model.build_item_features(
        ItemArrays(pa.array(ids), np.array(problem.sids), all_items, all_items)
    )

    rows = published.read_table("item_trends").set_index("item_id").reindex(ids)
    counts = [np.zeros(10) if np.ndim(row) == 0 else row for row in rows.decayed_clicks]
    trends = ItemTrends(
        torch.tensor(CUTOFF.value // 1000),
        torch.tensor(np.array(counts)).float(),
        compute_offsets(torch.tensor([np.size(row) * np.ndim(row) for row in rows.similarities])),
        torch.tensor([ids.index(item) for item in rows.covisited_item_ids.explode().dropna()]),
        torch.tensor(rows.similarities.explode().dropna().tolist()),
    )
    trie = Trie.build(np.array(problem.sids), np.array(problem.available))
    catalog = Catalog(features, trie, torch.tensor(problem.rank), {}, {}, trends=trends)

    lists, s_niche = (
        published.read_lists("strong"),
        published.read_table("user_alpha").set_index("user_id").s_niche,
    )
    for user in (1, 3, 77, RETIRED_FAN, BIG_USER):
        clicked = published.clicks[published.clicks.user_id == user]
        clicks = [(row.ts.value // 1000, row.item_id) for row in clicked.itertuples()]
        clicks.sort(key=lambda click: (click[0], compute_tie_hash(*click)))
        history = [(time, ids.index(item_id)) for time, item_id in clicks]
        alpha = 3 * (1 + np.tanh(4 * (s_niche[user] - 0.5)))
        preferences, mixture, ranked = encode_reference_user(
            model.backbone, catalog, problem, history
        )
        logits = mixture.build_logits_function(ranked, preferences)
        expected, _ = search(ranked, logits, alpha, set(), 10, 12)
        assert lists.alpha[user] == pytest.approx(alpha, abs=1e-12)
        actual = zip(map(ids.index, lists.item_ids[user]), lists.scores[user], strict=True)
        assert_same_list(list(actual), expected, 1e-4)


def test_unclicked_new_and_colliding_items_are_reachable_and_unavailable_ones_are_not(published):
    for listed in published.read_lists("all").item_ids:
        assert {"unclicked", "new", "007", "7", *TWINS} <= set(listed)
        assert len(listed) == 301
        assert not {"retired", "no-sid-yet"} & set(listed)


def test_without_a_history_items_on_one_sid_are_ordered_by_clicks_then_id(published):
    clicks = published.read_table("item_popularity").set_index("item_id").clicks
    listed = [item for item in published.read_lists("all").item_ids[-1] if item in TWINS]
    assert listed == sorted(TWINS, key=lambda item: (-clicks[item], item)) != TWINS


def test_clicks_on_an_unavailable_item_count_for_alpha(published):
    fan = published.read_table("user_alpha").set_index("user_id").loc[RETIRED_FAN]
    assert fan.clicks == 30
    assert fan.s_niche == pytest.approx(2.5 / (5 + 30 * np.exp(-1 / 30)), abs=1e-9)


def test_cold_users_get_half_of_gamma_and_the_default_list(published):
    cold, default = (
        published.read_lists("cold"),
        published.read_table("default_candidates").set_index("pool"),
    )
    assert list(cold.index) == [-2, -1]
    assert cold.is_cold.all()
    assert list(cold.alpha) == [0.25, 0.25]
    assert [len(listed) for listed in cold.item_ids] == [100, 100]
    assert_same_lists(cold.iloc[:1], default.loc[["cold"]].set_axis([-2]))
    assert set(default.index) == set(POOLS)
    assert published.read_lists().is_cold.sum() == 2


def test_ids_keep_their_type_and_value(published):
    for table in ("candidates", "user_alpha"):
        ids = published.read_table(table).user_id
        assert ids.dtype == np.int64
        assert {BIG_USER, BIG_USER - 1} <= set(ids)
    assert {"007", "7"} <= set(published.read_table("item_popularity").item_id)


def test_pools_have_their_own_users_items_and_strength(published):
    assert set(published.read_lists("strong").index) == {
        u for u in published.clicks.user_id if u % 2
    }
    static = published.read_lists("static")
    assert set(static.alpha) == {1.5}
    assert set(static.item_ids.explode().dropna()) <= set(
        published.items.query("category == 'c1'").item_id
    )
    assert len(static.item_ids[HEAVY_USER]) == 0  # who has seen all of c1


def test_the_run_is_recorded_in_the_runs_table_and_in_mlflow(published):
    [row] = published.store.read("runs").collect()
    assert (row.status, row.command, row.model_version) == ("succeeded", "run", 1)
    assert row.row_counts["clicks"] == len(published.clicks)
    assert row.row_counts["candidates"] == len(published.read_table("candidates"))
    assert row.output_versions == {name: 0 for name in COLUMNS if name != "runs"}
    assert json.loads(row.config)["pools"]["strong"]["gamma"] == 6
    assert row.checks["finite_logits"]
    run = Tracker(published.settings).client.get_run(row.mlflow_run_id)
    assert run.info.status == "FINISHED"
    expected = {
        "model_version": "1",
        "output_versions.candidates": "0",
        "pools.strong.gamma": "6.0",
    }
    assert expected.items() <= run.data.params.items()
    assert run.data.metrics["rows.candidates"] == row.row_counts["candidates"]
    assert run.data.metrics["seconds.decode"] == row.timings["decode"]


def test_the_session_is_left_as_it_was(published):
    assert published.spark.conf.get("spark.sql.session.timeZone") == "Pacific/Honolulu"
    assert published.spark._jsparkSession.sharedState().cacheManager().isEmpty()


def test_later_clicks_partitioning_and_separate_stages_change_nothing(
    published, tmp_path, monkeypatch
):
    shop = published.copy(tmp_path)
    shop.add_clicks(
        (1, "item001", CUTOFF), (555, "item002", subtract_days(-2)), (2, "gone", CUTOFF)
    )
    shop.clicks = shop.clicks.sample(frac=1, random_state=0)
    config = shop.write_config(users=str(published.directory / "users.parquet"))
    task_counts = split_decoding(monkeypatch, users_per_task=20)
    assert api.stats(shop.spark, config, DATE).dropped_rows == {}
    assert "candidates" not in shop.list_published_tables()
    api.recall(shop.spark, config, DATE)
    assert task_counts == [6]
    assert_same_lists(shop.read_lists(), published.read_lists())
    for table, key in [("user_alpha", "user_id"), ("prefix_popularity", "prefix_key")]:
        actual, expected = (
            source.read_table(table).drop(columns="run_id").set_index(key)
            for source in (shop, published)
        )
        assert_frames_close(actual.sort_index(), expected.sort_index(), tolerance=1e-12)


def test_a_rerun_replaces_its_own_date_and_pool_only_in_a_catalog(shop):
    settings = {"output": {"schema": "pools_db"}, "pools": {"a": {"k": 3}, "b": {"k": 4}}}
    shop.add_day(DATE)
    config, later = shop.write_config(**settings), DATE + dt.timedelta(days=1)
    first, second = (api.run(shop.spark, config, date).run_id for date in (DATE, later))
    withdrawn = shop.read_lists("b").item_ids.iloc[0][0]
    shop.items.loc[shop.items.item_id == withdrawn, "available"] = False
    third = api.recall(shop.spark, shop.write_config(**settings), DATE, pools=["b"]).run_id

    rows = shop.spark.table("pools_db.candidates").toPandas()
    users = shop.clicks.user_id.nunique()
    assert rows.groupby(["run_date", "pool", "run_id"]).size().to_dict() == {
        (DATE, "a", first): users,
        (DATE, "b", third): users,
        (later, "a", second): users,
        (later, "b", second): users,
    }
    assert withdrawn not in set(rows[rows.run_id == third].item_ids.explode())

    api.rollback(shop.spark, config, later, pools=["a"])
    assert api.status(shop.spark, config).published == {"a": DATE, "b": later}
    late = RunIdentity(later, "late", dt.datetime(2020, 1, 1, tzinfo=dt.UTC))
    with pytest.raises(RefusedError, match="started later"):
        shop.store.replace("candidates", shop.store.read("candidates").limit(1), late)
    assert len(shop.read_table("candidates")) == 3 * users


def test_three_items_with_integer_ids_from_delta_sources(spark, trained, tmp_path):
    shop = trained.copy(tmp_path)
    shop.items = pd.DataFrame(
        {"item_id": [BIG_USER, BIG_USER - 1, 9], "sid": [[0, 1], [0, 2], [3, 0]]}
    )
    shop.clicks = pd.DataFrame({"user_id": ["007", "7"], "item_id": [9, 9], "ts": subtract_days(1)})
    shop.clicks.ts = shop.clicks.ts.dt.as_unit("us")
    shop.write_config()
    for version in range(2):
        clicks = spark.read.parquet(str(tmp_path / "clicks.parquet")).limit(1 + version)
        clicks.write.format("delta").mode("overwrite").save(str(tmp_path / "clicks"))
    config = shop.write_config(
        clicks={"source": "clicks"}, pools={"main": {"exclude_seen": False}}, train={"max_steps": 2}
    )
    api.train(spark, config, DATE)
    assert api.run(spark, config, DATE).input_versions == {"clicks": 1}
    lists = {user: sorted(listed) for user, listed in shop.read_lists().item_ids.items()}
    assert lists == {user: [9, BIG_USER - 1, BIG_USER] for user in ("007", "7")}
