"""SIDs that semgen builds, through Spark, Delta and MLflow."""

import datetime as dt
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.inputs import read_checked_inputs
from semgen.commands.steps.sids import attach_leakage_free_sids, attach_run_sids, store_run_sids
from semgen.config import Config
from semgen.errors import InputError, RefusedError
from semgen.evaluate.splits import split_leave_one_out
from semgen.registry.resolution import ModelRequest, resolve_model
from semgen.registry.tracking import Tracker
from semgen.run_date import RunDate
from semgen.sources.embeddings import parse_embedding, validate_embeddings
from semgen.sources.inputs import read_sources
from semgen.sources.items import read_items
from semgen.sources.tables import SourceTable
from semgen.spark.scope import SparkScope
from semgen.warehouse.item_sids import Codebooks, SidTable, SidUpdate
from semgen.warehouse.store import Store
from tests.support.shops import DATE, subtract_days

RUN_DATE = RunDate(DATE, "UTC")
SMALL_CODEBOOKS = {"levels": 2, "codebook_size": 8}
ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"  # the default of release 0.1.0


def read_sids(shop, version=1):
    rows = shop.read_table("item_sids").query("version == @version")
    sids = dict(zip(rows.item_id, map(tuple, rows.sid), strict=True))
    assert len(set(sids.values())) == len(rows)
    return sids


def use_sids_as_embeddings(shop):
    shop.items = shop.items.rename(columns={"sid": "embedding"})
    return shop


def create_two_user_groups(shop):
    """Make each user click only items a0… or only b0…, and return settings for `tokenize`."""
    rng = np.random.default_rng(0)
    # The items table has only IDs, so the vector source is clicks.
    shop.items = pd.DataFrame({"item_id": [f"{group}{n}" for group in "ab" for n in range(12)]})
    clicks = [
        (user, f"{'ab'[user % 2]}{n}", subtract_days(10 - step))
        for user in range(60)
        for step, n in enumerate(rng.choice(12, 5, replace=False))
    ]
    shop.clicks = pd.DataFrame(clicks, columns=shop.clicks.columns)
    # Leave-one-out holds out every click on `last`.
    shop.add_items(("last",), ("unclicked",))
    shop.add_clicks(*[(user, "last", subtract_days(1)) for user in range(1, 60, 2)])
    return {"levels": 4, "codebook_size": 2}


def build_leakage_free_sids(shop, config):
    with open_context(shop.spark, config, DATE, "evaluate") as context:
        inputs = read_sources(context.scope, config, RUN_DATE)
        known_clicks = split_leave_one_out(inputs.clicks.rows, "UTC").known
        items = attach_leakage_free_sids(
            context, inputs, known_clicks, RUN_DATE, is_time_split=False
        ).items
        return {row.item_id: row.sid for row in items.collect()}


def test_identical_vectors_then_a_model_then_new_items(shop, caplog):
    vectors = [[0.5, 1.0]] * 300 + [None]
    shop.items = shop.items.drop(columns="sid").assign(embedding=vectors)
    with pytest.raises(InputError, match="collapse: 300 of 300 items, such as '007', '7', "):
        api.tokenize(shop.spark, shop.write_config(), DATE)
    config = shop.write_config(train={"max_steps": 1}, tokenize={"max_shared_codes_share": 1})
    [result] = api.train(shop.spark, config, DATE).values()
    assert (result.is_champion, result.contest) == (True, None)
    first = read_sids(shop)
    assert len(first) == 300
    assert max(map(max, first.values())) == 255
    assert "44 items got a neighbouring SID" in caplog.text
    assert "1 items have no SID yet" in caplog.text

    shop.add_items(*[(f"new{n}", "c0", True, [0.5, 1.0 + n]) for n in range(3)])
    config = shop.write_config()
    with open_context(shop.spark, config, DATE, "stats") as context:
        assert context.tracker is None  # as during an MLflow outage
        assert read_checked_inputs(context).count_items_without_sid() == 4
        context.connect_tracker()
        assert read_checked_inputs(context).count_items_without_sid() == 1
        store_run_sids(context)
    assert context.record.row_counts["items_tokenized"] == 3
    second = read_sids(shop)
    assert len(second) == 303
    assert first.items() <= second.items()
    shop.add_items(("broken", "c0", True, [0.5, float("inf")]))
    with open_context(shop.spark, shop.write_config(), DATE, "stats") as context:
        context.connect_tracker()
        assert read_checked_inputs(context).count_items_without_sid() == 2
    assert "'broken'" in context.record.warnings[0]

    model = resolve_model(Tracker(config), ModelRequest("semgen", RUN_DATE)).model
    assert model.backbone.shape.codebook_sizes == (256,) * 4


