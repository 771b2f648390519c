"""A run has one row in `runs` from its start, however it ends."""

import os
import signal
import threading

import pytest

from semgen import api
from semgen.commands.recording import open_recorded_context
from tests.support.shops import DATE


def test_a_run_that_is_killed_after_its_commit_can_be_exported(published_shop, monkeypatch):
    shop = published_shop
    config = shop.write_config(pcp={"gamma": 3})
    with monkeypatch.context() as patch:  # SIGKILL leaves no time for the last write.
        patch.setattr("semgen.commands.recording._write_record", lambda *_: None)
        record = api.recall(shop.spark, config, DATE)
    runs = shop.read_table("runs").sort_values("started_at")
    assert list(runs.status) == ["succeeded", "running"]
    run = shop.store.find_publishing_run("main", DATE)
    assert (run.run_id, run.pool_keys) == (record.run_id, record.pool_keys)
    assert run.model_versions == {"semgen": 1}
    bundle = api.export(shop.spark, config, DATE, out=shop.directory / "bundle")
    assert (bundle / "bundle.json").exists()


def test_sigterm_during_a_spark_job_is_recorded_and_then_delivered(shop, monkeypatch):
    delivered_signals, statuses = [], []
    monkeypatch.setattr(signal, "raise_signal", delivered_signals.append)
    tracker = shop.spark.sparkContext.statusTracker()

    def terminate_during_job():
        while not tracker.getActiveJobsIds():
            threading.Event().wait(0.05)
        os.kill(os.getpid(), signal.SIGTERM)

    def run_endless_job():
        with open_recorded_context(shop.spark, shop.write_config(), DATE, "stats") as context:
            statuses.extend(shop.read_table("runs").status)
            threading.Thread(target=terminate_during_job, daemon=True).start()
            context.spark.range(10**15).selectExpr("max(id)").collect()

    with pytest.raises(SystemExit, match="143"):
        run_endless_job()
    assert (statuses, delivered_signals) == (["running"], [signal.SIGTERM])
    [run] = shop.read_table("runs").itertuples()
    assert (run.status, run.error) == ("cancelled", "Received SIGTERM")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
