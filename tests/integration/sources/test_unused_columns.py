"""A column that semgen doesn't use never blocks a table, and a used one is named."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from semgen.config.loading import validate_config
from semgen.errors import InputError
from semgen.sources.item_profile import measure_items
from semgen.sources.tables import SourceTable, open_source, translate_read_errors
from semgen.sources.timestamps import parse_click_time
from semgen.spark.scope import SparkScope
from tests.support.sources import EXPECTED_CLICKS, INSTANT, SECONDS, WALL_CLOCK

UUID = uuid.UUID("0a1b2c3d-0000-4e5f-8a9b-c0d1e2f3a4b5")
UUIDS = pa.array([UUID.bytes], pa.uuid())
TIMES = pa.array([1], pa.time32("ms"))
CLICK = {"user_id": ["ann"], "item_id": ["007"], "ts": [INSTANT]}


def test_a_uuid_column_in_the_clicks_and_files_of_items_that_disagree(read, tmp_path):
    (tmp_path / "items").mkdir()
    files = {
        "a": {"item_id": ["007"], "sid": [[0, 1]], "note": ["text"], "key": UUIDS},
        "b": {"item_id": ["7"], "sid": [[1, 0]], "note": [1.5], "available": [True]},
    }
    for name, columns in files.items():
        pq.write_table(pa.table(columns), tmp_path / f"items/{name}.parquet")
    assert read(pa.table({"event_id": UUIDS} | CLICK), {"source": "items"}) == EXPECTED_CLICKS
    assert [row.available for row in read.items] == [False, True]


def test_supported_columns_keep_their_values_beside_unsupported_ones(open_clicks, tmp_path):
    supported = {
        "uint8": pa.array([255], pa.uint8()),
        "uint32": pa.array([2**32 - 1], pa.uint32()),
        "uint64": pa.array([2**64 - 1], pa.uint64()),
        "decimal": [Decimal("1.50")],
        "date": [dt.date(2026, 3, 30)],
        "local": [WALL_CLOCK],
        "dictionary": pa.array(["a"]).dictionary_encode(),
        "large": pa.array([["a"]], pa.large_list(pa.large_string())),
        "fixed": pa.array([[1.5, 2.5]], pa.list_(pa.float32(), 2)),
        "half": pa.array([np.float16([1.5, -2])]),
        "null": pa.nulls(1),
        "odd (name), `a`=b": [True],
    }
    unsupported = [
        ("time", TIMES),
        ("wide", pa.array([Decimal(1)], pa.decimal256(76, 38))),
        ("price", [1]),
        ("Price", [2]),
        ("twice", [1]),
        ("twice", [2]),
    ]
    converted = [
        ("meta", pa.StructArray.from_arrays([TIMES, UUIDS], ["at", "id"])),
        ("uuid", UUIDS),
        ("tags", pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))),
    ]
    names, arrays = zip(*unsupported, *converted, *supported.items(), strict=True)
    (tmp_path / "log/day=1").mkdir(parents=True)
    pq.write_table(pa.table(list(arrays), list(names)), tmp_path / "log/day=1/a.parquet")
    table, _ = open_clicks("log")

    used_names = [*supported, "uuid", "meta.id", "tags.a", "day"]
    [actual] = table.rows.select([table.require_column(n, "key")[0] for n in used_names]).collect()
    [expected] = pa.table(supported).to_pylist()
    assert list(actual) == [*expected.values(), str(UUID), str(UUID), 1, 1]
    for name, cause in [("time", "Time"), ("meta.at", "Time"), ("twice", "repeated")]:
        with pytest.raises(InputError, match=rf"'{name}' can't be read.*{cause}.*\nOr set key"):
            table.require_column(name, "key")
    message = "'wide' can't be read.*Write it as text"
    with pytest.raises(InputError, match=message), translate_read_errors("clicks"):
        table.rows.where("wide = '1'").count()


def test_odd_and_repeated_csv_header_names(read, read_item_file):
    clicks = 'note,user_id,Note,item_id,"a,`b`\n(c)",ts,,note\n1,ann,2,007,3,2026-03-30 10:00,4,5\n'
    items = "item_id,cat1,cat2,sid,x,x\n007,a,b,0-1,,\n"
    assert read(clicks, items, item_settings={"columns": {"category": "cat2"}}) == EXPECTED_CLICKS
    assert read.items[0].category == "b"
    with pytest.raises(InputError, match="'available' can't be read: its name is repeated"):
        read_item_file("item_id,sid,available,available\n7,0-1,true,false\n")


def test_only_the_vector_source_is_measured(spark, tmp_path):
    (tmp_path / "items.csv").write_text("item_id,embedding,text,text\n7,[0.5],a,b\n")

    def list_measured_roles(vectors):
        sources = {"clicks": {"source": "unused"}, "items": {"source": "items.csv"}}
        settings = sources | {"output": "out", "tokenize": {"vectors": vectors}}
        config = validate_config(settings, tmp_path)
        with SparkScope(spark, config):
            shares = measure_items(open_source(spark, config.items, "items"), config).filled_shares
        return [key.removeprefix("items.columns.") for key, share in shares.items() if share]

    assert list_measured_roles("clicks") == []
    assert list_measured_roles("embedding") == ["embedding"]
    with pytest.raises(InputError, match="'text' can't be read: its name is repeated"):
        list_measured_roles("text")


def test_a_qualified_header_name_is_not_a_separator(spark):
    expected_separators = {
        "meta::id,user_id,item_id,ts": None,
        "log::user_id,log::item_id,log::ts": None,
        "meta::id;user_id;item_id;ts": ";",
        "UserID::MovieID::Timestamp": "::",
        "7::Heat, The (1995)::Action|Crime": "::",
        "B0012::Lamp::Home|Light": "::",
    }
    for header, expected in expected_separators.items():
        rows = spark.range(0).select([F.lit("").alias(name) for name in header.split(",")])
        assert SourceTable("clicks", rows, "csv", None).likely_separator == expected, header


def test_a_remote_footer_is_read_without_loading_the_file(open_clicks, spark, tmp_path):
    times = pa.array([WALL_CLOCK], pa.timestamp("ns"))
    pq.write_table(pa.table({"event_id": UUIDS, "ts": times}), tmp_path / "a.parquet")
    mount_table = f"mount{uuid.uuid4().hex}"  # Hadoop caches a file system by its authority.
    settings = {
        f"fs.viewfs.mounttable.{mount_table}.link./data": tmp_path.as_uri(),
        "spark.sql.sources.binaryFile.maxLength": "10",  # Loading a larger file is an error.
    }
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        table, clicks = open_clicks(f"viewfs://{mount_table}/data/a.parquet", format="parquet")
        [(seconds,)] = table.rows.select(F.unix_seconds(parse_click_time(table, clicks))).collect()
    finally:
        for key in settings:
            spark.conf.unset(key)
    assert seconds == SECONDS
