"""Real processes on loopback. Each is ended with its own process group, and no other."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark

ROOT = Path(__file__).parents[2]
SPARK_BIN = Path(pyspark.__file__).parent / "bin"
SUBMIT = ROOT / "jobs" / "submit.py"
ENVIRONMENT = {
    "SPARK_HOME": str(SPARK_BIN.parent),
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
}


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_process(command, log, cwd=None, **environment):
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=cwd or log.parent,
            env=os.environ | ENVIRONMENT | environment,
            start_new_session=True,
        )
    process.log = log
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, process, timeout_seconds=900):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert process.poll() is None or condition(), process.log.read_text()[-4000:]
        assert time.monotonic() < deadline, process.log.read_text()[-4000:]
        time.sleep(0.05)
    return result


def wait_for_success(process):
    assert process.wait(1800) == 0, process.log.read_text()[-6000:]
    return process.log.read_text()


def run_process(command, log, **environment):
    with start_process(command, log, **environment) as process:
        return wait_for_success(process)


def write_spark_properties(spark, file, **settings):
    """A properties file that starts Spark with the Delta jars of the tests' own session."""
    shared = ("jars", "sql.extensions", "sql.catalog.spark_catalog", "sql.shuffle.partitions")
    shared += ("databricks.delta.snapshotPartitions", "ui.enabled", "driver.host")
    shared += ("driver.bindAddress", "driver.extraJavaOptions", "sql.codegen.cache.maxEntries")
    values = {f"spark.{key}": spark.sparkContext.getConf().get(f"spark.{key}") for key in shared}
    file.write_text("".join(f"{key} {value}\n" for key, value in (values | settings).items()))
    return file
