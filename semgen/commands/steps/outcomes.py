"""Scores earlier dates in a background thread, while a run computes its own."""

import datetime as dt
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property
from typing import Self

import pyarrow as pa
from pyspark import inheritable_thread_target

from semgen.commands.context import RunContext
from semgen.errors import RefusedError
from semgen.evaluate.outcomes.comparison import describe_falls
from semgen.evaluate.outcomes.schedule import (
    MAX_DATES_PER_RUN,
    compute_input_states,
    list_stale_dates,
)
from semgen.run_date import RunDate
from semgen.sources.inputs import Inputs
from semgen.spark.columns import CLICKS, ITEM, ITEM_ID, POOL, RUN_DATE
from semgen.spark.delta import Commit
from semgen.spark.isolation import activate_session
from semgen.warehouse.pool_metrics import (
    MetricsRow,
    PublishedPool,
    read_input_states,
    read_published_pools,
    select_published_items,
    select_published_lists,
)
from semgen.warehouse.store import Store
from semgen.warehouse.tables import POOL_METRICS
lazy from semgen.evaluate.outcomes.scoring import (
    Publication,
    build_metrics_frame,
    score_publication,
)
lazy from semgen.registry.tracking import MlflowRun

log = logging.getLogger(__name__)


class OutcomeScoring:
    """Scores the dates that are due in `context`'s run against the clicks of `inputs`.

    Scoring starts on entry, and nothing is written before `start_commit`. The run waits for it
    only on exit, after its own commits. A failure is a warning, and the next run tries again.
    """

    def __init__(self, context: RunContext, inputs: Inputs) -> None:
        self._context, self._inputs = context, inputs
        self._states = compute_input_states(
            context.config, context.run_date.date, context.read_history().runs, inputs.clicks
        )
        # The run's own store records the run before its first commit.
        self._store = Store(context.spark, context.config.output)
        self._executor = ThreadPoolExecutor(1)
        self._job_tag = f"semgen-outcomes-{context.record.run_id}"
        self._is_cancelled = False
        # The thread leaves the record alone, because the run serializes it at any time.
        self._scored: dict[dt.date, list[MetricsRow]] = {}
        self._commits: list[Commit] = []
        self._warnings: list[str] = []
        self._last_stored_date = dt.date.min
        self._seconds = 0.0

    def __enter__(self) -> Self:
        self._submit(self._score_dates)
        return self

    def start_commit(self) -> None:
        """Commit the metrics once they are computed. Call it when the run's checks have passed."""
        self._submit(self._commit_dates)

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type:
                self._cancel()
            self._executor.shutdown()
        except KeyboardInterrupt:
            self._cancel()
            raise
        if not error_type:
            self._update_record()

    def _submit(self, step: Callable[[], None]) -> None:
        spark = self._context.spark

        def run_step() -> None:
            started = time.monotonic()
            try:
                with activate_session(spark):
                    spark.addTag(self._job_tag)
                    step()
            except Exception as error:
                self._add_failure("Earlier dates could not be scored", error)
            self._seconds += time.monotonic() - started

        if self._states:
            self._executor.submit(copy_context().run, inheritable_thread_target(spark)(run_step))

    def _cancel(self) -> None:
        self._is_cancelled = True
        if self._states:
            with suppress(Exception):  # The run's error is the one to report.
                self._context.spark.interruptTag(self._job_tag)

    def _score_dates(self) -> None:
        stored = read_input_states(self._store, self._states)
        self._last_stored_date = max(stored, default=dt.date.min)
        stale_dates = list_stale_dates(self._states, stored)
        ks = {name: pool.k for name, pool in self._context.config.pools.items()}
        # A date whose lists have expired keeps the metrics that it has.
        pools = read_published_pools(self._store, stale_dates, ks) if stale_dates else {}
        dates = sorted(pools, reverse=True)
        if deferred := dates[MAX_DATES_PER_RUN:]:
            log.info("%d earlier dates are left for the next runs to score", len(deferred))
        for date in dates[:MAX_DATES_PER_RUN]:
            if self._is_cancelled:
                return
            try:
                if rows := self._score_date(date, pools[date]):
                    self._scored[date] = rows
            except Exception as error:
                self._add_failure(f"The pools of {date} could not be scored", error)

    def _score_date(self, date: dt.date, pools: dict[str, PublishedPool]) -> list[MetricsRow]:
        config, state = self._context.config, self._states[date]
        publication = Publication(
            RunDate(date, config.timezone),
            pools,
            select_published_lists(self._store, date),
            select_published_items(self._store, date),
        )
        rows = score_publication(publication, self._inputs.clicks.rows, self._item_ids, config)
        inputs = {RUN_DATE: date, CLICKS: state.click_count, "input_key": state.input_key}
        return [row | inputs for row in rows]

    @cached_property
    def _item_ids(self) -> pa.Array:
        items = self._inputs.items.select(ITEM, ITEM_ID).toArrow()
        return items.sort_by(ITEM)[ITEM_ID].combine_chunks()

    def _commit_dates(self) -> None:
        for date in sorted(self._scored):
            if self._is_cancelled:
                return
            frame = build_metrics_frame(self._context.spark, self._scored[date])
            identity = replace(self._context.identity, run_date=date)
            # Refused if a run or rollback that started later has written this date.
            with suppress(RefusedError):
                self._commits.append(self._store.replace(POOL_METRICS.name, frame, identity))
                self._log_to_mlflow(date)

    def _log_to_mlflow(self, date: dt.date) -> None:
        tracker, mlflow_run_id = self._context.tracker, self._context.record.mlflow_run_id
        if not (tracker and mlflow_run_id):
            return
        metrics = {
            f"outcomes.{row[POOL]}.{name}_at_{row['k']}": value
            for row in self._scored[date]
            for name, value in row.items()
            if name == "users" or isinstance(value, float)
        }
        try:
            MlflowRun(tracker.client, mlflow_run_id).log_metrics(metrics, int(f"{date:%Y%m%d}"))
        except Exception:  # Each of MLflow's stores has its own error types.
            log.warning("MLflow did not take the metrics of %s. pool_metrics has them", date)

    def _add_failure(self, summary: str, error: Exception) -> None:
        # Py4J has the cause in the second line.
        reason = " ".join(self._context.format_error(error).strip().splitlines()[:2])[:400]
        self._warnings.append(
            f"{summary}. This run's pools are not affected, and the next run tries again. {reason}"
        )

    def _update_record(self) -> None:
        record = self._context.record
        if self._commits:
            row_count = sum(commit.row_count for commit in self._commits)
            record.add_commit(POOL_METRICS.name, Commit(self._commits[-1].version, row_count))
            record.add_timing("score_outcomes", self._seconds)
            log.info("Scored the pools of %s", ", ".join(map(str, sorted(self._scored))))
        latest_date = max([self._last_stored_date, *self._scored])
        falls = describe_falls(self._scored.get(latest_date, []), self._context.config.pools)
        for warning in (*self._warnings, *falls.values()):
            record.warn(warning)
