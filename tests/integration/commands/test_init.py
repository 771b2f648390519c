import datetime as dt
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from semgen import api
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.scope import SparkScope


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_inferred_config_reads_the_tables_unedited(spark, tmp_path):
    rows = ["Customer ID;SKU;Event Time;action;dt", "ann;007;2026-03-30 10:00;view;2026-03-30"]
    (tmp_path / "log #1.csv").write_text("\n".join(rows))
    items = {"id": ["007"], "Category Path": ["Home|Lamps|Desk"], "semantic_id": [[4, 2]]}
    pq.write_table(pa.table(items | {"in_stock": [False], "price": [9.5]}), tmp_path / "products")

    result = api.init(spark, "log #1.csv", "products", overrides=["timezone=Asia/Shanghai"])
    assert result.to_edit == {}
    assert set(result.to_decide) == {
        "clicks.where",
        "pools.main.exclude_seen",
        "lookback_days",
        "retention_days",
    }
    assert "`semgen train` measures that" in result.to_decide["pools.main.exclude_seen"]
    assert "Column 'action' holds 'view'" in result.config.read_text()
    config = api.load_config(result.config)
    assert (config.items.columns.value, config.clicks.date_column) == ("price", None)
    assert (config.clicks.columns.event, config.clicks.events) == ("action", {})
    with SparkScope(spark, config) as scope:
        inputs = read_sources(scope, config, RunDate.parse("2026-03-31", config.timezone))
        [item], [click] = inputs.items.collect(), inputs.clicks.rows.collect()
    assert (item.item_id, item.category, item.sid, item.available) == (
        "007",
        "Lamps",
        [4, 2],
        False,
    )
    two_utc = dt.datetime(2026, 3, 30, 2, tzinfo=dt.UTC)
    assert (click.user_id, click.ts) == ("ann", two_utc.timestamp() * 1e6)


def test_the_repeat_share_and_the_choice_of_auto_are_reported(spark, tmp_path):
    # In the last 7 days, ann repeats 1 of 2 items and bob 0 of 1. cy is new, and di is inactive.
    clicks = "ann,a,01 ann,a,24 ann,a,30 ann,b,30 bob,a,23 bob,b,24 cy,a,25 cy,a,26 di,a,02"
    rows = [f"{row[:-2]}2026-03-{row[-2:]}" for row in clicks.split()]
    (tmp_path / "clicks.csv").write_text("\n".join(["user_id,item_id,ts", *rows]))
    (tmp_path / "items.csv").write_text("item_id\na\nb\n")
    result = api.init(spark, "clicks.csv", "items.csv")
    assert "Here 25.0% are, so seen items will be listed" in result.config.read_text()
    assert api.load_config(result.config).pools["main"].exclude_seen == "auto"


def test_settings_that_cannot_be_inferred_are_marked_and_no_file_is_replaced(spark, tmp_path):
    (tmp_path / "clicks.csv").write_text("1,7,03/04/2026\n")
    (tmp_path / "items.csv").write_text("item_id,sid_10,sid_2,title\n7,1,2,Lamp\n")
    first = api.init(spark, "clicks.csv", "items.csv", "conf/first.yaml")
    assert "'1', '7', '03/04/2026'" in first.to_edit["clicks.column_names"]
    assert "timezone" in first.to_decide
    assert yaml.safe_load(first.config.read_text())["items"] == {
        "source": str(tmp_path / "items.csv"),
        "columns": {
            "item_id": "item_id",
            "sid": ["sid_2", "sid_10"],
            "text": "title",
            "category": None,
        },
    }

    (tmp_path / "items.csv").write_text("item_id\n7\n")
    overrides = ["clicks.column_names=[user_id, item_id, ts]"]
    second = api.init(spark, "clicks.csv", "items.csv", overrides=overrides)
    [(key, comment)] = second.to_edit.items()
    assert (key, "'03/04/2026'" in comment) == ("clicks.options.timestampFormat", True)
    text = second.config.read_text()
    assert yaml.safe_load(text)["items"]["columns"]["sid"] is None
    assert "items.columns.sid" in second.to_decide
    with pytest.raises(InputError, match="exists already"):
        api.init(spark, "clicks.csv", "items.csv")
    assert second.config.read_text() == text


