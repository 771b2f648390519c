import datetime as dt
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from chispa import assert_approx_df_equality
from hypothesis import example, given, settings
from hypothesis import strategies as st

from semgen import api
from semgen.config.schema import PcpConfig
from semgen.config.training import TrainConfig
from semgen.core.history_schema import encode_event
from semgen.core.trend_schema import HALF_LIFE_DAYS
from semgen.run_date import MICROS_PER_DAY, RunDate
from semgen.spark.arrow import convert_table_to_history
from semgen.stats.compute import compute_statistics
from semgen.stats.histories import build_histories
from semgen.stats.windows import ClickWindows
from semgen.training.dataset import Dataset
from semgen.training.sample import sample_users
from semgen.warehouse.store import Store
from tests.reference.stats import compute_reference_statistics
from tests.support.frames import create_frame

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
ITEM_SCHEMA = "item int, item_id string, category string, sid array<int>, available boolean"
CLICK_SCHEMA = "user_id string, item int, ts long, tie_order long, event long"


def assert_rows_equal(actual, expected):
    actual = actual.select(expected.columns).to(expected.schema)
    keys = [name for name, data_type in expected.dtypes if data_type != "double"]
    ordered = (frame.coalesce(1).orderBy(keys) for frame in (actual, expected))
    assert_approx_df_equality(*ordered, 1e-9, ignore_nullable=True)


def test_the_worked_example(spark, tmp_path):
    config = api.Config.model_validate(
        {
            "clicks": {"source": str(DATA_DIRECTORY / "clicks.csv")},
            "items": {"source": str(DATA_DIRECTORY / "items.csv")},
            "output": str(tmp_path),
            "timezone": "Asia/Shanghai",
            "pcp": {"min_category_items": 3, "min_category_clicks": 5},
            "mlflow": {"tracking_uri": f"sqlite:///{tmp_path}/mlflow.db"},
        }
    )
    record = api.stats(spark, config, "2026-03-31")
    assert record.dropped_rows == {"unknown_item": 1}
    for table, rows in json.loads((DATA_DIRECTORY / "expected.json").read_text()).items():
        actual = Store(spark, config.output).read(table).select(*rows[0])
        assert_rows_equal(actual, spark.createDataFrame(rows, actual.schema))
    prefixes = Store(spark, config.output).read("prefix_popularity").collect()
    top = {row.prefix_key: (row.top_category, row.clicks) for row in prefixes}
    assert (top[""], top["1-0"], top["2-1"]) == (("shoes", 20), ("kitchen", 5), (None, 1))


# Daylight saving time starts inside the windows.
TIMEZONE, DATE = "Europe/Berlin", dt.date(2026, 4, 2)
CUTOFF = dt.datetime(2026, 4, 2, tzinfo=ZoneInfo(TIMEZONE)).astimezone(dt.UTC)
WEEK_SECONDS = 7 * 86_400 - 3600

ITEMS = st.lists(
    st.tuples(
        st.sampled_from(["a", "b", None]), st.tuples(*[st.integers(0, 2)] * 3), st.booleans()
    ),
    min_size=1,
    max_size=12,
)
SECONDS_AGO = st.sampled_from([1, WEEK_SECONDS - 1, WEEK_SECONDS, WEEK_SECONDS + 1]) | st.integers(
    1, 40 * 86_400
)
CLICKS = st.lists(
    st.tuples(st.sampled_from("uvw"), st.integers(0, 11), SECONDS_AGO), min_size=1, max_size=60
)
SETTINGS = st.builds(
    PcpConfig,
    gamma=st.sampled_from([0, 0.5, 8]),
    rho=st.sampled_from([0.5, 1, 2]),
    delta=st.sampled_from([0.01, 1.1]),
    quantile=st.sampled_from([0.5, 0.99, 1]),
    popularity_days=st.sampled_from([7, 30]),
    window_days=st.sampled_from([7, 30]),
    min_category_items=st.integers(0, 3),
    min_category_clicks=st.integers(0, 5),
    prior_weight=st.sampled_from([0, 5]),
    prior_mean=st.sampled_from([0.3, 0.5, "auto"]),
    count=st.sampled_from(["every_click", "once_per_day"]),
)


