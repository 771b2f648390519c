"""Each common input format yields the expected rows, or an error that names the cause."""

import datetime as dt
import gzip
import re
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

from semgen.checks.inputs import check_few_rows_dropped
from semgen.config import Config
from semgen.config.sources import ClickColumns, ItemColumns
from semgen.demo.shop import simulate_shop
from semgen.errors import InputError, RefusedError
from semgen.sources.labels import parse_label
from semgen.sources.tables import open_source
from semgen.sources.timestamps import parse_click_time
from tests.support.sources import (
    CLICKS,
    EXPECTED_CLICKS,
    INSTANT,
    ITEMS,
    MIDNIGHT,
    SECONDS,
    WALL_CLOCK,
)


def build_click_table(ts, item="007"):
    return pa.table({"user_id": ["ann"], "item_id": [item], "ts": ts})


def parse_epoch_seconds(table, clicks, *columns):
    """Return the parsed times of `columns`, flattened in row order."""
    times = [
        parse_click_time(table, clicks.model_copy(update={"columns": ClickColumns(ts=name)}))
        for name in columns or ["ts"]
    ]
    return [
        time for row in table.rows.select(*map(F.unix_seconds, times)).collect() for time in row
    ]


def test_typed_times(open_clicks, tmp_path):
    variants = {
        "zoned": pa.array([INSTANT], pa.timestamp("us", "UTC")),
        "zoned nanos": pa.array([INSTANT], pa.timestamp("ns", "America/Lima")),
        "wall.millis": pa.array([WALL_CLOCK], pa.timestamp("ms")),
        "wall.nanos": pa.array([WALL_CLOCK], pa.timestamp("ns")),
        "int32": pa.array([SECONDS], pa.int32()),
        "millis": [SECONDS * 10**3],
        "micros": [SECONDS * 10**6],
        "nanos": [SECONDS * 10**9],
        "float": [SECONDS + 0.25],
    }
    days = {"date": [WALL_CLOCK.date()], "yyyymmdd": [20260330]}
    pq.write_table(pa.table(variants | days | {"zero": [0]}), tmp_path / "a.parquet")
    table, clicks = open_clicks("a.parquet")
    actual = parse_epoch_seconds(table, clicks, *variants, *days, "zero")
    assert actual == [SECONDS] * len(variants) + [MIDNIGHT, MIDNIGHT, None]
    assert table.rows.where("`wall.nanos` = '2026-03-30 10:00'").count() == 1


def test_a_directory_whose_files_differ_in_time_unit(open_clicks, tmp_path):
    (tmp_path / "log").mkdir()
    for name, unit in zip("abc", ("ns", "us", "ms"), strict=True):
        times = pa.array([WALL_CLOCK], pa.timestamp(unit))
        pq.write_table(build_click_table(times), tmp_path / f"log/{name}.parquet")
    assert parse_epoch_seconds(*open_clicks("log")) == [SECONDS] * 3


def test_int96_times(open_clicks, spark, tmp_path):
    both = pa.table({"ts": [WALL_CLOCK], "zoned": [INSTANT]})
    pq.write_table(both, tmp_path / "pandas.parquet", flavor="spark")
    assert parse_epoch_seconds(*open_clicks("pandas.parquet"), "ts", "zoned") == [SECONDS] * 2

    spark.sql(f"select timestamp_seconds({SECONDS}) as ts").write.parquet(str(tmp_path / "spark"))
    assert pq.read_metadata(next(tmp_path.glob("spark/part*"))).schema[0].physical_type == "INT96"
    assert parse_epoch_seconds(*open_clicks("spark", timezone="Asia/Tokyo")) == [SECONDS]

    pq.write_table(both, tmp_path / "impala.parquet", flavor="spark", store_schema=False)
    assert parse_epoch_seconds(*open_clicks("impala.parquet", "UTC", timezone="Asia/Shanghai")) == [
        SECONDS
    ]
    assert parse_epoch_seconds(*open_clicks("impala.parquet", "UTC"), "zoned") == [SECONDS]
    with pytest.raises(InputError, match=r"'ts'.*'2026-03-30 10:00:00'.*\nSet clicks.timezone"):
        parse_epoch_seconds(*open_clicks("impala.parquet"))


