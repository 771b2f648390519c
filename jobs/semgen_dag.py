"""Airflow 3 DAGs: the nightly pools, and weekly training and maintenance.

They need the Spark provider, `spark-submit` on the PATH, a Spark connection named semgen_spark,
and the three files below. Airflow's own environment needs no semgen.
"""

import datetime as dt
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pendulum
import yaml
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, BaseHook
from airflow.sdk.exceptions import AirflowException, AirflowFailException
from airflow.timetables.trigger import CronTriggerTimetable

CONFIG = os.environ.get("SEMGEN_CONFIG", "/etc/semgen/semgen.yaml")
SPARK_PROPERTIES = os.environ.get("SEMGEN_SPARK_PROPERTIES", "/etc/semgen/spark-cluster.conf")
ENTRY_POINT = os.environ.get("SEMGEN_ENTRY_POINT", "/etc/semgen/submit.py")
CONNECTION = "semgen_spark"
SETTINGS = yaml.safe_load(Path(CONFIG).read_bytes())
TIMEZONE = SETTINGS.get("timezone", "UTC")
# The DAG run's date in TIMEZONE. `ds` is the UTC date, and a manual run may have none.
DATE = "{{ (dag_run.logical_date or dag_run.run_after).astimezone(dag.timezone).date() }}"
# To override a check for one run, trigger the DAG with {"override": ["last_day_arrived"]}.
OVERRIDE = "checks.override={{ params.override | tojson }}"
INPUT_ERROR = "Error code is: 2."  # how the Spark hook reports semgen's exit code 2
CANCEL_TIMEOUT_SECONDS = 60
# On S3, Delta can lose one of two concurrent commits, so the tasks that write share a pool.
# Create it once: airflow pools set semgen_writers 1 "One semgen writer at a time"
IS_ON_S3 = re.search(r"\bs3[an]?://", str(SETTINGS.get("output")))
WRITER_POOL = "semgen_writers" if IS_ON_S3 else "default_pool"
DECODES_ON_CPUS = (SETTINGS.get("recall") or {}).get("device") == "cpu"
# The Spark processes in which each command can use a GPU.
GPU_SCOPES = {
    "train": ("driver", "executor", "task"),
    "run": () if DECODES_ON_CPUS else ("executor", "task"),
}


class SemgenOperator(SparkSubmitOperator):
    """Submits a semgen command. An invalid config or input is not retried."""

    def execute(self, context):
        try:
            return super().execute(context)
        except AirflowException as error:
            if INPUT_ERROR in str(error):
                raise AirflowFailException(str(error)) from None
            raise

    def on_kill(self):
        """Send SIGTERM before the hook's SIGKILL, so that the run is recorded as cancelled."""
        if process := self._hook and self._hook._submit_sp:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(CANCEL_TIMEOUT_SECONDS)
        super().on_kill()


def build_task(task_id, command, **options):
    """Build the task `task_id`, which submits the semgen `command`, with operator `options`."""
    return SemgenOperator(
        task_id=task_id,
        name=f"semgen {command}",
        pool="default_pool" if command == "check" else WRITER_POOL,
        conn_id=CONNECTION,
        properties_file=SPARK_PROPERTIES,
        conf={  # These override the file, so that no idle GPU is held.
            f"spark.{scope}.resource.gpu.amount": "0"
            for scope in ("driver", "executor", "task")
            if scope not in GPU_SCOPES.get(command, ())
        },
        # The operator has no parameter for this flag, which keeps the site's spark-defaults.conf.
        application="--load-spark-defaults",
        application_args=[
            ENTRY_POINT,
            command,
            "--config",
            CONFIG,
            "--date",
            DATE,
            "--set",
            OVERRIDE,
        ],
        # Without its connection, the operator would submit to YARN.
        pre_execute=lambda context: BaseHook.get_connection(CONNECTION),
        **options,
    )


def build_dag(dag_id, cron):
    """Build the DAG `dag_id` on the schedule `cron`, in the config's time zone."""
    return DAG(
        dag_id,
        schedule=CronTriggerTimetable(cron, timezone=TIMEZONE),
        start_date=pendulum.datetime(2000, 1, 1, tz=TIMEZONE),
        params={"override": SETTINGS.get("checks", {}).get("override", [])},
        catchup=False,
        max_active_runs=1,
        default_args={
            "retries": 2,
            "retry_delay": dt.timedelta(minutes=10),
            "execution_timeout": dt.timedelta(hours=6),
            "max_active_tis_per_dag": 1,  # A backfill ignores max_active_runs.
        },
    )


with build_dag("semgen_nightly", "0 2 * * *") as nightly:
    wait = build_task("wait_for_clicks", "check", retries=12, retry_delay=dt.timedelta(minutes=20))
    # If the retries are exhausted, `run` still starts, so that its refusal is recorded.
    # It is the only task that writes, so the dates of a backfill commit one at a time.
    wait >> build_task("run", "run", trigger_rule="all_done")

with build_dag("semgen_weekly", "0 12 * * 0") as weekly:
    maintain = build_task("maintain", "maintain")
    train = build_task(
        "train", "train", trigger_rule="all_done", execution_timeout=dt.timedelta(hours=12)
    )
    maintain >> train  # Both may write item_sids.
    # A DAG run takes the state of its leaf task, which fails if either of these has.
    [maintain, train] >> EmptyOperator(task_id="finish")