@settings(max_examples=12)
@given(ITEMS, CLICKS, SETTINGS)
@example([("a", (0, 0, 0), True)], [("u", 0, 39 * 86_400)], PcpConfig(prior_weight=0))
@example(
    [("a", (0, 0, index % 3), index > 0) for index in range(5)] + [("b", (1, 0, 0), True)] * 3,
    [("u", 0, WEEK_SECONDS), ("v", 1, WEEK_SECONDS + 1), *[("w", 5, 5)] * 9, *[("u", 6, 9)] * 2],
    PcpConfig(
        popularity_days=7, window_days=7, quantile=0.5, min_category_items=0, min_category_clicks=0
    ),
)
@example(
    [("a", (0, 0, 0), True), ("a", (1, 0, 0), True)],
    [
        ("u", 0, 1),
        ("u", 0, 86_400),
        ("u", 0, 86_401),
        ("v", 0, 7),
        ("v", 1, 9),
        ("w", 1, 35 * 86_400),
    ],
    PcpConfig(prior_mean="auto", count="once_per_day"),
)
def test_equals_the_numpy_reference(spark, items, clicks, pcp):
    items = [
        (f"i{index}", category, list(sid), available)
        for index, (category, sid, available) in enumerate(items)
    ]
    clicks = [
        (user, index % len(items), CUTOFF - dt.timedelta(seconds=seconds_ago))
        for user, index, seconds_ago in clicks
    ]
    item_rows = create_frame(
        spark,
        [(index, *item) for index, item in enumerate(items)],
        ITEM_SCHEMA,
    )
    micros = [(user, index, int(ts.timestamp()) * 10**6) for user, index, ts in clicks]
    windows = ClickWindows.from_run_date(
        RunDate(DATE, TIMEZONE),
        create_frame(spark, [(*row, 0, 0) for row in micros], CLICK_SCHEMA),
        pcp,
    )
    statistics = compute_statistics(item_rows, windows, None, pcp, cache=lambda rows: rows)
    clicks_with_ids = [(user, f"i{index}", ts) for user, index, ts in clicks]
    expected = compute_reference_statistics(items, clicks_with_ids, DATE, TIMEZONE, pcp)
    for table, (rows, schema) in expected.items():
        assert_rows_equal(statistics.tables[table], create_frame(spark, rows, schema))
        plan = statistics.tables[table]._jdf.queryExecution().optimizedPlan().toString()
        assert "EvalPython" not in plan


def test_trends_equal_the_pandas_reference_and_ignore_later_clicks(spark):
    rng, run_date = np.random.default_rng(0), RunDate(DATE, TIMEZONE)
    ages = np.concatenate([rng.exponential(0.2, 300), rng.uniform(0, 900, 300), [1.5]])
    clicks = pd.DataFrame({"item": [*rng.integers(0, 6, 600), 6], "age": ages})
    clicks["ts"] = run_date.micros - np.ceil(clicks.age * MICROS_PER_DAY).astype(int)
    item_rows = [(item, f"i{item}", "a", [item], True) for item in range(8)]
    items = create_frame(spark, item_rows, ITEM_SCHEMA)

    def compute_trends(rows, partition_count):
        frame = create_frame(spark, [(*row, 0, 0) for row in rows], CLICK_SCHEMA)
        pcp = PcpConfig(count="once_per_day")  # Trends count every click all the same.
        windows = ClickWindows.from_run_date(run_date, frame.repartition(partition_count), pcp)
        statistics = compute_statistics(items, windows, None, pcp, cache=lambda rows: rows)
        return {row.item_id: row.decayed_clicks for row in statistics.item_trends.collect()}

    rows = [("u", click.item, click.ts) for click in clicks.itertuples()]
    trends = compute_trends(rows, 1)
    assert sorted(trends) == [f"i{item}" for item in range(7)]
    for item, group in clicks.groupby("item"):
        # Item 6's first count is 2 ** -72, and needs the same relative precision as the others.
        expected = [(2 ** (-group.age / days)).sum() for days in HALF_LIFE_DAYS]
        np.testing.assert_allclose(trends[f"i{item}"], expected, rtol=1e-6)
    later_rows = [("u", 0, run_date.micros), ("u", 7, run_date.micros + 1)]
    assert compute_trends([*later_rows, *rows[::-1]], 5) == trends


