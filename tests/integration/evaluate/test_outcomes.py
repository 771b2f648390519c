"""`pool_metrics` against pandas and through its life cycle, with `monitor` and `status`."""

import datetime as dt
import os
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from semgen import api
from semgen.checks.registry import CHECKS
from semgen.commands.context import open_context
from semgen.commands.steps.outcomes import OutcomeScoring
from semgen.errors import InputError
from semgen.sources.inputs import read_sources
from tests.reference.outcomes import assert_metrics_match, compute_pool_metrics
from tests.support.shops import BIG_USER, DATE, read_delta

DATA_DIRECTORY = os.environ.get("SEMGEN_DATA")
NEXT_DATE, LATER = DATE + dt.timedelta(1), DATE + dt.timedelta(2)
TIMEZONE, WEIGHTS = "America/St_Johns", {"purchase": 5, "hover": 0}
SETTINGS = {
    "clicks": {"source": "clicks.parquet", "events": WEIGHTS},
    "timezone": TIMEZONE,
    "checks": {"override": [spec.name for spec in CHECKS if spec.is_overridable]},
    "evaluate": {"days": 2, "ks": [5]},
    "pools": {
        "a": {"k": 30, "users": "user_id % 2 = 0", "exclude_seen": False},
        "b": {"k": 30, "users": "user_id % 2 = 1", "exclude_seen": True},
        "idle": {"k": 3, "users": "user_id = 900"},
    },
}
KS_BY_POOL = {"a": [5, 30], "b": [5, 30], "idle": [3]}


def score_dates(shop, config, date):
    """Score as the run for `date` would, and return its record."""
    with open_context(shop.spark, config, date, "run") as context:
        inputs = read_sources(context.scope, config, context.run_date)
        with OutcomeScoring(context, inputs) as scoring:
            scoring.start_commit()
    return context.record


def assert_matches_pandas(shop, ks_by_pool):
    clicks = shop.clicks[shop.clicks.item_id.isin(shop.items.item_id)]
    expected = compute_pool_metrics(shop.read_table, clicks, DATE, 2, ks_by_pool, TIMEZONE, WEIGHTS)
    assert_metrics_match(shop.read_table("pool_metrics"), DATE, expected)
    return expected


def test_runs_score_a_published_date_and_follow_its_inputs(shop, tmp_path):
    spark, start = shop.spark, pd.Timestamp(DATE, tz=TIMEZONE).tz_convert("UTC")
    shop.clicks["event"] = ["purchase", "hover", *["view"] * (len(shop.clicks) - 2)]
    api.run(spark, config := shop.write_config(**SETTINGS), DATE)
    assert "is scored yet" in api.monitor(spark, config, out=tmp_path).conclusion[0]

    # The users of b click items of its default list that they have seen, which b leaves out.
    [default_list] = shop.read_table("default_candidates").query("pool == 'b'").item_ids
    earlier = shop.clicks.query("user_id < 900 and ts < @start")
    repeats = earlier[(earlier.user_id % 2 == 0) | earlier.item_id.isin(default_list)]
    microsecond, day = pd.Timedelta(microseconds=1), pd.Timedelta(days=1)
    shop.add_items(("new", "c0", [0, 0, 0], True))
    shop.add_clicks(
        *((row.user_id, row.item_id, start + day / 2, "view") for row in repeats.itertuples()),
        *((user, f"item{user:03}", start + day, "purchase") for user in range(0, 60, 2)),
        *((user, "item001", start + day * 1.5, "hover") for user in range(90)),
        (BIG_USER, "007", start, "view"),
        (2, "new", start + 2 * day - microsecond, "purchase"),
        (4, "item002", start + 2 * day, "purchase"),
        (6, "unknown", start + day, "view"),
        (5000, "item003", start + day, "view"),  # has no list
    )
    shop.items = shop.items[shop.items.item_id != default_list[0]]
    config = shop.write_config(**SETTINGS)
    record = api.run(spark, config, LATER)
    expected = assert_matches_pandas(shop, KS_BY_POOL)
    assert expected.users["idle", 3] == 0 < expected.recall["a", 5]
    assert record.row_counts["pool_metrics"] == len(expected)
    client = mlflow.MlflowClient(f"sqlite:///{shop.directory}/mlflow.db")
    [metric] = client.get_metric_history(record.mlflow_run_id, "outcomes.a.recall_at_30")
    assert (metric.step, metric.value) == (20260331, pytest.approx(expected.recall["a", 30]))

    fall = api.status(spark, config).falls["b"]
    assert fall.startswith(f"Pool b fell below its default list on {DATE}")
    assert fall in record.warnings
    result = api.monitor(spark, config, out=tmp_path)
    assert result.falls["b"] == fall
    assert result.comparisons[0].difference == pytest.approx(
        expected.recall["b", 30] - expected.recall["a", 30]
    )
    assert api.monitor(spark, config, since=NEXT_DATE, out=tmp_path).trends == {}
    with pytest.raises(InputError, match="is after --date"):
        api.monitor(spark, config, DATE, since=LATER)

    assert score_dates(shop, config, LATER).output_versions == {}
    api.rollback(spark, config, DATE, ["b"])
    assert set(shop.read_table("pool_metrics").pool) == {"a", "idle"}
    shop.add_clicks((900, "item196", start + day, "view"))
    score_dates(shop, config := shop.write_config(**SETTINGS), LATER)
    assert assert_matches_pandas(shop, {"a": [5, 30], "idle": [3]}).users["idle", 3] == 1

    # The metrics outlast the lists, also if a late click would change them.
    for table in ("candidates", "default_candidates"):
        shop.store.get_table(table).execute("DELETE FROM", f"WHERE run_date = DATE'{DATE}'")
    shop.add_clicks((900, "item195", start + day, "view"))
    record = score_dates(shop, shop.write_config(**SETTINGS), LATER)
    assert (record.output_versions, record.warnings) == ({}, [])
    assert len(shop.read_table("pool_metrics")) == 3


