"""Properties that bound the time of a large run, verified through query plans and row counts."""

import datetime as dt
import re

import pytest
from pyspark.sql import functions as F

from semgen import api
from semgen.config.schema import PcpConfig
from semgen.run_date import RunDate
from semgen.sources.clicks import count_clicks_by_day
from semgen.sources.inputs import read_sources
from semgen.sources.item_index import left_join_item_index
from semgen.spark.scope import SparkScope, count_task_slots, run_concurrently
from semgen.spark.udf import repartition_for_inference
from semgen.stats.users import compute_user_alpha
from tests.support.frames import create_frame
from tests.support.shops import DATE, Shop


def test_run_reads_each_click_once(spark, shop):
    rows_read = spark.sparkContext.accumulator(0)
    counter = F.udf(lambda _: rows_read.add(1) or True, "boolean", useArrow=False)
    spark.udf.register("counted", counter.asNondeterministic())
    clicks = {"source": "clicks.parquet", "where": "counted(user_id)"}
    api.run(spark, shop.write_config(clicks=clicks), DATE)
    assert rows_read.value == len(shop.clicks)


def test_query_plan_prunes_partitions_outside_the_lookback(spark, tmp_path):
    shop = Shop.create_with_edge_cases(spark, tmp_path)
    shop.clicks.assign(day=shop.clicks.ts.dt.date).to_parquet(
        tmp_path / "by_day", partition_cols=["day"], coerce_timestamps="us"
    )
    config = shop.write_config(clicks={"source": "./by_day", "date_column": "day"}, lookback_days=7)
    with SparkScope(spark, config) as scope:
        scope.enter_context(scope.override_setting("spark.sql.maxMetadataStringLength", "9999"))
        inputs = read_sources(scope, config, RunDate(DATE, "UTC"))
        plan = inputs.clicks.rows._jdf.queryExecution().executedPlan().toString()
    assert re.search(r"PartitionFilters: \[.*2026-04-01.*2026-03-22.*\], PushedFilters", plan)


@pytest.mark.parametrize(("id_type", "bits"), [("long", 63), ("int", 31), ("byte", 7)])
def test_integer_item_ids_are_joined_to_their_rank(spark, id_type, bits):
    ids = [-(2**bits), *range(-70, 100, 3), 63, 64, -64, -65, 0, 2**bits - 1]
    ids = sorted(set(ids))
    items = create_frame(spark, list(enumerate(ids)), f"item int, item_id {id_type}")
    queried_ids = [None, -(2**63), 2**63 - 1, 2**32, *ids, *range(-130, 130)]
    joined_rows = left_join_item_index(
        create_frame(spark, [(item_id,) for item_id in queried_ids], "item_id long"), items
    ).collect()
    assert len(joined_rows) == len(queried_ids)
    assert {row.item_id: row.item for row in joined_rows} == {
        item_id: ids.index(item_id) if item_id in ids else None for item_id in queried_ids
    }


@pytest.mark.parametrize("timezone", ["Asia/Kathmandu", "America/St_Johns"])
def test_daily_counts_support_fractional_hour_utc_offsets(spark, timezone):
    midnight = RunDate(DATE, timezone).micros
    clicks = create_frame(spark, [(midnight - 1,), (midnight,), (midnight + 1,)], "ts long")
    assert {day.date: (day.rows, day.latest) for day in count_clicks_by_day(clicks, timezone)} == {
        DATE - dt.timedelta(days=1): (1, midnight - 1),
        DATE: (2, midnight + 1),
    }


@pytest.mark.parametrize(("user_count", "task_count"), [(0, 1), (999, 1), (1000, 2), (250_000, 4)])
def test_inference_task_count_fills_every_wave(spark, user_count, task_count):
    requests = repartition_for_inference(spark.range(1), user_count, "id")
    assert requests.rdd.getNumPartitions() == task_count


def test_scope_sizes_default_partitions_by_core_count_and_restores_settings(spark, tmp_path):
    session, key = spark.newSession(), "spark.sql.shuffle.partitions"
    session.conf.unset(key)
    config = Shop.create_with_edge_cases(spark, tmp_path).write_config()
    session.sql("select 1").collect()  # Delta adds settings when a session is first used.
    original_settings = dict(session.conf.getAll)
    with SparkScope(session, config) as scope:
        assert count_task_slots(scope.spark) == 2
    assert session.conf.getAll == original_settings
    session.conf.set(key, "7")
    with SparkScope(session, config) as scope:
        assert count_task_slots(scope.spark) == 7


def test_each_click_is_joined_to_the_popularity_of_its_item(spark):
    items = spark.range(999, -1, -1, 3).selectExpr("int(id) as item", "id / 1000 as popularity")
    clicks = spark.range(1000).selectExpr("id as user_id", "int(id) as item", "0d as age_days")
    users = compute_user_alpha(
        clicks, items, None, PcpConfig(prior_weight=0), cache=lambda rows: rows
    )
    s_niche = [row.s_niche for row in users.orderBy("user_id").collect()]
    assert s_niche == pytest.approx([1 - item / 1000 for item in range(1000)])


def test_concurrent_calls_inherit_the_callers_scheduler_pool(spark):
    context, key = spark.sparkContext, "spark.scheduler.pool"
    context.setLocalProperty(key, "nightly")
    try:
        assert (
            run_concurrently(spark, [lambda: context.getLocalProperty(key)] * 2) == ["nightly"] * 2
        )
    finally:
        context.setLocalProperty(key, None)
