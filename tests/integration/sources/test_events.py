"""Event types, and the order of clicks that have equal times."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from semgen.config.loading import validate_config
from semgen.core.history_schema import encode_event
from semgen.core.tie_order import build_sequence_key, compute_tie_hash
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.inputs import read_clicks_before, read_user_clicks
from semgen.sources.tables import open_source
from semgen.spark.scope import SparkScope
from semgen.stats.histories import list_order_columns
from tests.support.frames import create_frame

RUN_DATE = RunDate(dt.date(2026, 3, 31), "UTC")
TIME = pd.Timestamp("2026-03-30 10:00:00.000123", tz="UTC")
MICROS = TIME.value // 1000
ITEM_IDS = [-5, 2, 10, 2**53 + 1]


@pytest.fixture
def read_basket(spark, tmp_path):
    """Return a function that reads one user's clicks at one time, one on each of `ITEM_IDS`."""
    items = create_frame(spark, list(enumerate(ITEM_IDS)), "item int, item_id long")

    def read(values, pool=None, **click_settings):
        table = {"user_id": ["ann"] * 4, "item_id": ITEM_IDS, "ts": [TIME] * 4} | values
        pq.write_table(pa.table(table), tmp_path / "clicks.parquet")
        settings = {
            "clicks": {"source": "clicks.parquet", **click_settings},
            "items": {"source": "unused"},
            "output": "out",
            "pools": {"main": pool or {}},
        }
        config = validate_config(settings, tmp_path)
        with SparkScope(spark, config) as scope:
            if config.named_event_types:
                source = open_source(spark, config.clicks, "clicks")
                return read_clicks_before(scope, config, source, items, RUN_DATE).event_warnings
            clicks = read_user_clicks(scope, config, RUN_DATE, items, "ann")
            return clicks.coalesce(1).sortWithinPartitions(list_order_columns()).collect()

    return read


@pytest.mark.parametrize("id_type", [int, str])
def test_ties_follow_the_hash_that_a_bundle_computes(read_basket, id_type):
    rows = read_basket({"item_id": list(map(id_type, ITEM_IDS))})
    expected = sorted((compute_tie_hash(MICROS, ITEM_IDS[item]), item) for item in range(4))
    assert [(row.tie_order, row.item) for row in rows] == expected
    assert {row.event for row in rows} == {0}


@pytest.mark.parametrize(
    ("sequence", "expected_items"),
    [
        (["10", "9.5", None, "x"], [2, 3, 1, 0]),
        ([3.0, float("nan"), -1.0, 2.0], [1, 2, 3, 0]),
        ([1, 1, 1, 0], [3, *sorted(range(3), key=lambda n: compute_tie_hash(MICROS, ITEM_IDS[n]))]),
    ],
    ids=["text", "floats", "equal values"],
)
def test_a_sequence_column_orders_ties_as_in_a_bundle(read_basket, sequence, expected_items):
    rows = read_basket({"line": sequence}, columns={"sequence": "line"})
    assert [row.item for row in rows] == expected_items
    keys = [build_sequence_key(sequence[item]) for item in expected_items]
    assert keys == sorted(keys)


def test_sequence_item_id_follows_the_item_tables_order(read_basket):
    # As text, the clicks' IDs have another order.
    rows = read_basket({"item_id": list(map(str, ITEM_IDS))}, columns={"sequence": "item_id"})
    assert [row.item for row in rows] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("values", "names", "expected_types"),
    [
        (["view", " Käufe ", "", None], {}, ["view", "Käufe", None, None]),
        ([1.0, 2.5, float("nan"), None], {}, ["1", "2.5", None, None]),
        (["view"] * 4, {"event": None}, [None] * 4),
        ([{"name": "view"}] * 4, {}, [None] * 4),
    ],
    ids=["text", "floats", "disabled", "struct"],
)
def test_events_are_encoded_as_text(read_basket, values, names, expected_types):
    events = {row.item: row.event for row in read_basket({"event": values}, columns=names)}
    assert events == dict(enumerate(map(encode_event, expected_types)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"columns": {"event": "event"}}, r"(?s)no column 'event'.*Set clicks.columns.event"),
        ({"columns": {"event": "tags"}}, "'tags' of the clicks table is map"),
        ({"columns": {"sequence": "line"}}, r"(?s)no column 'line'.*Set clicks.columns.sequence"),
        ({"columns": {"sequence": "tags"}}, "which has no order"),
        ({"events": {"cart": 3}}, "clicks.events names the event type 'cart', but .* no event"),
        ({"pool": {"exclude_seen": ["cart"]}}, "pools.main.exclude_seen names .* no event column"),
        (
            {"columns": {"event": "action"}, "pool": {"exclude_seen": ["Purchases"]}},
            r"has: 'view', 'purchase'.\nChange it to 'purchase'",
        ),
    ],
)
def test_errors_name_the_key_and_the_remedy(read_basket, settings, message):
    tags = pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int64()))
    with pytest.raises(InputError, match=message):
        read_basket({"action": ["view"] * 3 + ["purchase"], "tags": tags}, **settings)


def test_a_type_without_clicks_is_a_warning(read_basket):
    [warning] = read_basket({"event": ["like"] * 4}, events={"like": 2, "unlike": 0})
    assert "clicks.events names the event type 'unlike'" in warning
    assert "has: 'like'" in warning