def test_times_as_text(open_clicks, tmp_path):
    equivalent = ["2026-03-30 10:00:00", "2026-03-30T02:00:00Z", "2026-03-30T07:30:00.5+05:30"]
    equivalent += ["2026-03-30 02:00:00 UTC", "2026/3/30 10:00", f"{SECONDS}", f"{SECONDS}000"]
    equivalent += ["2026-03-30T02:00Z", "2026-03-30T07:30+05:30"]
    unreadable = ["03/04/2026", "2026", "10:30", "12345", "46111.4", "1.77E+09"]
    unreadable += ["2026-03-30 10:00:00 CST", "2026-03-3", "2026-03-30 1", "2026-02-30"]
    (tmp_path / "a.csv").write_text(
        "\n".join(["ts", *equivalent, "2026-03-30", "20260330", *unreadable])
    )
    expected = [SECONDS] * len(equivalent) + [MIDNIGHT] * 2 + [None] * len(unreadable)
    assert parse_epoch_seconds(*open_clicks("a.csv")) == expected


def test_a_window_over_a_daylight_saving_change(read):
    """Berlin's 29 March has 23 hours, and no 02:30."""
    boundaries = ["28 23:59:59", "29 00:00:00", "29 02:30:00", "30 23:59:59", "31 00:00:00"]
    clicks = "user_id,item_id,ts\n" + "".join(f"ann,7,2026-03-{time}\n" for time in boundaries)
    start = dt.datetime(2026, 3, 28, 23, tzinfo=dt.UTC).timestamp()
    actual = read(clicks, root_settings={"timezone": "Europe/Berlin", "lookback_days": 2})
    assert [ts - start for *_, ts in actual] == [0, 2.5 * 3600, 47 * 3600 - 1]


def test_day_first_text_requires_a_timestamp_format(read):
    clicks = "user_id,item_id,ts\nann,007,30/03/2026 03:00\n"
    with pytest.raises(InputError, match=r"'30/03/2026 03:00'.*timestampFormat"):
        read(clicks)
    assert (
        read(clicks, options={"timestampFormat": "dd/MM/yyyy HH:mm"}, timezone="Etc/GMT-1")
        == EXPECTED_CLICKS
    )


def test_csv_with_bom_and_crlf(read):
    items = "\ufeffItem_ID,title,Category,sid\r\n"
    items += '007,"a ""b"",\r\nc",鞋,"[0, 1]"\r\n\r\n7,x,,<a_1><b_0>\r\n,,,\r\n'
    assert read("\ufeff" + CLICKS.replace("\n", "\r\n"), items) == EXPECTED_CLICKS
    assert [(row.category, row.sid) for row in read.items] == [("鞋", [0, 1]), (None, [1, 0])]


def test_csv_dialects(open_clicks, tmp_path):
    rows = ["user_id,item_id,ts", "zoë,007,1", '"a, ""b""\nc",7,2']
    text = "\n".join(rows) + "\n"
    variants = {
        "crlf.csv": ("\r\n".join(rows).encode("utf-8-sig"), {}),
        "cr.csv": ("\r".join(rows).encode(), {"options": {"lineSep": "\r"}}),
        "mixed.csv": (f"{rows[0]}\r\n{rows[1]}\n{rows[2]}\r\n".encode(), {}),
        "gaps.csv": (f"\n{rows[0]}\n\n  \n{rows[1]}\n,,\n{rows[2]}\n,,\n".encode(), {}),
        "padded.csv": (text.replace(",007,", ", 007 , ").encode(), {}),
        "unnamed.csv": (f",{rows[0]},\n0,{rows[1]},\n1,{rows[2]},\n".encode(), {}),
        "zipped.csv.gz": (gzip.compress(text.encode()), {}),
        "tabs.tsv": (re.sub(",(?! )", "\t", text).encode(), {}),
        "german.csv": (
            re.sub(",(?! )", ";", text).encode("cp1252"),
            {"options": {"sep": ";", "encoding": "cp1252"}},
        ),
        "unicode.txt": (text.encode("utf-16"), {"options": {"encoding": "UTF-16"}}),
        "bare.csv": (
            text.partition("\n")[2].encode("utf-8-sig"),
            {"column_names": ["user_id", "item_id", "ts"]},
        ),
    }
    tables = []
    for name, (content, settings) in variants.items():
        (tmp_path / name).write_bytes(content)
        tables.append(
            open_clicks(name, **settings)[0].rows.select(*rows[0].split(","), F.lit(name))
        )
    actual = reduce(lambda first, second: first.union(second), tables).collect()
    expected = [("zoë", "007", "1"), ('a, "b"\nc', "7", "2")]
    assert sorted(map(tuple, actual)) == sorted(
        (*row, name) for name in variants for row in expected
    )