def test_evaluation_builds_its_sids_without_the_held_out_clicks(shop):
    config = shop.write_config(tokenize=create_two_user_groups(shop))
    sids = build_leakage_free_sids(shop, config)
    assert {item for item, sid in sids.items() if sid is None} == {"last", "unclicked"}
    assert {sids[f"a{n}"][0] for n in range(12)}.isdisjoint(sids[f"b{n}"][0] for n in range(12))
    assert not shop.store.has_table("item_sids")


def test_click_based_codebooks_encode_new_items_from_their_neighbours(shop):
    settings = create_two_user_groups(shop)
    config = shop.write_config(tokenize=settings)
    result = api.tokenize(shop.spark, config, DATE)
    assert (result.made_from, result.items_added, result.items_without_sid) == ("clicks", 25, 1)
    first = read_sids(shop)
    assert build_leakage_free_sids(shop, config)["last"] is None

    shop.add_items(("new_a",), ("new_b",))
    shop.add_clicks((0, "new_a", subtract_days(-0.5)), (1, "new_b", subtract_days(-0.5)))
    # Each user counts once, so three users outweigh a bot with any number of clicks.
    shop.add_clicks((2, "new_a", subtract_days(-0.5)), (4, "new_a", subtract_days(-0.5)))
    shop.add_clicks(*[(99, ("new_a", "b0")[n % 2], subtract_days(-n / 3000)) for n in range(2000)])
    checks = {"max_user_share": None, "override": ["users_plausible"]}
    config = shop.write_config(tokenize=settings, checks=checks)
    assert api.tokenize(shop.spark, config, RUN_DATE.add_days(1).date).items_added == 2
    second = read_sids(shop)
    assert first.items() <= second.items()
    assert [second[f"new_{group}"][0] for group in "ab"] == [first["a0"][0], first["b0"][0]]
    table = SidTable(Store(shop.spark, config.output))
    assert table.require_active_version(RUN_DATE).select_known_on(RUN_DATE).count() == 25
    with pytest.raises(RefusedError, match="clicks before 2026-03-31, so 2026-03-30 has none"):
        table.require_active_version(RUN_DATE.add_days(-1))


def test_only_one_of_two_jobs_that_read_the_same_rows_appends(spark, tmp_path):
    config = Config(clicks={"source": "c"}, items={"source": "i"}, output=tmp_path)
    table, codebooks = SidTable(Store(spark, config.output)), Codebooks(1, "text", 0, [4], "")
    with pytest.raises(InputError, match=r"no column 'sid'.*\nRun `semgen train"):
        table.require_active_version(RUN_DATE)

    def build_rows(item_id):
        return spark.range(1).select(
            F.lit(item_id).alias("item_id"), F.array(F.lit(0)).alias("sid")
        )

    def append_item(item_id, base):
        update = SidUpdate(codebooks, base, RUN_DATE, item_id, build_rows(item_id))
        return table.commit(update) is not None

    assert [append_item("first", None), append_item("late", None)] == [True, False]
    base = table.require_active_version(RUN_DATE)
    with ThreadPoolExecutor(2) as executor:
        assert sorted(executor.map(append_item, "xy", [base, base])) == [False, True]
    assert table.require_active_version(RUN_DATE).revision == 2
    with pytest.raises(InputError, match="stores item_id as string, but it is now int"):
        table.require_same_id_type(build_rows(5))


def test_source_sids_as_one_column_for_each_level(spark, tmp_path):
    columns = {"sid": ["a", "b"]}
    config = Config(clicks={"source": "c"}, items={"source": "i", "columns": columns}, output="o")

    def parse_sids(values):
        rows = spark.sql(f"select * from values {values} as t(item_id, a, b)")
        with SparkScope(spark, config) as scope:
            items = read_items(
                scope, SourceTable("items", rows, "view", None), config.items.columns
            )
            return [row.sid for row in items.orderBy("item").collect()]

    assert parse_sids("(1, 12d, '<b_7>'), (2, 0d, '3'), (3, double('nan'), '')") == [
        [12, 7],
        [0, 3],
        None,
    ]
    with pytest.raises(InputError, match="last level of the SIDs, is empty in all rows"):
        parse_sids("(1, 12, null)")
    for values in ("(1, null, 12)", "(1, 1.5, 2)", "(1, -1, 2)"):
        with pytest.raises(InputError, match="SID that can't be read"):
            parse_sids(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("(1, '[0.5, -1e-3]'), (2, '1 2'), (3, ''), (4, '[]'), (5, '{1,2}')", 2),
        ("(1, array(1, 2, 3)), (2, null)", 3),
        ("(1, array(1d)), (2, array(double('nan')))", "item '2' holds something other than finite"),
        ("(1, '1, x')", "item '1' holds something other"),
        ("(1, array(1)), (2, array(1, 2))", "mixed length: item '1' has 1"),
        ("(1, 5)", "is int. Set items.columns.embedding"),
    ],
)
def test_embeddings_are_checked(spark, values, expected):
    rows = spark.sql(f"select * from values {values} as t(item_id, e)")

    def compute_width():
        vector = parse_embedding(SourceTable("items", rows, "view", None), "e").alias("vector")
        return validate_embeddings(rows.select("item_id", vector).dropna())

    if isinstance(expected, int):
        assert compute_width() == expected
    else:
        with pytest.raises(InputError, match=expected):
            compute_width()


