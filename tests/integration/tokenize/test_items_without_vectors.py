"""Which items get a vector, what the others get, and when their SIDs are stored."""

import datetime as dt
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.inputs import read_checked_inputs
from semgen.commands.steps.sids import store_run_sids
from semgen.errors import InputError, RefusedError
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.tokenize.neighbours import MAX_OUTLIER_CLICKS, select_neighbour_clicks
from semgen.warehouse.item_sids import SidTable
from tests.integration.tokenize.test_tokenize import ENGLISH_MODEL, SMALL_CODEBOOKS, read_sids
from tests.support.shops import DATE, subtract_days

CHINESE_NAMES = (
    "电风扇 自行车 牛仔裤 巧克力 显微镜 洗发水 羽毛球 微波炉 笔记本 矿泉水 游泳圈 榨汁机"
)


def read_rows(shop):
    rows = shop.read_table("item_sids").set_index("item_id")
    assert rows.index.is_unique
    return rows


def set_items(shop, items):
    """Replace the items, and give each user a click on five of the first twelve."""
    shop.items, rng = pd.DataFrame(items), np.random.default_rng(0)
    clicks = [
        (user, item, subtract_days(4.5 - step))
        for user in range(30)
        for step, item in enumerate(rng.choice(shop.items.item_id[:12], 5, replace=False))
    ]
    shop.clicks = pd.DataFrame(clicks, columns=shop.clicks.columns)


def test_the_default_model_reads_any_language_and_an_english_one_is_refused(shop):
    texts = [*CHINESE_NAMES.split(), "เครื่องซักผ้า", "หม้อหุงข้าว", "ሳሙና", "kettle", "\u3000\t"]
    set_items(shop, {"item_id": [f"i{n:02}" for n in range(len(texts))], "text": texts})
    message = r"of 16 items, such as 'i00'.*\nSet tokenize.text_model to \S+multilingual"
    with pytest.raises(InputError, match=message):
        api.tokenize(shop.spark, shop.write_config(tokenize={"text_model": ENGLISH_MODEL}), DATE)
    assert not shop.store.has_table("item_sids")

    assert api.tokenize(shop.spark, shop.write_config(), DATE).items_without_sid == 1
    assert len({sid[:3] for sid in read_sids(shop).values()}) == 16


def test_old_clicks_of_a_heavy_user_and_provisional_sids_from_clicks(shop, caplog):
    # Only the last 15 of the chain are near an item that other users have clicked.
    common, chain = [f"common{n:02}" for n in range(12)], [f"chain{n:02}" for n in range(17)]
    rows = [(item, "a", True) for item in (*common, *chain, "unclicked", "late")]
    rows += [("alone", "b", True), ("retired", "a", False), ("uncategorized", None, True)]
    set_items(shop, pd.DataFrame(rows, columns=["item_id", "category", "available"]))
    history = [*chain, *common * 50]
    shop.add_clicks(*[(99, item, subtract_days(5 - n / 150)) for n, item in enumerate(history)])
    settings = {"tokenize": SMALL_CODEBOOKS | {"max_sample_items": 12}}

    result = api.tokenize(shop.spark, shop.write_config(**settings), DATE)

    assert (result.items_added, result.items_provisional, result.items_without_sid) == (32, 3, 2)
    assert set(read_rows(shop).query("is_provisional").index) == {"alone", "late", "unclicked"}
    assert "such as 'alone', 'late', 'unclicked', have a provisional SID" in caplog.text
    assert "1 items, such as 'uncategorized', have no SID" in caplog.text
    assert "no user has clicked them near" in caplog.text
    assert "User '99' has 617" in caplog.text  # An outlier's clicks give neighbours too.

    # On the next day, an old click arrives late, and another is beside a provisional item only.
    # The codebooks are from clicks, so a new column `text` is unused, and may be unreadable.
    shop.items["text"] = dt.time(12)
    first, next_date = read_sids(shop), DATE + dt.timedelta(1)
    shop.add_clicks((99, "late", subtract_days(4.8)))
    shop.add_clicks(*[(user, common[0], subtract_days(-0.5)) for user in range(60)])
    shop.add_clicks((98, "alone", subtract_days(-0.4)), (98, "unclicked", subtract_days(-0.5)))
    result = api.tokenize(shop.spark, shop.write_config(**settings), next_date)

    assert (result.items_added, result.items_replaced, result.items_provisional) == (0, 1, 2)
    assert {item for item, sid in read_sids(shop).items() if sid != first[item]} == {"late"}
    run_date = RunDate(DATE, "UTC")
    backfill = SidTable(shop.store).require_active_version(run_date).select_known_on(run_date)
    assert {row.item_id: tuple(row.sid) for row in backfill.collect()} == first