def test_column_names_are_normalized_and_ids_may_be_unicode(read):
    clicks = "Item ID,event.time,USER ID \n商品①,2026-03-30 10:00,0zoë\n"
    actual = read(clicks, "item-id,SID\n商品①,1-2\n", columns={"ts": "event.time"})
    assert actual == [("0zoë", "商品①", SECONDS)]
    assert read.items[0].category is None


def test_integer_ids_of_any_width_keep_their_value(read):
    users = pa.array([2**64 - 1, None], pa.uint64())
    items = pa.array([42, 42], pa.int8())
    clicks = pa.table({"user_id": users, "item_id": items, "ts": [INSTANT] * 2})
    actual = read(clicks, pa.table({"item_id": [2**53 + 1, 42], "sid": [[0], [1]]}))
    assert (actual, read.dropped) == ([(2**64 - 1, 42, SECONDS)], {"null_key": 1})
    assert read.items[1].item_id == 2**53 + 1


def test_categories(open_clicks, tmp_path):
    paths = [["家", "灯", "台灯"], ["Men", "Shoes"], ["Women", "Shoes", "Flats"], ["Gifts"], []]
    variants = {
        "array": paths,
        "delimited": [" > ".join(path) for path in paths],
        "saved array": [str(path) for path in paths],
        "numpy": [str(np.array(path)) for path in paths],
        "postgres": ["{" + ",".join(path) + "}" for path in paths],
        "piped": ["|" + "|".join(path) for path in paths],
        "integer": [5, 6, 7, 2**53 + 1, None],
        "float": [5.0, 6.0, 7.5, float("nan"), None],
        "text": ["Audio/Video", "[Sale] hats", "Kids >3", "鞋 ", ""],
        "pasted": ["caf\xe9 1", "cafe\u0301 1", "caf\xe9\xa01", "\u2460", None],
    }
    pq.write_table(pa.table(variants), tmp_path / "a.parquet")
    table = open_clicks("a.parquet")[0]
    settings = {name: {"category": name} for name in variants}
    settings["piped"] |= {"category_separator": "|"}
    settings["whole"] = {"category": "piped", "category_separator": None}
    columns = [
        parse_label(table, ItemColumns(**names), "category").alias(alias)
        for alias, names in settings.items()
    ]
    finest = parse_label(table, ItemColumns(diversity_category="array"), "diversity_category")
    second = ["灯", "Men > Shoes", "Women > Shoes", "Gifts", None]
    assert table.rows.select(*columns, finest.alias("finest")).toArrow().to_pydict() == {
        **dict.fromkeys(
            ("array", "delimited", "saved array", "numpy", "postgres", "piped"), second
        ),
        "integer": ["5", "6", "7", str(2**53 + 1), None],
        "float": ["5", "6", "7.5", None, None],
        "text": ["Audio/Video", "[Sale] hats", "Kids >3", "鞋", None],
        "pasted": [*["caf\xe9 1"] * 3, "\u2460", None],
        "whole": variants["piped"],
        "finest": [*variants["delimited"][:-1], None],
    }
    with pytest.raises(
        InputError, match=r"'piped'.*'\|Women\|Shoes\|Flats'.*\n.*category_separator to '\|'"
    ):
        parse_label(table, ItemColumns(category="piped"), "category")


def test_unusable_rows_are_counted_by_reason(read):
    assert read(CLICKS + ",7,2026-03-01\nbo,,2026-03-01\nbo,07,2026-03-01\nbo,7") == EXPECTED_CLICKS
    assert read.dropped == {"null_key": 2, "unknown_item": 1, "unreadable_time": 1}


def test_ids_of_different_types_are_compared_as_text(read):
    assert read(build_click_table([INSTANT], item=7)) == [("ann", "7", SECONDS)]


def test_where_lookback_and_partition_pruning(read, tmp_path):
    times = [INSTANT - dt.timedelta(days=days) for days in (0, 0, 1, 2)]
    clicks = pd.DataFrame({"user_id": "ann", "item_id": "007", "ts": times, "event": list("abaa")})
    clicks.assign(day=clicks.ts.dt.strftime("%Y%m%d")).to_parquet(
        tmp_path / "log", partition_cols=["day"]
    )
    (tmp_path / "log/day=20260401").mkdir()
    (tmp_path / "log/day=20260415").mkdir()
    (tmp_path / "log/day=20260415/part.parquet").write_text("never opened")
    actual = read(
        {"source": "log"},
        root_settings={"lookback_days": 2},
        where="event = 'a'",
        date_column="day",
    )
    assert actual == [("ann", "007", SECONDS - 86_400), *EXPECTED_CLICKS]


