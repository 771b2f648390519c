"""A command neither depends on the settings of the caller's session, nor changes them."""

import datetime as dt
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake
from pyspark.sql import functions as F

from semgen.config.loading import validate_config
from semgen.errors import FullDiskError, InputError, translate_full_disk
from semgen.sources.tables import open_source
from semgen.spark.scope import SparkScope, run_concurrently
from semgen.spark.termination import SigtermGuard
from semgen.warehouse.store import RunIdentity, Store

IDENTITY = RunIdentity(dt.date(2026, 3, 31), "first", dt.datetime(2026, 3, 31, tzinfo=dt.UTC))
ROWS = pd.DataFrame({"user_id": [1, 2]})


@pytest.fixture
def session(spark):
    return spark.newSession()


@pytest.fixture
def build_config(tmp_path):
    def build_config(source="./clicks", options=None, **settings):
        clicks = {"source": source, "options": options or {}}
        base = {"clicks": clicks, "items": {"source": "unused"}, "output": "out"}
        return validate_config(base | settings, tmp_path)

    return build_config


def test_an_rdd_is_converted_on_the_callers_session_after_a_command(session, build_config):
    with SparkScope(session, build_config()):
        pass
    rows = session.sparkContext.parallelize([(1,)]).toDF("value int")
    assert rows.sparkSession is session


def test_a_missing_file_fails_though_the_caller_ignores_them(session, build_config, tmp_path):
    (tmp_path / "clicks").mkdir()
    for name in "ab":
        ROWS.to_parquet(tmp_path / f"clicks/{name}.parquet")
    session.conf.set("spark.sql.files.ignoreMissingFiles", "true")
    with SparkScope(session, config := build_config()) as scope:
        rows = open_source(scope.spark, config.clicks, "clicks").rows
        (tmp_path / "clicks/b.parquet").unlink()
        with pytest.raises(Exception, match="FILE_NOT_EXIST"):
            rows.collect()


def test_concurrent_scopes_keep_their_settings_and_the_callers_views(session, build_config):
    session.conf.set("spark.sql.timestampType", "TIMESTAMP_NTZ")
    session.conf.set("spark.sql.parser.escapedStringLiterals", "true")
    session.conf.set("spark.sql.caseSensitive", "true")
    session.sql("select '1970-01-02' as day").createTempView("days")
    original_settings, barrier = dict(session.conf.getAll), Barrier(2, timeout=60)

    def read_midnight(timezone):
        with SparkScope(session, config := build_config("days", timezone=timezone)) as scope:
            rows = open_source(scope.spark, config.clicks, "clicks").rows
            barrier.wait()
            assert session.conf.getAll == original_settings

            def collect_row():
                seconds = F.col("DAY").cast("timestamp").cast("long")
                return tuple(rows.select(seconds, F.expr(r"length('\t')")).head())

            results = [collect_row(), *run_concurrently(scope.spark, [collect_row] * 2)]
            barrier.wait()
            return set(results)

    with ThreadPoolExecutor() as threads:
        results = list(threads.map(read_midnight, ["UTC", "Asia/Tokyo"]))
    assert results == [{(24 * 3600, 1)}, {(15 * 3600, 1)}]


def test_local_paths_and_new_tables_ignore_the_sites_defaults(session, build_config, tmp_path):
    session.conf.set("fs.defaultFS", "unknown://cluster")
    session.conf.set("spark.databricks.delta.properties.defaults.enableDeletionVectors", "true")
    ROWS.to_parquet(tmp_path / "a b.parquet")
    write_deltalake(tmp_path / "delta", ROWS)
    with SparkScope(session, build_config()) as scope:
        for source in ("a b.parquet", "./delta"):
            assert open_source(scope.spark, build_config(source).clicks, "clicks").rows.count() == 2

        store = Store(scope.spark, build_config().output)
        lists = scope.spark.sql(
            "select explode(array('a', 'b', 'c')) pool, array(1) item_ids, array(0d) scores"
        )
        assert store.replace("default_candidates", lists, IDENTITY).row_count == 3
        later = RunIdentity(IDENTITY.run_date, "second", dt.datetime.now(dt.UTC))
        commit = store.replace("default_candidates", lists.where("pool = 'a'"), later, ["a"])
    assert commit.row_count == 1  # The rows of b and c were only copied.
    assert DeltaTable(tmp_path / "out/default_candidates").protocol().min_reader_version == 1


def test_the_delta_probe_gets_the_sources_hadoop_options(spark, build_config, tmp_path):
    write_deltalake(tmp_path / "clicks", ROWS)
    mount_table = uuid.uuid4().hex
    options = {f"fs.viewfs.mounttable.{mount_table}.link./data": tmp_path.as_uri()}
    config = build_config(f"viewfs://{mount_table}/data/clicks", options)
    with SparkScope(spark, config) as scope:
        table = open_source(scope.spark, config.clicks, "clicks")
        assert (table.format, table.version, table.rows.count()) == ("delta", 0, 2)
        assert not options.keys() & scope.spark.conf.getAll.keys()


def test_an_idle_sources_version_stays_readable_after_a_commit(spark, build_config, tmp_path):
    retention = {"delta.deletedFileRetentionDuration": "interval 0 seconds"}
    write_deltalake(tmp_path / "clicks", ROWS, configuration=retention)
    write_deltalake(tmp_path / "clicks", ROWS, mode="append")
    reader = spark.read.format("delta").option("versionAsOf", 0)
    with pytest.raises(Exception, match="deletedFileRetentionDuration"):
        reader.load(str(tmp_path / "clicks")).count()
    # Spark Connect resolves the pinned version like this for each plan.
    with SparkScope(spark, config := build_config(options={"versionAsOf": "0"})) as scope:
        assert open_source(scope.spark, config.clicks, "clicks").rows.count() == 2


def test_a_gpu_request_in_local_mode_is_refused(session, build_config):
    session.conf.set("spark.task.resource.gpu.amount", "0.25")
    with pytest.raises(InputError, match="local mode"), SparkScope(session, build_config()):
        pass


def test_a_full_disk_in_the_jvm_gives_two_lines(spark):
    with pytest.raises(FullDiskError, match="No space left") as raised, translate_full_disk():
        spark._jvm.java.io.FileOutputStream("/dev/full").write(1)
    assert len(str(raised.value).splitlines()) == 2


def test_the_jvms_sigterm_handler_interrupts_the_python_process(spark, monkeypatch):
    monkeypatch.setattr(signal, "raise_signal", lambda _: None)
    signals = spark._jvm.sun.misc.Signal

    def call_jvm_handler():
        with SigtermGuard(spark) as guard:
            sigterm = signals("TERM")
            handler = signals.handle(sigterm, spark._jvm.sun.misc.SignalHandler.SIG_IGN)
            handler.handle(sigterm)
            with guard.allow_interrupt():
                time.sleep(30)

    with pytest.raises(SystemExit, match="143"):
        call_jvm_handler()
