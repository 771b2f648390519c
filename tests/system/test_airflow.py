import datetime as dt
import os
import re
import shutil
from pathlib import Path

from semgen import api
from tests.support.servers import ROOT, SPARK_BIN, SUBMIT, run_process, write_spark_properties
from tests.support.shops import DATE, assert_same_lists

AIRFLOW = Path(os.environ.get("SEMGEN_AIRFLOW_VENV", ROOT / ".venv-airflow")) / "bin"
# `dag.test` logs a task's failure instead of raising it.
PROGRAM = """
import datetime as dt, sys
import semgen_dag

for task in semgen_dag.nightly.tasks:
    task.retries = 0
for time in sys.argv[1:]:
    assert semgen_dag.nightly.test(logical_date=dt.datetime.fromisoformat(time)).state == "success"
"""
FAILURE_PROGRAM = """
import datetime as dt
import semgen_dag

for dag in (semgen_dag.nightly, semgen_dag.weekly):
    for task in dag.tasks:
        assert task.execution_timeout and task.max_active_tis_per_dag == 1
        is_writer = task.task_id in ("run", "maintain", "train")
        assert (task.pool == "semgen_writers") == is_writer
        task.retry_delay = dt.timedelta(0)
    assert dag.test(logical_date=dt.datetime(2026, 3, 31, tzinfo=dt.UTC)).state == "failed"
"""
FAILING_SUBMIT = """#!/bin/sh
echo "$@" >> "$0.log"
case "$*" in *"submit.py train"*) exit 0;; *"submit.py maintain"*) exit 1;; *) exit 2;; esac
"""


def run_with_airflow(directory, submit_directory, program, *arguments):
    """Run `program` on the DAGs, for the semgen.yaml and spark.conf in `directory`."""
    environment = {
        "PATH": f"{AIRFLOW}:{submit_directory}:{os.environ['PATH']}",
        "AIRFLOW_HOME": str(directory / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(directory / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SEMGEN_SPARK": '{"conn_type": "spark", "host": "local[2]"}',
        "SEMGEN_CONFIG": str(directory / "semgen.yaml"),
        "SEMGEN_SPARK_PROPERTIES": str(directory / "spark.conf"),
        "SEMGEN_ENTRY_POINT": str(SUBMIT),
    }
    (directory / "dags").mkdir()
    shutil.copy(ROOT / "jobs/semgen_dag.py", directory / "dags")
    run_process([AIRFLOW / "airflow", "db", "migrate"], directory / "migrate.log", **environment)
    command = [AIRFLOW / "python", "-c", program, *arguments]
    run_process(command, directory / "dags/test.log", **environment)


def test_input_errors_are_not_retried_and_a_failed_maintain_fails_its_dag(tmp_path):
    (tmp_path / "semgen.yaml").write_text("output: s3a://shop/semgen")  # Nothing opens it.
    (tmp_path / "spark-submit").write_text(FAILING_SUBMIT)
    (tmp_path / "spark-submit").chmod(0o755)
    run_with_airflow(tmp_path, tmp_path, FAILURE_PROGRAM)
    calls = (tmp_path / "spark-submit.log").read_text()
    commands = re.findall(r"--load-spark-defaults .*submit.py (\w+)", calls)
    assert commands == ["check", "run", "maintain", "maintain", "maintain", "train"]
    released_gpus = {
        re.search(r"submit.py (\w+)", call)[1]: re.findall(r"(\w+).resource.gpu.amount=0", call)
        for call in calls.splitlines()
    }
    all_scopes = ["driver", "executor", "task"]
    expected = {"check": all_scopes, "run": ["driver"], "maintain": all_scopes, "train": []}
    assert released_gpus == expected


def test_the_dag_runs_for_two_dates(shop):
    shop.add_day(DATE)
    local = shop.write_config(timezone="America/Los_Angeles", output="local")
    api.run(shop.spark, local, DATE)
    expected = shop.read_lists()
    shop.write_config(timezone=local.timezone, spark={"spark.master": "must not be used"})
    write_spark_properties(shop.spark, shop.directory / "spark.conf")
    later = DATE + dt.timedelta(days=1)
    # The first is still the day before in Los Angeles: the shop's day is the one that counts.
    times = [f"{later}T02:00Z", f"{later}T09:00Z"]
    run_with_airflow(shop.directory, SPARK_BIN, PROGRAM, *times)

    runs = shop.read_table("runs").sort_values("started_at")
    assert list(zip(runs.run_date, runs.command, runs.status, strict=True)) == [
        (date, "run", "succeeded") for date in (DATE, later)
    ]
    assert_same_lists(shop.read_lists(), expected)
    assert len(shop.read_lists(date=later)) == len(shop.read_lists())
