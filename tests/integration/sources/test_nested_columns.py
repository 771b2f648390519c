"""Event exports: dotted column names, arrays of items, and JSON Lines."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from semgen.config.sources import ItemColumns
from semgen.errors import InputError
from semgen.sources.embeddings import parse_embedding
from semgen.sources.labels import parse_label
from semgen.sources.tables import SourceTable, translate_read_errors
from semgen.sources.timestamps import parse_click_time
from tests.support.sources import EXPECTED_CLICKS, INSTANT, SECONDS, WALL_CLOCK


def format_json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_each_element_of_a_ga4_items_array_is_a_click(read):
    baskets = [
        ("view_item", [{"item_id": "007", "price": 5.0}]),
        ("purchase", [{"item_id": "7", "price": 9.0}, {"item_id": "007", "price": 0.0}]),
        ("purchase", [{"item_id": "7", "price": 9.0}, {"item_id": "007", "price": 1.0}]),
        ("view_item", []),
        ("page_view", None),
    ]
    events = [
        {"user": f"u{n}", "ts": SECONDS * 10**6, "event_name": name, "items": items}
        for n, (name, items) in enumerate(baskets)
    ]
    actual = read(
        pa.Table.from_pylist(events),
        columns={"user_id": "user", "item_id": "items.item_id", "sequence": "items.price"},
        where="event_name != 'page_view' and items.price is distinct from 0",
    )
    expected = [("u0", "007"), ("u1", "7"), ("u2", "007"), ("u2", "7")]
    assert ([click[:2] for click in actual], read.dropped) == (expected, {"null_key": 1})


def test_nested_names_in_json_lines_clicks_items_and_users(read, tmp_path):
    track = {"userId": "ann", "context": {"time": "2026-03-30T02:00:00.000Z"}}
    tracks = format_json_lines(
        track | {"event": "Product Viewed", "properties": {"product_id": "007", "name": "a"}},
        {"event": "Signed Up", "userid": 1, "properties": {"Name": "b", "Product_ID": "7"}},
    )
    (tmp_path / "tracks.jsonl.gz").write_bytes(gzip.compress(tracks.encode()))
    product = {
        "categories": [{"name": "Home"}, {"name": "Lamps"}],
        "variants": [
            {"sku": "007", "codes": {"a": 1, "b": 2}, "stock": {"count": 3}},
            {"sku": "7", "codes": {"a": 1, "b": 3}, "stock": {"count": 0}},
        ],
    }
    (tmp_path / "items.ndjson").write_text(format_json_lines(product, {"variants": []}))
    (tmp_path / "users.json").write_text(format_json_lines({"team": {"ids": ["bo", "cy"]}}))
    item_columns = {
        "item_id": "variants.sku",
        "sid": ["variants.codes.a", "variants.codes.b"],
        "category": "categories.name",
        "available": "variants.stock.count",
    }
    actual = read(
        {"source": "tracks.jsonl.gz"},
        {"source": "items.ndjson", "columns": item_columns},
        {"users": {"source": "users.json", "columns": {"user_id": "team.ids"}}},
        columns={"user_id": "userId", "item_id": "properties.product_id", "ts": "context.time"},
        where="event = 'Product Viewed'",
    )
    assert (actual, read.dropped, read.users) == (EXPECTED_CLICKS, {}, ["bo", "cy"])
    assert [(row.sid, row.category, row.available) for row in read.items] == [
        ([1, 2], "Lamps", True),
        ([1, 3], "Lamps", False),
    ]


@pytest.fixture
def nested_table(spark):
    rows = spark.sql("""select
        named_struct('Shop Name', 'struct', 'a.b', 'dotted field') as context,
        'flat' as `page.url`, named_struct('url', 'shadowed') as page,
        'other spelling' as user_id, named_struct('id', 'nested') as user,
        map('sku', 'map') as properties,
        array(named_struct('key', 'x', 'value', named_struct('string_value', 'other')),
              named_struct('key', 'sku', 'value', named_struct('string_value', 'entry'))) as params,
        '{"data": {"sku": "text"}}' as payload, parse_json('{"sku": "variant"}') as document,
        array(named_struct('id', 'one', 'n', 1, 'vector', array(1.5, 2.0)),
              named_struct('id', 'one', 'n', 2, 'vector', null)) as contexts""")
    return SourceTable("clicks", rows, "view", None)


def test_every_kind_of_nesting(nested_table):
    expected = {
        "Context.shop_name": "struct",
        "context.a.b": "dotted field",
        "page.url": "flat",
        "user.id": "nested",
        "properties.sku": "map",
        "params.sku.string_value": "entry",
        "payload.data.sku": "text",
        "document.sku": "variant",
        "contexts.id": "one",
    }
    columns = [nested_table.require_column(name, "key")[0] for name in expected]
    vector = parse_embedding(nested_table, "contexts.vector")
    title = parse_label(
        SourceTable("items", nested_table.rows, "view", None), ItemColumns(text="user.id"), "text"
    )
    [actual] = nested_table.rows.select(*columns, vector, title).collect()
    assert list(actual) == [*expected.values(), [1.5, 2.0], "nested"]


def test_a_missing_or_multivalued_nested_column_is_named(nested_table):
    for name in ("properties.skew", "payload.sku", "user.name"):
        with pytest.raises(InputError, match=rf"no column '{name}'.*\nSet key"):
            nested_table.require_column(name, "key")
    with pytest.raises(InputError, match=r"columns are: 'user\.id'"):
        nested_table.require_column("user.name", "key")
    column, _ = nested_table.require_column("contexts.n", "key")
    message = r"'contexts.n' has several values in one row: \[1, 2\]. Set key"
    with pytest.raises(InputError, match=message), translate_read_errors("clicks"):
        nested_table.rows.select(column).collect()


def test_nested_nanosecond_times_keep_their_zone_in_a_nested_array(open_clicks, tmp_path):
    fields = {"id": pa.string(), "local": pa.timestamp("ns"), "utc": pa.timestamp("ns", "UTC")}
    order_type = pa.struct({"lines": pa.list_(pa.struct(fields))})
    lines = [{"id": item_id, "local": WALL_CLOCK, "utc": INSTANT} for item_id in "ab"]
    orders = pa.table({"order": pa.array([{"lines": lines}], order_type)})
    pq.write_table(orders, tmp_path / "a.parquet")
    for name in ("local", "utc"):
        columns = {"item_id": "order.lines.id", "ts": f"order.lines.{name}"}
        table, clicks = open_clicks("a.parquet", columns=columns)
        rows = table.rows.select("order.lines.id", F.unix_seconds(parse_click_time(table, clicks)))
        assert list(map(tuple, rows.collect())) == [("a", SECONDS), ("b", SECONDS)]


def test_a_truncated_json_line_and_an_unknown_format_are_errors(open_clicks, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"item_id": "7"}\n{"item_id": "7", "avail')
    with pytest.raises(InputError, match=r"""not a JSON object.*"7", "avail'"""):
        open_clicks("a.jsonl")
    (tmp_path / "a.log").write_text('{"item_id": "7"}\n')
    with pytest.raises(InputError, match=r"Set clicks\.format to csv .* or to json"):
        open_clicks("a.log")