def test_source_sids_are_not_replaced(shop):
    with pytest.raises(InputError, match="has its own SIDs"):
        api.tokenize(shop.spark, shop.write_config(), DATE, refit=True)


def test_daily_runs_with_a_new_item_and_a_refit(shop):
    settings = {
        "tokenize": SMALL_CODEBOOKS | {"quantizer": "rqvae", "rqvae_steps": 20},
        "train": {"max_steps": 2},
    }
    shop, next_date = use_sids_as_embeddings(shop), DATE + dt.timedelta(1)
    shop.add_day(DATE)
    api.train(shop.spark, shop.write_config(**settings), DATE)
    shop.add_items(("new", "c0", [40, -3, 7], True), ("blank", None, None, True))
    all_items_pool = {"pools": {"main": {"k": 400, "exclude_seen": False}}}
    counts = api.run(shop.spark, shop.write_config(**all_items_pool), DATE).row_counts
    assert (counts["items_tokenized"], counts["items_without_sid"]) == (1, 1)
    assert set(shop.read_lists().item_ids[0]) == set(shop.items.item_id) - {"blank", "retired"}

    first = read_sids(shop)
    config = shop.write_config(tokenize=SMALL_CODEBOOKS, train=settings["train"])
    assert api.tokenize(shop.spark, config, next_date, refit=True).version == 2
    assert read_sids(shop) == first != read_sids(shop, 2)
    with pytest.raises(RefusedError, match="reassigned"):
        api.run(shop.spark, config, next_date)
    assert api.train(shop.spark, config, next_date)["autoregressive"].is_champion
    assert [api.run(shop.spark, config, date).model_version for date in (next_date, DATE)] == [3, 2]

    shop.add_items(("short", "c0", [1, 2], True))
    with pytest.raises(InputError, match="embeddings of width 2, but the codebooks expect 3"):
        api.tokenize(shop.spark, shop.write_config(), next_date)


def test_two_dates_tokenize_concurrently_in_a_catalog(shop):
    settings = {"tokenize": SMALL_CODEBOOKS, "output": {"schema": "built_sids"}}
    api.tokenize(shop.spark, use_sids_as_embeddings(shop).write_config(**settings), DATE)
    shop.add_items(("new", "c0", [1, 1, 1], True))
    config, barrier = shop.write_config(**settings), threading.Barrier(2)

    def tokenize_date(days):
        barrier.wait()
        return api.tokenize(
            shop.spark.newSession(), config, RUN_DATE.add_days(days).date
        ).items_added

    with ThreadPoolExecutor(2) as executor:
        assert sorted(executor.map(tokenize_date, (1, 2))) == [0, 1]
    assert len(read_sids(shop)) == 302


def test_sids_from_text_use_the_frozen_model(shop):
    titles = ["red lipstick", "pink lipstick", "lip gloss", "power drill", "cordless drill", " "]
    shop.items = pd.DataFrame({"item_id": list("abcdef"), "text": titles})
    with pytest.raises(InputError, match="Can't load the text model"):
        api.tokenize(
            shop.spark, shop.write_config(tokenize={"text_model": "./no/such/directory"}), DATE
        )
    result = api.tokenize(
        shop.spark,
        shop.write_config(tokenize={"codebook_size": 2, "text_model": ENGLISH_MODEL}),
        DATE,
    )
    assert (result.made_from, result.items_added, result.items_without_sid) == ("text", 5, 1)

    shop.items.loc[5, "text"] = "hammer drill"
    shop.add_items(("g", "洗衣机"))  # Today's default model could read it; the frozen one can't.
    shop.clicks = pd.DataFrame([(1, "a", subtract_days(1))], columns=shop.clicks.columns)
    config = shop.write_config()
    assert api.tokenize(shop.spark, config, DATE).items_added == 1
    with open_context(shop.spark, config, DATE, "stats") as context:
        inputs = attach_run_sids(context, read_sources(context.scope, config, RUN_DATE))
        *items, unreadable = inputs.items.orderBy("item").collect()
    assert unreadable.sid is None
    assert [item.sid[0] == items[0].sid[0] for item in items] == [True] * 3 + [False] * 3
