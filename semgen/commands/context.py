"""The state that one command works with."""

import datetime as dt
import json
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from semgen.checks.checklist import Checklist
from semgen.checks.history import DatedValue, PastRun, RunHistory
from semgen.commands.arguments import ConfigLike, DateLike, resolve_config
from semgen.commands.record import RunRecord
from semgen.config import Config
from semgen.redaction import redact_text, register_secrets
from semgen.run_date import RunDate
from semgen.spark.devices import plan_devices
from semgen.spark.scope import SparkScope
from semgen.warehouse.item_sids import SidUpdate
from semgen.warehouse.run_history import read_effective_runs
from semgen.warehouse.store import RunIdentity, Store
lazy from semgen.registry.tracking import Tracker  # MLflow takes seconds to import.

log = logging.getLogger(__name__)

_MAX_ERROR_LENGTH = 2000
# Output for a future date would take precedence over that of every date until then.
_COMMANDS_WITHOUT_FUTURE_DATES = ("run", "dry_run", "check", "stats", "recall", "train", "tokenize")
_DECODING_COMMANDS = ("run", "dry_run", "recall", "evaluate", "tune")


class RunContext:
    """The config, date, Spark scope, output tables, MLflow connection and record of a command."""

    def __init__(
        self, scope: SparkScope, config: Config, run_date: RunDate, command: str, is_dry_run: bool
    ) -> None:
        self.scope, self.spark = scope, scope.spark
        self.config, self.run_date = config, run_date
        self.is_dry_run = is_dry_run  # Nothing may be written.
        self.store = Store(scope.spark, config.output)
        self.record = RunRecord(
            run_id=uuid.uuid4().hex,
            run_date=run_date.date,
            command=command,
            config=json.dumps(config.dump_redacted()),
            started_at=dt.datetime.now(dt.UTC),
        )
        self.sid_update: SidUpdate | None = None  # stored once every check has passed
        self.statistics_writer: PastRun | None = None  # set by `read_stored_statistics`
        self.identity = RunIdentity(run_date.date, self.record.run_id, self.record.started_at)
        self.checklist = Checklist(
            config.checks.override, self.record.checks, self.record.overridden_checks
        )
        # None until `connect_tracker` is called, and during an outage in a recorded run.
        self.tracker: Tracker | None = None
        self._history: RunHistory | None = None

    def connect_tracker(self) -> Tracker:
        """Return the connection to MLflow, opening it on the first call."""
        may_create = self.record.command in ("train", "tokenize", "stats", "evaluate", "tune")
        self.tracker = self.tracker or Tracker(self.config, may_create_database=may_create)
        return self.tracker

    def read_history(self) -> RunHistory:
        """Return the earlier runs, reading them on the first call."""
        if self._history is None:
            self._history = RunHistory([PastRun(**run) for run in read_effective_runs(self.store)])
        return self._history

    def read_previous_measures(self) -> dict[str, DatedValue]:
        """Return the latest served date and value of each measure before the run date."""
        return self.read_history().select_measures_before(self.run_date.date)

    @contextmanager
    def time_step(self, name: str) -> Iterator[None]:
        """Log the duration of the block, and add it to the timing `name`."""
        started = time.monotonic()
        yield
        seconds = time.monotonic() - started
        self.record.add_timing(name, seconds)
        log.info("%s: %.1f s", name.replace("_", " ").capitalize(), seconds)

    def format_error(self, error: BaseException) -> str:
        """Return the message of `error` without credentials, short enough to store."""
        return redact_text(str(error) or type(error).__name__)[:_MAX_ERROR_LENGTH]


@contextmanager
def open_context(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike,
    command: str,
    *,
    is_dry_run: bool = False,
) -> Iterator[RunContext]:
    """Yield the context of `command` for `config` and `date`, on a clone of `spark`."""
    config = resolve_config(config)
    register_secrets(config.model_dump())
    run_date = RunDate.parse(date, config.timezone)
    if command in _COMMANDS_WITHOUT_FUTURE_DATES:
        run_date.require_not_future()
    with SparkScope(spark, config) as scope:
        context = RunContext(scope, config, run_date, command, is_dry_run)
        if command in _DECODING_COMMANDS:
            context.record.add_device(plan_devices(scope.spark, is_strict=True).name)
        yield context