def test_a_delta_directory_is_read_at_its_latest_or_a_configured_version(read, spark, tmp_path):
    directory = tmp_path / "a `b` ${env:HOME}"
    for item in ("7", "007"):
        clicks = spark.createDataFrame(build_click_table([INSTANT], item))
        clicks.write.format("delta").mode("overwrite").save(str(directory))
    assert (read({"source": directory.name}), read.versions) == (EXPECTED_CLICKS, {"clicks": 1})
    assert read({"source": directory.name}, options={"versionAsOf": 0}) == [("ann", "7", SECONDS)]


def test_catalog_tables_and_a_delta_source_that_changes_during_the_run(read, spark):
    clicks = spark.createDataFrame(build_click_table([INSTANT]))
    clicks.write.format("delta").saveAsTable("live_clicks")
    spark.sql("select '007' as item_id, array(1, 2) as sid").createTempView("item_view")
    assert read({"source": "default.live_clicks"}, {"source": "item_view"}) == EXPECTED_CLICKS
    assert read.versions == {"clicks": 0}

    settings = {"clicks": {"source": "live_clicks"}, "items": {"source": "x"}, "output": "out"}
    table = open_source(spark, Config.model_validate(settings).clicks, "clicks")
    clicks.write.format("delta").mode("append").saveAsTable("live_clicks")
    assert (table.rows.count(), spark.table("live_clicks").count()) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clicks": {"source": "nowhere.parquet"}}, "Can't read the clicks table.*nowhere"),
        ({"items": {"source": "no.such_table"}}, "Can't read the items table.*such_table"),
        ({"clicks": CLICKS.replace(",", ";")}, 'Set clicks.options.sep to ";"'),
        ({"clicks": CLICKS.partition("\n")[2]}, "(?s)'ann', '007'.*clicks.column_names"),
        ({"column_names": list("abcd")}, "4 names, but the table has 3 columns"),
        ({"clicks": CLICKS.replace("\n", "\r")}, "one line.*lineSep"),
        ({"clicks": CLICKS.replace("\n", "\r") * 9999}, "(?s)too many values.*lineSep"),
        ({"items": ""}, "items table is empty"),
        ({"items": ITEMS.encode("utf-16")}, "not UTF-8.*items.options.encoding"),
        ({"items": "Item ID,itemId,sid\n7,7,1"}, "Both 'Item ID' and 'itemId'"),
        ({"items": "item_id,sid,category\n7,1,Home, Garden"}, "more than 3 values: 7,1,Home, G"),
        ({"clicks": CLICKS.replace("ann", "1.23457E+11")}, r"'1.23457E\+11'.*spreadsheet"),
        ({"clicks": CLICKS.replace("ann", "zoë").encode("cp1252")}, "not UTF-8.*encoding"),
        (
            {"clicks": CLICKS + 'bo,"7,x\n' + "bo,7,2026-03-01\n" * 9},
            "quote is never closed, at: 7,x",
        ),
        ({"items": ITEMS + '8,"5 nails,1-1\r\n9,a,1-2\r\n'}, "quote is never closed"),
        ({"options": {"timestampFormat": "%Y-%m-%d %H"}}, "(?s)timestampFormat.*dd/MM/yyyy"),
        ({"where": "user_id > 1"}, r"(?s)clicks.where.*double\(price\)"),
        ({"where": "evnt = 1"}, "clicks.where.*evnt"),
        ({"clicks": build_click_table([INSTANT], item=7.0)}, "can't hold IDs exactly"),
        ({"items": ITEMS + "8,a,-1-2\n"}, "SID that can't be read: '-1-2'"),
        ({"items": pa.table({"item_id": ["7"], "sid": [[1, None]]})}, "SID that can't be read"),
        ({"items": ITEMS + "8,a,1-65536\n"}, "limit of 65,535"),
        ({"items": ITEMS + "8,a,1-99999999999999999999999\n"}, "SID"),
        ({"items": "item_id,sid\n7," + "-".join("1" * 17)}, "limit of 16"),
        ({"items": "item_id,sid\n007,4711"}, "single numbers, such as 4711"),
        (
            {"items": ITEMS + '8,"24\\"",1-1\n9,a,1-2\n10,"2\\" b",1-3'},
            "backslash, at: .24.*escape",
        ),
        ({"items": ITEMS + ",a,1-1\n"}, "row without an item_id"),
        ({"items": "item_id,sid,available\n7,1,maybe"}, "'maybe'.*true or false"),
    ],
)
def test_invalid_input_errors_name_the_cause(read, arguments, message):
    with pytest.raises(InputError, match=message):
        read(**arguments)