def test_a_bot_gives_neighbours_only_its_first_click_on_each_item(shop):
    bot_items = [shop.items.item_id[n % 3] for n in range(MAX_OUTLIER_CLICKS + 1)]
    shop.add_clicks(*[(999, item, subtract_days(3 - n / 1e4)) for n, item in enumerate(bot_items)])
    with open_context(shop.spark, shop.write_config(), DATE, "tokenize") as context:
        clicks = read_sources(context.scope, context.config, context.run_date).clicks
        actual = select_neighbour_clicks(clicks).toArrow().to_pandas()
        expected = clicks.all_rows.toArrow().to_pandas()
    assert len(actual.query("user_id != 999")) == len(expected.query("user_id != 999"))
    assert (
        sorted(actual.query("user_id == 999").ts) == sorted(expected.query("user_id == 999").ts)[:3]
    )


def test_sids_are_stored_after_the_checks_and_a_provisional_one_may_change(shop):
    shop.items = shop.items.rename(columns={"sid": "embedding"})
    shop.items["embedding"] = [[100 * a, b, c] for a, b, c in shop.items.embedding]
    shop.items.at[0, "embedding"] = None  # item000, of category c0
    shop.add_day(DATE - dt.timedelta(1))
    settings = {
        "tokenize": {"codebook_size": 16},
        "train": {"max_steps": 1},
        "pools": {"main": {"k": 5}},
    }
    too_long = {"train": {"objective": "next_days", "horizon_days": 28}}
    with pytest.raises(InputError, match="next_days can't be used"):
        api.train(shop.spark, shop.write_config(**settings | too_long), DATE)
    assert not shop.store.has_table("item_sids")

    api.train(shop.spark, shop.write_config(**settings), DATE)
    first = read_sids(shop)
    assert list(read_rows(shop).query("is_provisional").index) == ["item000"]
    assert first["item000"][:3] in {first[f"item{n:03}"][:3] for n in range(1, 50)}

    shop.items.at[0, "embedding"] = [300, 0, 0]  # that of item150
    shop.add_items(("blank", "c1", None, True))
    items, shop.items = shop.items, shop.items.assign(available=False)
    with pytest.raises(RefusedError):
        api.stats(shop.spark, shop.write_config(**settings), DATE)
    assert read_sids(shop) == first

    shop.items = items
    record = api.run(shop.spark, shop.write_config(**settings), DATE)
    assert (record.row_counts["items_tokenized"], record.row_counts["items_without_sid"]) == (2, 0)
    rows, second = read_rows(shop), read_sids(shop)
    assert second.pop("item000")[:3] == first["item150"][:3]
    assert (tuple(rows.replaced_sid["item000"]), rows.replaced_on["item000"]) == (
        first.pop("item000"),
        DATE,
    )
    assert list(rows.query("is_provisional").index) == ["blank"]
    assert first.items() <= second.items()

    # A run that another job overtakes leaves that job's SIDs as they are.
    shop.add_items(("new", "c1", None, True))
    with open_context(shop.spark, shop.write_config(**settings), DATE, "stats") as context:
        context.connect_tracker()
        read_checked_inputs(context)
        update = context.sid_update
        other_rows = update.rows.replace("new", "other")
        assert SidTable(context.store).commit(replace(update, rows=other_rows, run_id="other"))
        store_run_sids(context)
    assert "Another job stored other SIDs first" in context.record.warnings[-1]
    assert set(read_sids(shop)) - set(rows.index) == {"other"}
