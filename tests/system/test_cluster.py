"""A standalone cluster: a master, and two workers that announce a GPU each."""

import json
import os
import re
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from semgen.demo.shop import simulate_shop
from semgen.registry.tracking import Tracker
from tests.support import servers
from tests.support.registries import create_sqlite_config
from tests.support.servers import (
    SPARK_BIN,
    find_free_port,
    start_process,
    wait_for_success,
    wait_until,
    write_spark_properties,
)
from tests.support.shops import DATE, Shop, assert_same_tables

ADDRESSES = ("3", "5")
DEVICES = """
from pyspark import TaskContext
from pyspark.sql import SparkSession

def describe_device(_):
    from semgen.spark.devices import get_assigned_device
    address = TaskContext.get().resources()["gpu"].addresses[0]
    yield f"assigned {address} chose {get_assigned_device()}"

# A barrier stage runs all its tasks at once, so both workers get one.
tasks = SparkSession.builder.getOrCreate().sparkContext.range(2, numSlices=2).barrier()
print(*sorted(tasks.mapPartitions(describe_device).collect()), sep="; ")
"""
TRAINING = Path(__file__).with_name("train_on_cluster.py")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory, port, ui = tmp_path_factory.mktemp("cluster"), find_free_port(), find_free_port()
    url, launch = f"spark://127.0.0.1:{port}", SPARK_BIN / "spark-class"

    with ExitStack() as stack:
        command = [launch, "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1"]
        command += ["--port", port, "--webui-port", ui]
        options = "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false"
        master = stack.enter_context(
            start_process(command, directory / "master.log", SPARK_MASTER_OPTS=options)
        )
        wait_until(lambda: "ALIVE" in master.log.read_text(), master)
        workers = []
        for address in ADDRESSES:
            script = directory / f"gpu{address}.sh"
            script.write_text(
                f"#!/bin/sh\necho '{json.dumps({'name': 'gpu', 'addresses': [address]})}'"
            )
            script.chmod(0o755)
            gpu = "-Dspark.worker.resource.gpu"
            command = [launch, "org.apache.spark.deploy.worker.Worker", url, "--host", "127.0.0.1"]
            command += ["--cores", 1, "--memory", "2g", "--webui-port", find_free_port()]
            worker = start_process(
                [*command, "--work-dir", directory / address],
                directory / f"worker{address}.log",
                SPARK_WORKER_OPTS=f"{options} {gpu}.amount=1 {gpu}.discoveryScript={script}",
            )
            workers.append(stack.enter_context(worker))
        for worker in workers:
            wait_until(
                lambda worker=worker: "Successfully registered" in worker.log.read_text(), worker
            )
        yield SimpleNamespace(url=url, workers=workers, directory=directory)


@contextmanager
def submit_application(cluster, shop, *application, **settings):
    settings["spark.executor.extraJavaOptions"] = shop.spark.conf.get(
        "spark.driver.extraJavaOptions"
    )
    file = write_spark_properties(shop.spark, shop.directory / "spark.conf", **settings)
    command = [SPARK_BIN / "spark-submit", "--master", cluster.url, "--properties-file", file]
    with start_process([*command, *application], shop.directory / "driver.log") as driver:
        yield driver


def find_torch_executor(cluster):
    """Only decoding and training load torch on an executor, in a worker that the daemon forks."""
    for worker in cluster.workers:
        for executor in psutil.Process(worker.pid).children():
            # Executors also run short shell commands.
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                for process in executor.children(recursive=True):
                    if b"libtorch" in Path(f"/proc/{process.pid}/maps").read_bytes():
                        return executor
    return None


def test_the_tables_equal_local_modes_though_an_executor_is_killed(cluster, shop, local_run):
    shop.write_config(recall={"shard_users": 50})
    arguments = (servers.SUBMIT, "run", "--config", "semgen.yaml", "--date", DATE)
    with submit_application(cluster, shop, *arguments) as driver:
        os.kill(wait_until(lambda: find_torch_executor(cluster), driver).pid, signal.SIGKILL)
        log = wait_for_success(driver)
    assert "Lost task" in log
    assert_same_tables(shop.read_table, local_run.read_table)