def test_files_that_would_lose_or_swap_rows_are_errors(read, tmp_path):
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress((CLICKS * 999).encode())[:-30])
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.csv").write_text(CLICKS)
    (tmp_path / "parts/b.csv").write_text("item_id,user_id,ts\n7,007,2026-03-01\n")
    for source, cause in [
        ("cut.csv.gz", "end of input"),
        ("parts", "has item_id, user_id, ts; expected"),
    ]:
        with pytest.raises(InputError, match=f"Can't read the clicks table.*{source}.*{cause}"):
            read({"source": source})

    (tmp_path / "parts/a.csv").write_text(",user_id,item_id,ts\n0,7,007,2026-03-01\n")
    (tmp_path / "parts/b.csv").write_text(",item_id,user_id,ts\n0,7,007,2026-03-01\n")
    with pytest.raises(InputError, match=r"b.csv has the columns _c0, item_id.*\n.*same order"):
        read({"source": "parts"})


def test_csv_guards_apply_in_a_partitioned_directory(read, tmp_path):
    (tmp_path / "log/dt=2026-03-30").mkdir(parents=True)
    file = tmp_path / "log/dt=2026-03-30/a.csv"
    file.write_text(CLICKS)
    assert read({"source": "log"}) == EXPECTED_CLICKS
    for rows, cause in [('bo,"7,x\n' + "bo,7,1\n" * 9, "never closed"), ("a,b,7,1", "more than 3")]:
        file.write_text(CLICKS + rows)
        with pytest.raises(InputError, match=cause):
            read({"source": "log"})


def test_parquet_files_with_different_schemas(read, tmp_path):
    (tmp_path / "items").mkdir()
    old = {"item_id": ["007"], "sid": [["<a_1>", "<b_2>"]]}
    new = {"item_id": ["7"], "sid": [["3.0", "4.0"]], "available": [False], "category": ["x"]}
    for name, rows in {"a": old, "b": new}.items():
        pq.write_table(pa.table(rows), tmp_path / f"items/{name}.parquet")
    read(items={"source": "items"})
    assert [row.sid for row in read.items] == [[1, 2], [3, 4]]
    assert (read.items[1].available, read.items[1].category) == (False, "x")

    (tmp_path / "log").mkdir()
    for name, unit in {"a": "us", "b": "ns"}.items():
        times = pa.array([WALL_CLOCK], pa.timestamp(unit))
        pq.write_table(build_click_table(times), tmp_path / f"log/{name}.parquet")
    with pytest.raises(InputError, match="differ in a column's type or time unit"):
        read({"source": "log"})


def test_old_rows_with_no_time_do_not_count_against_a_short_lookback(read):
    read(CLICKS + "bo,7,2020-01-01\n" * 98 + "bo,7,\n", root_settings={"lookback_days": 7})
    clicks = read.clicks
    check_few_rows_dropped(clicks.count, clicks.dropped_counts, clicks.source_rows.count, 0.011)
    with pytest.raises(RefusedError):
        check_few_rows_dropped(clicks.count, clicks.dropped_counts, clicks.source_rows.count, 0.009)


def test_demo_tables_as_csv_with_bom_and_crlf(read):
    shop = simulate_shop(dt.date(2026, 3, 31), items=200, users=50)
    expected = read(*map(pa.Table.from_pandas, (shop.clicks, shop.items))), read.items
    saved = (
        table.to_csv(lineterminator="\r\n").encode("utf-8-sig")
        for table in (shop.clicks, shop.items)
    )
    assert (read(*saved), read.items) == expected


def test_subdirectories_are_not_skipped_silently_and_a_path_is_not_a_glob(read, tmp_path):
    (tmp_path / "shop [eu]/march").mkdir(parents=True)
    for name in ("a.parquet", "march/b.parquet"):
        pq.write_table(
            build_click_table(pa.array([INSTANT], pa.timestamp("ns", "UTC"))),
            tmp_path / "shop [eu]" / name,
        )
    with pytest.raises(InputError, match=r"skip .*march/b.parquet"):
        read({"source": "shop [eu]"})
    assert (
        read({"source": "shop [eu]"}, options={"recursiveFileLookup": True}) == EXPECTED_CLICKS * 2
    )