def test_a_scoring_failure_is_a_warning_and_the_next_run_tries_again(published_shop):
    shop = published_shop
    shop.add_day(DATE)
    config = shop.write_config(evaluate={"days": 1})
    (obstacle := shop.directory / "warehouse" / "pool_metrics").write_text("not a table")
    record = api.run(shop.spark, config, NEXT_DATE)
    assert record.status == "succeeded"
    assert any("could not be scored" in warning for warning in record.warnings)
    assert len(shop.read_lists(date=NEXT_DATE)) == shop.clicks.user_id.nunique()

    obstacle.unlink()
    assert score_dates(shop, config, NEXT_DATE).row_counts == {"pool_metrics": 2}


@pytest.mark.skipif(not DATA_DIRECTORY, reason="set SEMGEN_DATA to the directory of onlineretail/")
def test_online_retail_matches_pandas(spark, tmp_path):
    date, later = dt.date(2011, 9, 16), dt.date(2011, 9, 30)
    items = pd.read_parquet(f"{DATA_DIRECTORY}/onlineretail/items.parquet")
    # Arbitrary SIDs need no text model.
    items["sid"] = [[index // 64, index % 64] for index in range(len(items))]
    items.to_parquet(tmp_path / "items.parquet", index=False)
    settings = [
        f"clicks.source={DATA_DIRECTORY}/onlineretail/clicks.parquet",
        f"items.source={tmp_path}/items.parquet",
        f"output={tmp_path}/warehouse",
        f"mlflow.tracking_uri=sqlite:///{tmp_path}/mlflow.db",
        "train.max_steps=20",
    ]
    config = api.load_config(Path(__file__).parents[3] / "conf" / "onlineretail.yaml", settings)
    api.train(spark, config, date)
    api.run(spark, config, date)
    api.run(spark, config, later)

    def read_table(name):
        return read_delta(tmp_path / "warehouse" / name)

    clicks = pd.read_parquet(config.clicks.source).query("event != 'cancel'")
    clicks["ts"] = pd.to_datetime(clicks.ts, utc=True)
    expected = compute_pool_metrics(read_table, clicks, date, 14, {"main": [10, 100]})
    assert expected.users.min() > 500
    assert expected.recall.min() > 0
    assert_metrics_match(read_table("pool_metrics"), date, expected)
