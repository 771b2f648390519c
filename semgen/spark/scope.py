"""Gives a command its own Spark session, and limits its cached DataFrames to its duration."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from pyspark import inheritable_thread_target
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.utils import is_remote

from semgen.config import Config
from semgen.spark.isolation import activate_session, open_session_clone
from semgen.spark.noise import ignore_pandas_warning
from semgen.spark.session import (
    build_partition_settings,
    require_schedulable_tasks,
    require_spark_version,
)
from semgen.spark.settings import (
    DEVICE_SETTING,
    PERFORMANCE_SETTINGS,
    PINNED_SETTINGS,
    RESET_SETTINGS,
)

# The caller's session and its clone, in the innermost open scope.
_sessions: ContextVar[tuple[SparkSession, SparkSession] | None] = ContextVar(
    "sessions", default=None
)


class SparkScope(ExitStack):
    """Clone `spark` with semgen's settings for `config`; on exit, unpersist cached DataFrames.

    The attribute `spark` is the clone. A scope that is opened on a clone shares it, because Spark
    Connect can't combine the DataFrames of two sessions.
    """

    def __init__(self, spark: SparkSession, config: Config) -> None:
        super().__init__()
        require_spark_version(spark.version)
        ignore_pandas_warning()
        self.spark = spark
        self._cached = ExitStack()
        self._timezone = config.clicks.timezone or config.timezone
        self._device = config.recall.device

    def __enter__(self) -> SparkScope:
        sessions = _sessions.get()
        if sessions is None or sessions[1] is not self.spark:
            self._clone_session()
        self.enter_context(self._cached)
        return self

    def _clone_session(self) -> None:
        original, original_settings = self.spark, self.spark.conf.getAll
        require_schedulable_tasks(original_settings)
        # Casts interpret timestamps without a time zone in the configured one.
        settings = {"spark.sql.session.timeZone": self._timezone, DEVICE_SETTING: self._device}
        settings |= PERFORMANCE_SETTINGS | PINNED_SETTINGS
        if not is_remote() and original_settings.get("spark.master", "").startswith("local"):
            defaults = build_partition_settings(original.sparkContext.defaultParallelism)
            settings |= {key: defaults[key] for key in defaults.keys() - original_settings.keys()}
        self.spark = self.enter_context(open_session_clone(original, settings))
        for key in original_settings.keys() - settings.keys():
            # A static setting can't be unset. Delta's table defaults are not registered settings.
            if RESET_SETTINGS.match(key) and (".delta." in key or original.conf.isModifiable(key)):
                self.spark.conf.unset(key)
        self.callback(_sessions.set, _sessions.get())
        _sessions.set((original, self.spark))

    def cache(self, frame: DataFrame) -> DataFrame:
        """Persist `frame` until the scope exits."""
        self._cached.callback(frame.unpersist)
        # Spark describes an adaptive plan twice, so the cost of describing one cached plan inside
        # another would double with each level, and eventually exceed the execution time.
        with self.override_setting("spark.sql.adaptive.enabled", "false"):
            return frame.persist()

    def unpersist_all(self) -> None:
        """Unpersist every DataFrame that `cache` has persisted so far."""
        self._cached.close()

    @contextmanager
    def override_setting(self, key: str, value: str) -> Iterator[None]:
        """Set the Spark setting `key` to `value` for the duration of the block."""
        previous_value = self.spark.conf.get(key, None)
        self.spark.conf.set(key, value)
        try:
            yield
        finally:
            if previous_value is None:
                self.spark.conf.unset(key)
            else:
                self.spark.conf.set(key, previous_value)


def get_scoped_session(spark: SparkSession) -> SparkSession:
    """Return the open scope's clone of `spark`, or `spark` itself if there is none."""
    sessions = _sessions.get()
    return sessions[1] if sessions and sessions[0] is spark else spark


def count_task_slots(spark: SparkSession) -> int:
    """Return the number of tasks that `spark` runs concurrently, from its shuffle partitions."""
    setting = str(get_scoped_session(spark).conf.get("spark.sql.shuffle.partitions"))
    return int(setting) if setting.isdigit() else 200  # Some platforms set "auto".


def run_concurrently(spark: SparkSession, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run each of `calls` in a thread, and return their results in order.

    Planning and committing use one core, so the other cores can run another call's tasks. The
    threads inherit the caller's job group, tags and scheduler pool in `spark`.
    """
    if len(calls) == 1:  # On the calling thread, KeyboardInterrupt can stop it.
        return [calls[0]()]
    spark = get_scoped_session(spark)

    def run_in_session(call: Callable[[], Any]) -> Any:
        with activate_session(spark):
            return call()

    with ThreadPoolExecutor() as executor:
        futures = [
            executor.submit(
                copy_context().run, inheritable_thread_target(spark)(run_in_session), call
            )
            for call in calls
        ]
        try:
            return [future.result() for future in futures]
        except KeyboardInterrupt:
            spark.interruptAll()  # The executor waits for its threads.
            raise
