"""`erase`, and the commands that follow it."""

import datetime as dt
import hashlib
import json

import pandas as pd
import pytest
from pyspark.sql import functions as F

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.recording import open_recorded_context
from semgen.errors import InputError
from semgen.sources.inputs import read_sources, read_user_clicks
from semgen.warehouse.shards import ShardStore
from tests.support.consumers import publish_lists, query_served_dates
from tests.support.shops import BIG_USER, DATE, HEAVY_USER, subtract_days

NEXT_DATE = DATE + dt.timedelta(days=1)
ERASED = {BIG_USER, HEAVY_USER}


def read_user_ids(shop, table):
    return {row.user_id for row in shop.store.read(table).select("user_id").dropna().collect()}


def test_erased_users_leave_every_table_and_source(published_shop):
    shop, spark = published_shop, published_shop.spark
    remaining = set(shop.clicks.user_id) - ERASED
    publish_lists(shop, NEXT_DATE, ["main"], user_id=BIG_USER)  # the only user of that date
    store = shop.store
    ShardStore(store, DATE).write("ab", store.read("user_alpha").select("user_id"))
    store.get_table("candidate_shards").execute(
        "ALTER TABLE",
        "SET TBLPROPERTIES (delta.enableDeletionVectors = true, "
        "delta.deletedFileRetentionDuration = 'interval 2 weeks')",
    )
    config = shop.write_config(pools={"main": {"users": f"user_id IN (5, {BIG_USER})"}})
    with open_recorded_context(spark, config, DATE, "recall") as context:
        context.record.warn(f"User '{BIG_USER}' has most of the clicks.")
    requests = shop.directory / "requests.csv"
    requests.write_text(f"user_id\n{BIG_USER}\n{HEAVY_USER}\n{HEAVY_USER}\n")

    result = api.erase(spark, config, source=requests)

    assert result.deleted_rows == {"user_alpha": 2, "candidates": 3, "candidate_shards": 2}
    for table in result.deleted_rows:
        assert read_user_ids(shop, table) == remaining
    for file in store.read("candidate_shards").inputFiles():  # No deletion vector only masks them.
        assert not ERASED & set(
            pd.read_parquet(file.removeprefix("file:"), columns=["user_id"]).user_id
        )
    assert query_served_dates(shop) == {}  # and not the lists of the date before
    runs = shop.read_table("runs").set_index("run_id")
    assert str(BIG_USER) not in runs.to_json(date_format="iso", default_handler=str)
    redacted = runs.loc[context.record.run_id]
    assert list(redacted.warnings) == ["User '***' has most of the clicks."]
    assert json.loads(redacted.config)["pools"]["main"]["users"] == "user_id IN (5, ***)"
    assert set(shop.read_table("erased_users").user_hash) == {
        hashlib.sha256(str(user).encode()).hexdigest() for user in ERASED
    }
    started_at = runs.started_at[result.run_id]
    assert (result.files_removable_at - started_at).days == 14
    assert (result.log_entries_removable_at - started_at).days == 30

    # A run that had read its sources before the erasure commits after it.
    publish_lists(shop, NEXT_DATE, ["main"], user_id=HEAVY_USER)
    assert read_user_ids(shop, "candidates") == remaining

    expected_count = shop.clicks.user_id.isin(remaining).sum()
    shop.add_clicks((HEAVY_USER, "not-an-item", subtract_days(1)))
    pd.DataFrame({"user_id": [5, BIG_USER]}).to_parquet(shop.directory / "users.parquet")
    with open_context(spark, shop.write_config(users="users.parquet"), DATE, "train") as context:
        arguments = (context.scope, context.config, context.run_date)
        inputs = read_sources(*arguments)
        assert (inputs.clicks.count, inputs.clicks.dropped_counts) == (expected_count, {})
        assert [row.user_id for row in inputs.users.collect()] == [5]
        assert read_user_clicks(*arguments, inputs.items, str(BIG_USER)).isEmpty()


def test_ids_are_text_and_can_be_erased_before_the_first_run(shop):
    hostile = "x') OR 1=1 --"
    shop.clicks = shop.clicks.head(5).assign(visitor=[hostile, "007", "7", "O'Brien", "ann"])
    config = shop.write_config(
        clicks={"source": "clicks.parquet", "columns": {"user_id": "visitor"}}
    )
    assert api.erase(shop.spark, config, [hostile, "007"]).user_count == 2
    requests = shop.directory / "requests.csv"
    requests.write_text("user_id,visitor\n7,ann\n")
    assert api.erase(shop.spark, config, source=requests).user_count == 1
    with open_context(shop.spark, config, DATE, "train") as context:
        clicks = read_sources(context.scope, config, context.run_date).clicks.rows
        assert clicks.agg(F.sort_array(F.collect_set("user_id"))).head()[0] == ["7", "O'Brien"]


def test_an_invalid_request_erases_nothing(published_shop, caplog):
    shop, config = published_shop, published_shop.write_config()
    (shop.directory / "uneven.csv").write_text(f"user_id\n{BIG_USER},surplus\n")
    (shop.directory / "requests.list").write_text(f"user_id\n{BIG_USER}\n")
    for arguments, message in [
        ({}, "Give either"),
        ({"users": "12"}, "must be a list"),
        ({"users": ["5", "007"]}, "1 of 2 IDs can't match a user_id of type bigint"),
        ({"source": shop.directory / "items.parquet"}, "no column 'user_id'"),
        ({"source": shop.directory / "clicks.parquet"}, "every ID in user_alpha"),
        ({"source": shop.directory / "uneven.csv"}, "Can't read the IDs"),
        ({"source": shop.directory / "requests.list"}, r"a UTF-8 file named \*.csv"),
    ]:
        with pytest.raises(InputError, match=message):
            api.erase(shop.spark, config, **arguments)
    assert f"more than 1 values: {BIG_USER},surplus" in caplog.text
    errors = " ".join(shop.read_table("runs").error.dropna())
    assert str(BIG_USER) not in errors
    assert "--users.format" not in errors + caplog.text
    assert not shop.store.has_table("erased_users")
    assert len(shop.read_lists()) == shop.clicks.user_id.nunique()
