"""A placeholder user and a bot change nothing for the other users."""

import math

import pytest

from semgen import api
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.scope import SparkScope
from tests.support.shops import DATE, HEAVY_USER, assert_frames_close, subtract_days

PLACEHOLDER, BOT = -1, 666


def test_outliers_are_named_and_count_only_for_themselves(shop, local_run):
    ordinary_count = len(shop.clicks)
    shop.add_clicks(
        *[(PLACEHOLDER, f"item{n % 9:03}", subtract_days(n / 12)) for n in range(1, 500)]
    )
    shop.add_clicks(*[(BOT, f"item19{n % 2}", subtract_days(n / 999)) for n in range(1, 300)])
    config = shop.write_config(pcp={"prior_mean": "auto"})
    record = api.stats(shop.spark, config, DATE)

    assert [warning.split(" of ")[0] for warning in record.warnings] == [
        f"User '{PLACEHOLDER}' has 499",
        f"User '{BOT}' has 299",
    ]
    for table in ("item_popularity", "item_trends"):
        actual, expected = (
            source.read_table(table).drop(columns="run_id").set_index("item_id").sort_index()
            for source in (shop, local_run)
        )
        assert_frames_close(actual, expected, tolerance=1e-9)
    users = shop.read_table("user_alpha").set_index("user_id")
    assert (users.clicks[BOT], users.clicks[HEAVY_USER]) == (299, 150)
    popularity = shop.read_table("item_popularity").set_index("item_id").popularity
    clicks = local_run.clicks[local_run.clicks.ts >= subtract_days(30)]
    weights = ((clicks.ts - subtract_days(0)).dt.total_seconds() / 86_400 / 30).map(math.exp)
    prior_mean = (weights * (1 - clicks.item_id.map(popularity))).sum() / weights.sum()
    assert users.prior_mean[BOT] == pytest.approx(prior_mean)

    with SparkScope(shop.spark, config) as scope:  # Training, SIDs and evaluation read `rows`.
        assert (
            read_sources(scope, config, RunDate(DATE, "UTC")).clicks.rows.count() == ordinary_count
        )
