"""Retries, concurrent runs, and outages."""

import datetime as dt
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from semgen import api
from semgen.errors import InputError, RefusedError
from semgen.registry.cache import ModelCache
from semgen.registry.resolution import ModelRequest, resolve_model
from semgen.registry.tracking import Tracker
from semgen.run_date import RunDate
from semgen.spark.session import require_persistent_catalog
from semgen.warehouse.tables import CANDIDATE_SHARDS
from tests.support.shops import DATE, assert_same_lists, subtract_days

SHARDED = {"recall": {"shard_users": 50}}


def count_shards(record):
    return [record.row_counts.get(f"shards_{kind}", 0) for kind in ("reused", "decoded")]


def test_a_retry_decodes_only_the_shards_that_are_missing_or_stale(published_shop, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    shop = published_shop
    with monkeypatch.context() as patch:
        patch.setattr("semgen.commands.recall.publish_tables", raise_interrupt)
        for gamma in (0, 6):
            with pytest.raises(KeyboardInterrupt):
                api.recall(shop.spark, shop.write_config(**SHARDED, pcp={"gamma": gamma}), DATE)
    assert sorted(shop.read_table("runs").status) == ["cancelled", "cancelled", "succeeded"]
    staged = shop.read_table(CANDIDATE_SHARDS.name)
    assert staged.shard.nunique() == 4  # Another γ reused nothing.

    user = int(staged.user_id[0])
    shop.add_clicks((user, "unclicked", subtract_days(0.01)))
    settings = {"pcp": {"gamma": 6}}
    assert count_shards(api.recall(shop.spark, shop.write_config(**SHARDED, **settings), DATE)) == [
        1,
        2,
    ]
    assert shop.read_table(CANDIDATE_SHARDS.name).empty
    resumed = shop.read_lists()
    assert count_shards(api.recall(shop.spark, shop.write_config(**settings), DATE)) == [0, 1]
    assert_same_lists(resumed, shop.read_lists())


def test_concurrent_runs_leave_one_run_for_each_date(shop):
    shop.add_day(DATE)
    later = DATE + dt.timedelta(days=1)
    arguments = [
        (shop.write_config(pcp={"gamma": n}), date) for n, date in enumerate([DATE, DATE, later])
    ]

    def run_unless_superseded(config, date):
        try:
            return api.run(shop.spark, config, date)
        except RefusedError as error:
            assert "started later" in str(error)  # noqa: PT017 (the earlier one may also finish)

    with ThreadPoolExecutor() as threads:
        records = list(threads.map(run_unless_superseded, *zip(*arguments, strict=True)))
    runs = shop.read_table("runs").sort_values("started_at")
    assert len(runs) == 3
    expected = set(runs.groupby("run_date").run_id.last().items())
    assert expected <= {(record.run_date, record.run_id) for record in records if record}
    for table in shop.list_published_tables():
        assert (
            set(shop.read_table(table)[["run_date", "run_id"]].itertuples(index=False)) == expected
        )


def test_an_mlflow_outage_loses_no_run_and_leaks_no_credential(shop, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as closed_socket:  # bound, but not listening
        closed_socket.bind(("127.0.0.1", 0))
        uri = f"http://ann:hunter2@127.0.0.1:{closed_socket.getsockname()[1]}"
        secret = {"spark.hadoop.fs.s3a.secret.key": "hunter2"}
        outage_config = shop.write_config(mlflow={"tracking_uri": uri}, spark=secret)
        with pytest.raises(InputError, match="no copy of model semgen"):
            api.run(shop.spark, outage_config, DATE)
        api.run(shop.spark, shop.write_config(spark=secret), DATE)
        expected = shop.read_lists()
        record = api.recall(shop.spark, outage_config, DATE)
        with pytest.raises(InputError, match="no copy of model semgen for 2026-03-30"):
            api.run(shop.spark, outage_config, "2026-03-30")

    assert (record.status, record.model_version, record.mlflow_run_id) == ("succeeded", 1, None)
    assert "Using the local copy of version 1 of model semgen." in record.warnings
    assert set(shop.read_lists().run_id) == {record.run_id}
    assert_same_lists(shop.read_lists(), expected)
    assert "hunter2" not in caplog.text + shop.read_table("runs").to_json(default_handler=str)
    assert b"hunter2" not in (shop.directory / "mlflow.db").read_bytes()


def test_a_damaged_model_cache_is_repaired(shop):
    config, run_date = shop.write_config(), RunDate(DATE, "UTC")
    resolved = resolve_model(Tracker(config), ModelRequest("semgen", run_date))
    cache = ModelCache(config, "semgen")
    cache.store(resolved.version, resolved.model, run_date)
    next(cache.directory.glob("*/note.json")).write_text("")
    assert cache.find(run_date, None) is None
    cache.store(resolved.version, resolved.model, run_date)
    assert cache.find(run_date, None)[0] == resolved.version


def test_a_catalog_that_is_not_persistent_is_refused(spark):
    with pytest.raises(InputError, match="catalog ends with this command"):
        require_persistent_catalog(spark, "pools")
    require_persistent_catalog(spark, "unity.pools")