@pytest.mark.parametrize(("partition_count", "outlier_ids"), [(1, []), (7, ["u"])])
def test_each_tie_order_keeps_its_own_latest_clicks(spark, partition_count, outlier_ids):
    view, purchase = encode_event("view"), encode_event("purchase")
    clicks = [  # item, ts, tie_order, event
        ("u", 3, 5, -1, view),
        ("u", 1, 5, 7, view),
        ("u", 0, 9, 0, view),
        ("u", 0, 9, 0, purchase),
        ("u", 2, 1, 0, 0),
        ("u", 4, 10, 0, purchase),
        ("v", 4, 1, 0, view),
    ]
    sids = [(index, None if index == 4 else [index]) for index in range(5)]
    items = create_frame(spark, sids, "item int, sid array<int>")
    rows = create_frame(spark, clicks, CLICK_SCHEMA).repartition(partition_count)
    build = partial(build_histories, rows, items, outlier_ids=outlier_ids)
    [row] = build(3, id_ordered_length=3, event_types=["purchase"]).collect()
    assert (row.history, row.id_ordered_history) == ([1, 0, 0], [3, 0, 0])
    assert row.history_event == [view, *sorted([view, purchase])]
    assert sorted(row.seen) == [0, 1, 2, 3]
    assert sorted(row.seen_events) == [0, purchase, 1 << 32, 2 << 32, 3 << 32]
    [row] = build(0, id_ordered_length=9).collect()
    assert (row.history, row.history_ts) == ([2, 1, 3, 0, 0], [1, 5, 5, 9, 9])
    assert row.last_click == 9


def test_a_per_event_feature_stays_aligned_with_its_item(spark):
    start_micros = int(CUTOFF.timestamp()) * 10**6

    def list_events(sequences):
        """Return each row as (time since `start_micros`, item) pairs."""
        times = replace(sequences, values=sequences.features["ts"] - start_micros).to_lists()
        return [
            list(zip(row_times, row_items, strict=True))
            for row_times, row_items in zip(times, sequences.to_lists(), strict=True)
        ]

    # Each user's (time, item) pairs in the expected order. Item 4 has no SID.
    events = {
        "u": [(1, 2), (5, 1), (5, 3), (9, 0), (9, 0), (10, 4)],
        "v": [(7, 1), (7, 2), (8, 0)],
    }
    rows = [
        (user, item, start_micros + time, item, 0) for user in events for time, item in events[user]
    ]
    clicks = create_frame(spark, rows[::-1], CLICK_SCHEMA).repartition(3)
    sids = [(item, None if item == 4 else [item]) for item in range(5)]
    items = create_frame(spark, sids, "item int, sid array<int>")

    # A length of 3 truncates u's history between the two clicks at time 5.
    table = build_histories(clicks, items, 3).toArrow().sort_by("user_id")
    assert list_events(convert_table_to_history(table)) == [[(5, 3), (9, 0), (9, 0)], events["v"]]

    sequences = sample_users(clicks, TrainConfig()).sequences
    assert sorted(list_events(sequences)) == [events["u"], events["v"]]

    dataset = Dataset.split(sequences, window_length=2, validation_user_count=2)
    expected_windows = [[(1, 2)], [(5, 1), (5, 3)], [(7, 1), (7, 2)], [(9, 0), (9, 0)]]
    assert sorted(list_events(dataset.windows)) == expected_windows
    assert sorted(list_events(dataset.validation_histories)) == [events["u"][:-1], events["v"][:-1]]