def test_a_snowplow_export_with_an_empty_user_id(spark, tmp_path):
    header = "collector_tstamp,event,user_id,domain_userid,se_action,se_label\n"
    row = "2026-03-01 08:59:40.000,struct,,ann,{},7\n"
    rare_types = [f"rare{index:02}" for index in range(40)]
    rows = row.format("impression") * 100_001 + "".join(map(row.format, ["click", *rare_types]))
    (tmp_path / "events.csv").write_text(header + rows)
    (tmp_path / "items.dat").write_text("7::Heat, The (1995)::7\n")
    # With `model`, init doesn't measure the share of repeats, which is slow on this many rows.
    overrides = ["clicks.columns.item_id=se_label", "model.source=./unused"]
    result = api.init(spark, "events.csv", "items.dat", overrides=overrides)

    settings = yaml.safe_load(result.config.read_text())
    assert settings["clicks"]["columns"] == {
        "user_id": "domain_userid",
        "item_id": "se_label",
        "ts": "collector_tstamp",
        "event": "se_action",
    }
    assert "'user_id' is empty" in result.to_decide["clicks.columns.user_id"]
    listed_types = ", ".join(map(repr, ["impression", "click", *rare_types]))
    assert f"Column 'se_action' holds {listed_types}." in result.to_decide["clicks.where"]
    assert (settings["items"]["format"], settings["items"]["options"]) == ("csv", {"sep": "::"})
    assert len(settings["items"]["column_names"]) == 3
    assert "'7', 'Heat, The (1995)', '7'" in result.to_edit["items.column_names"]


def test_recbole_atomic_files(spark, tmp_path):
    header = "user_id:token\titem_id:token\trating:float\ttimestamp:float"
    (tmp_path / "ml.inter").write_text(f"{header}\n196\t242\t3\t1774836000.0\n")
    (tmp_path / "ml.item").write_text("item_id:token\ttitle:token_seq\n242\tKolya, The\n")
    result = api.init(spark, "ml.inter", "ml.item")
    config = api.load_config(result.config)
    assert (result.to_edit, config.items.columns.text) == ({}, "title:token_seq")
    with SparkScope(spark, config) as scope:
        [click] = read_sources(
            scope, config, RunDate.parse("2026-03-31", "UTC")
        ).clicks.rows.collect()
    assert (click.user_id, click.ts) == ("196", 1774836000 * 10**6)


def test_nested_columns_and_a_mostly_empty_user_id_in_json_lines(spark, tmp_path):
    event = {"event_timestamp": 1774836000, "user_pseudo_id": "a", "items": [{"item_id": "7"}]}
    events = [event | {"user_id": "ann", "event_name": "purchase"}, event | {"event_name": "view"}]
    (tmp_path / "events.log").write_text("\n".join(map(json.dumps, events)))
    item = {"product": {"id": "7", "category": "Lamps"}, "seller": {"name": "x", "active": False}}
    item["embedding"] = {"type": 1, "size": None, "indices": None, "values": [0.5]}
    (tmp_path / "items.jsonl").write_text(json.dumps(item))
    result = api.init(spark, "events.log", "items.jsonl")
    settings = yaml.safe_load(result.config.read_text())
    assert (result.to_edit, settings["clicks"]["format"]) == ({}, "json")
    assert settings["clicks"]["columns"] == {
        "user_id": "user_pseudo_id",
        "item_id": "items.item_id",
        "ts": "event_timestamp",
        "event": "event_name",
    }
    assert settings["items"]["columns"] == {
        "item_id": "product.id",
        "sid": None,
        "category": "product.category",
        "embedding": "embedding",
    }
