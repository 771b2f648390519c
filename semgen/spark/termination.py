"""Delays the exit on SIGTERM until a run has recorded its cancellation."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote


class SigtermGuard(ExitStack):
    """Hold back a SIGTERM to this process or to the JVM of `spark`, and deliver it on exit.

    It does nothing outside the main thread, or if the application handles SIGTERM itself.
    """

    def __init__(self, spark: SparkSession) -> None:
        super().__init__()
        self._spark = spark
        self._is_received = self._is_interruptible = False

    def __enter__(self) -> SigtermGuard:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            if not is_remote():
                self.enter_context(_forward_jvm_sigterm(self._spark._jvm))
            signal.signal(signal.SIGTERM, self._handle_signal)
            self.callback(self._restore_handler)
        return self

    @contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """Raise `KeyboardInterrupt` in the block on SIGTERM.

        After any other exception during a call, Py4J would reuse the interrupted connection.
        """
        self._is_interruptible = True
        try:
            if self._is_received:
                raise KeyboardInterrupt("Received SIGTERM")
            yield
        finally:
            self._is_interruptible = False

    def _handle_signal(self, *_: object) -> None:
        is_first, self._is_received = not self._is_received, True
        if is_first and self._is_interruptible:
            raise KeyboardInterrupt("Received SIGTERM")

    def _restore_handler(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if self._is_received:
            signal.raise_signal(signal.SIGTERM)
            raise SystemExit(128 + signal.SIGTERM)  # PID 1 of a container survives the signal.


@contextmanager
def _forward_jvm_sigterm(jvm: Any) -> Iterator[None]:
    """Make `jvm` pass SIGTERM to this process, instead of stopping Spark.

    Under spark-submit only the JVM gets the signal, and in a process group both do.
    """
    process = jvm.java.lang.ProcessHandle.of(os.getpid()).get()
    interface = jvm.java.lang.Class.forName("sun.misc.SignalHandler")
    handler = jvm.java.beans.EventHandler.create(interface, process, "destroy")
    sigterm = jvm.sun.misc.Signal("TERM")
    previous_handler = jvm.sun.misc.Signal.handle(sigterm, handler)
    try:
        yield
    finally:
        jvm.sun.misc.Signal.handle(sigterm, previous_handler)
