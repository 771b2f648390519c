"""Shows progress as bars on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from semgen.progress import ProgressState


class BarDisplay:
    """A `ProgressDisplay` with one bar on `console` for each operation, until it ends."""

    interval_seconds = 0.25

    def __init__(self, console: Console) -> None:
        self._lock = Lock()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            TextColumn("{task.fields[text]}", markup=False, table_column=Column(no_wrap=False)),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,  # It may be piped, and must not reach the terminal instead.
        )

    @contextmanager
    def open_task(self, title: str) -> Iterator[Callable[[ProgressState], None]]:
        """Implement `ProgressDisplay`: add a bar for the operation `title`."""
        bars = self._bars
        with self._lock:
            task = bars.add_task(title, total=None, text="")  # With no total, the bar pulses.
            bars.start()

        def show_state(state: ProgressState) -> None:
            total = None if state.fraction is None else 1
            bars.update(task, total=total, completed=state.fraction, text=state.text, refresh=True)

        try:
            yield show_state
        finally:
            with self._lock:
                if len(bars.tasks) == 1:
                    bars.stop()
                bars.remove_task(task)
