"""Measures calls in semgen's Spark session, and peers submitted with Spark's default settings."""

import sys
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.support.processes import Measurements, measure_process
from benchmarks.support.timing import measure_seconds
from semgen import api

PEERS_DIRECTORY = Path(__file__).parents[1] / "peers"
_DELTA_KEYS = ("spark.jars", "spark.sql.extensions", "spark.sql.catalog.spark_catalog")
_LOOPBACK_KEYS = ("spark.driver.host", "spark.driver.bindAddress", "spark.ui.enabled")


def get_session() -> SparkSession:
    """Return this process's Spark session, starting it on the first call."""
    return api.start_session()


def measure_call(call: Callable[[], object]) -> Measurements:
    """Return the wall time of `call`, in the format of `measure_process`."""
    return {"seconds": measure_seconds(call)}


def submit_peer(script: str, *arguments: object, same_heap: bool = False) -> Measurements:
    """Measure spark-submit of the peer `script` with `arguments`, and only Delta's settings.

    With `same_heap`, it gets semgen's heap size instead of Spark's smaller default.
    """
    keys = [*_DELTA_KEYS, *_LOOPBACK_KEYS]
    if same_heap:
        keys.append("spark.driver.memory")
    settings = [f"--conf={key}={get_session().conf.get(key)}" for key in keys]
    spark_submit = Path(sys.executable).with_name("spark-submit")
    return measure_process([spark_submit, *settings, PEERS_DIRECTORY / script, *arguments])