def test_each_task_picks_the_gpu_that_it_was_assigned(cluster, shop):
    (shop.directory / "devices.py").write_text(DEVICES)
    gpus = {f"spark.{scope}.resource.gpu.amount": 1 for scope in ("executor", "task")}
    with submit_application(cluster, shop, "devices.py", **gpus) as driver:
        assert "assigned 3 chose cuda:3; assigned 5 chose cuda:5" in wait_for_success(driver)


def count_started_trainings(cluster):
    logs = cluster.directory.glob(f"{ADDRESSES[0]}/*/*/stderr")
    return sum(log.read_text().count("clicks, on cpu") for log in logs)


def write_prepared_shop(directory):
    """Write simulated clicks and items as `read_sources` returns them, and return their config."""
    # 17 days allow no trial of preferences, whose outcome would change the number of steps.
    tables = simulate_shop(DATE, items=1500, users=4000, days=17)
    items = tables.items.sort_values("item_id", ignore_index=True).reset_index(names="item")
    clicks = tables.clicks.merge(items[["item_id", "item"]])
    clicks = clicks.assign(ts=clicks.ts.astype("int64"), event=0, tie_order=0)
    create_sqlite_config(directory)
    return Shop(None, directory, items, clicks).write_config(train={"workers": 2, "max_steps": 50})


@pytest.fixture(scope="module")
def training(cluster, tmp_path_factory):
    """Run TRAINING, with the GPUs of the properties file released as the DAG releases them."""
    config = write_prepared_shop(directory := tmp_path_factory.mktemp("training"))
    gpu_keys = [f"spark.{scope}.resource.gpu.amount" for scope in ("driver", "executor", "task")]
    (directory / "spark.conf").write_text("".join(f"{key} 1\n" for key in gpu_keys))
    settings = dict.fromkeys(gpu_keys, 0) | {
        "spark.executorEnv.GLOO_SOCKET_IFNAME": "lo",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.log.level": "WARN",
        "spark.sql.adaptive.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
    }
    command = [SPARK_BIN / "spark-submit", "--master", cluster.url]
    command += ["--properties-file", "spark.conf"]
    for key, value in settings.items():
        command += ["--conf", f"{key}={value}"]
    with start_process([*command, TRAINING, DATE], directory / "driver.log") as driver:
        wait_until(lambda: count_started_trainings(cluster) == 2, driver)
        os.kill(find_torch_executor(cluster).pid, signal.SIGKILL)
        return SimpleNamespace(log=wait_for_success(driver), client=Tracker(config).client)


def test_two_executors_reach_the_drivers_recall_on_as_many_examples(training):
    recalls = [float(text) for text in re.findall(r"Validation recall: (.+)", training.log)]
    counts = re.findall(r"Trained on ([\d,]+) examples", training.log)
    example_counts = [int(text.replace(",", "")) for text in counts]
    print(f"Recall@100 {recalls} after {example_counts} examples")
    assert example_counts[1] == example_counts[0]
    assert recalls[1] == pytest.approx(recalls[0], rel=0.03)
    assert recalls[0] > 0.5  # It is 0.4 after one step.


def test_a_killed_executor_fails_the_training_and_registers_nothing(training):
    assert re.search(
        r"Exit code 1: Training on the executors failed, .*\nRun `semgen train` again", training.log
    )
    versions = training.client.search_model_versions("name='semgen'")
    assert sorted(int(version.version) for version in versions) == [1, 2]
    experiment = training.client.get_experiment_by_name("semgen")
    statuses = [run.info.status for run in training.client.search_runs([experiment.experiment_id])]
    assert sorted(statuses) == ["FAILED", "FINISHED", "FINISHED"]
