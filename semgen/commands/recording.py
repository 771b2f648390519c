"""Writes the record of a run to the `runs` table and, if it responds, to MLflow."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import RunContext, open_context
from semgen.commands.record import RunRecord
from semgen.errors import RefusedError, translate_full_disk
from semgen.redaction import redact_text
from semgen.spark.scope import run_concurrently
from semgen.spark.termination import SigtermGuard
lazy from semgen.registry.tracking import MlflowRun

log = logging.getLogger(__name__)

_MLFLOW_PARAMETERS = (
    "run_id",
    "run_date",
    "status",
    "model_version",
    "model_versions",
    "checks",
    "overridden_checks",
    "input_versions",
    "output_versions",
)


@contextmanager
def open_recorded_context(
    spark: SparkSession, config: ConfigLike, date: DateLike, command: str
) -> Iterator[RunContext]:
    """Like `open_context(spark, config, date, command)`, and keep the run's row up to date.

    The row is written at the start, before the first commit of a run that has loaded models, and
    at the end. So the lists of a run that is killed after its commit can be traced to their model.
    """
    with SigtermGuard(spark) as guard, open_context(spark, config, date, command) as context:
        record, store = context.record, context.store
        mlflow_runs: list[MlflowRun | None] = []
        store.before_first_commit = partial(_write_progress, context)
        try:
            with guard.allow_interrupt(), translate_full_disk():
                store.require_writable()
                # Importing MLflow takes about as long as the commit.
                run_concurrently(
                    context.spark,
                    [
                        partial(store.record_run, asdict(record), context.identity, is_new=True),
                        lambda: mlflow_runs.append(_start_mlflow_run(context)),
                    ],
                )
                yield context
        except BaseException as error:
            record.finish(_select_status(error), context.format_error(error))
            try:
                if record.status == "cancelled":
                    log.warning("Run %s is cancelled", record.run_id)
                    context.spark.interruptAll()
                _write_record(context, next(iter(mlflow_runs), None))
            except Exception:  # The first error is the one to report.
                log.warning("The end of run %s could not be recorded in `runs`", record.run_id)
            raise
        record.finish("partial" if record.failed_pools else "succeeded")
        _write_record(context, mlflow_runs[0])


def _select_status(error: BaseException) -> str:
    if isinstance(error, RefusedError):
        return "refused"
    return "failed" if isinstance(error, Exception) else "cancelled"


def _write_progress(context: RunContext) -> None:
    if context.record.pool_keys:
        context.store.record_run(asdict(context.record), context.identity)


def _start_mlflow_run(context: RunContext) -> MlflowRun | None:
    record = context.record
    try:
        tracker = context.connect_tracker()
        mlflow_run = tracker.start_run(record.command, f"{record.command} {record.run_date}")
    except Exception as error:  # Each of MLflow's stores has its own error types.
        reason = redact_text(str(error)).partition("\n")[0][:400]
        record.warn(f"Continuing without MLflow. {reason}")
        return None
    record.mlflow_run_id = mlflow_run.id
    return mlflow_run


def _write_record(context: RunContext, mlflow_run: MlflowRun | None) -> None:
    try:
        context.store.record_run(asdict(context.record), context.identity)
    finally:
        if mlflow_run:
            _finish_mlflow_run(context.record, mlflow_run)


def _finish_mlflow_run(record: RunRecord, mlflow_run: MlflowRun) -> None:
    values = asdict(record)
    metrics = {
        "rows": record.row_counts,
        "dropped": record.dropped_rows,
        "measures": record.measures,
        "seconds": record.timings,
    }
    try:
        mlflow_run.log_params({name: values[name] for name in _MLFLOW_PARAMETERS})
        mlflow_run.log_metrics(metrics)
        mlflow_run.finish(succeeded=record.error is None)
    except Exception:
        log.warning("MLflow stopped responding. The runs table has the complete record")
