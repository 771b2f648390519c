"""Reports the progress of a long operation: in periodic log lines, or on the CLI's bars."""

import datetime as dt
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProgressState:
    text: str  # the count, the rate, and the elapsed and remaining time
    fraction: float | None  # None until there is an estimate


class ProgressDisplay(Protocol):
    @property
    def interval_seconds(self) -> float:
        """The time between two states of an operation."""

    def open_task(self, title: str) -> AbstractContextManager[Callable[[ProgressState], None]]:
        """Yield the function that shows each state of the operation `title`."""


@dataclass(frozen=True)
class LogDisplay:
    """Logs one line for each state."""

    interval_seconds: float = 20.0

    @contextmanager
    def open_task(self, title: str) -> Iterator[Callable[[ProgressState], None]]:
        yield lambda state: log.info("%s: %s", title, state.text)


_display: ProgressDisplay = LogDisplay()


def set_progress_display(display: ProgressDisplay) -> None:
    """Show the progress of this process's later operations on `display`."""
    global _display
    _display = display


@dataclass
class ProgressEstimator:
    """Estimates the remaining time of an operation on `total` items of `unit`, such as "users".

    With `max_seconds`, the operation ends at that time, at `total` or earlier, so the estimate is
    an upper bound.
    """

    unit: str
    total: int | None = None
    max_seconds: float | None = None
    # A count can lag by seconds, so the rate is measured at the time of its last increase.
    _count: int = 0
    _count_seconds: float = 0.0

    def estimate_state(self, count: int, elapsed_seconds: float) -> ProgressState:
        """Return the state at `elapsed_seconds`, when `count` items are complete."""
        count = min(count, self.total or count)
        if count > self._count and elapsed_seconds > 0:
            self._count, self._count_seconds = count, elapsed_seconds
        parts, end_times = [], [self.max_seconds] if self.max_seconds else []
        if self._count:
            rate = self._count / self._count_seconds
            of_total = f" of {self.total:,}" if self.total else ""
            rate_text = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
            parts += [f"{self._count:,}{of_total} {self.unit}", f"{rate_text}/s"]
            if self.total:
                end_times.append(self.total / rate)
        elif self.total:
            parts.append(f"{self.total:,} {self.unit}")
        parts.append(f"{format_duration(elapsed_seconds)} elapsed")
        if not end_times:
            return ProgressState(", ".join(parts), None)
        end_time = min(end_times)
        if end_time <= elapsed_seconds:  # The estimate was too low, so only the count is known.
            return ProgressState(", ".join(parts), self._count / self.total if self.total else 1.0)
        qualifier = "at most" if self.max_seconds else "about"
        parts.append(f"{qualifier} {format_duration(end_time - elapsed_seconds)} left")
        return ProgressState(", ".join(parts), elapsed_seconds / end_time)


def format_duration(seconds: float) -> str:
    """Format `seconds` as M:SS, or from one hour on as H:MM:SS."""
    text = str(dt.timedelta(seconds=round(seconds)))
    return text.removeprefix("0:").removeprefix("0")


@contextmanager
def track_progress(
    title: str,
    unit: str = "",
    get_count: Callable[[], int] = lambda: 0,
    *,
    total: int | None = None,
    max_seconds: float | None = None,
) -> Iterator[None]:
    """Report the progress of the block under `title`, however long one of its steps takes.

    Another thread calls `get_count` for the number of completed items. `unit`, `total` and
    `max_seconds` are as in `ProgressEstimator`.
    """
    display, estimator = _display, ProgressEstimator(unit, total, max_seconds)
    start_time, is_done = time.monotonic(), threading.Event()
    with display.open_task(title) as show_state:

        def report_until_done() -> None:
            while not is_done.wait(display.interval_seconds):
                show_state(estimator.estimate_state(get_count(), time.monotonic() - start_time))

        thread = threading.Thread(target=report_until_done, name="semgen-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_done.set()
            thread.join()


def iterate_with_progress[T](values: Sequence[T], title: str, unit: str) -> Iterator[T]:
    """Yield each of `values`, and report them as items of `unit` under `title`."""
    completed_count = 0
    with track_progress(title, unit, lambda: completed_count, total=len(values)):
        for value in values:
            yield value
            completed_count += 1
