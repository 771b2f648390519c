from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from semgen.config.loading import validate_config
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.sources.items import read_items
from semgen.sources.tables import open_source
from semgen.spark.scope import SparkScope
from tests.support.sources import CLICKS, ITEMS


@pytest.fixture
def read(spark, tmp_path):
    def save_source(name, content):
        if isinstance(content, dict):
            return content
        if isinstance(content, pa.Table):
            pq.write_table(content, tmp_path / f"{name}.parquet")
            return {"source": f"{name}.parquet"}
        (tmp_path / f"{name}.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return {"source": f"{name}.csv"}

    def read(clicks=CLICKS, items=ITEMS, root_settings=None, item_settings=None, **click_settings):
        settings = {
            "clicks": save_source("clicks", clicks) | click_settings,
            "items": save_source("items", items) | (item_settings or {}),
        }
        settings |= {"output": "out", "timezone": "Asia/Shanghai"} | (root_settings or {})
        config = validate_config(settings, tmp_path)
        with SparkScope(spark, config) as scope:
            inputs = read_sources(scope, config, RunDate.parse("2026-03-31", config.timezone))
            read.users = inputs.users and sorted(row.user_id for row in inputs.users.collect())
            read.items = inputs.items.orderBy("item").collect()
            read.dropped, read.versions = inputs.clicks.dropped_counts, inputs.versions
            read.clicks, rows = inputs.clicks, inputs.clicks.rows.collect()
        return sorted((row.user_id, read.items[row.item].item_id, row.ts / 1e6) for row in rows)

    return read


@pytest.fixture
def open_clicks(spark, tmp_path):
    """Open a table without reading it, so that one Spark job can read many variants."""
    with ExitStack() as scopes:

        def open_clicks(source, run_timezone="Asia/Shanghai", **clicks):
            settings = {"clicks": {"source": source, **clicks}, "items": {"source": "unused"}}
            config = validate_config(
                settings | {"output": "out", "timezone": run_timezone}, tmp_path
            )
            scopes.enter_context(SparkScope(spark, config))
            return open_source(spark, config.clicks, "clicks"), config.clicks

        yield open_clicks


@pytest.fixture
def read_item_file(spark, tmp_path):
    """Return a function that reads an items file, from CSV text or a name, by item ID."""

    def read_item_file(content, extend_sids=True, **columns):
        source = content
        if "\n" in content:
            source = "items.csv"
            (tmp_path / source).write_text(content, encoding="utf-8")
        settings = {"clicks": {"source": "unused"}, "items": {"source": source, "columns": columns}}
        config = validate_config(settings | {"output": "out"}, tmp_path)
        with SparkScope(spark, config) as scope:
            table = open_source(spark, config.items, "items")
            rows = read_items(scope, table, config.items.columns, extend_sids).collect()
        return {row.item_id: row for row in rows}

    return read_item_file
