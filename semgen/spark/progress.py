"""Counts the rows that the executors have passed through a model, to report their progress."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from semgen.progress import track_progress

type RowReporter = Callable[[int], None]  # Pickled into a UDF, which calls it after each batch.

_row_reporter: ContextVar[RowReporter | None] = ContextVar("row_reporter", default=None)


def count_processed_rows[T: Sized, U](
    map_partition: Callable[[Iterator[T]], Iterator[U]],
) -> Callable[[Iterator[T]], Iterator[U]]:
    """Return the UDF `map_partition`, reporting its input to the enclosing `track_inference`."""
    if (report_rows := _row_reporter.get()) is None:
        return map_partition

    def iterate_batches(batches: Iterator[T]) -> Iterator[T]:
        for batch in batches:
            yield batch
            report_rows(len(batch))  # The UDF asks for the next batch, so this one is processed.

    return lambda batches: map_partition(iterate_batches(batches))


@contextmanager
def track_inference(spark: SparkSession, title: str, unit: str, total: int) -> Iterator[None]:
    """Report under `title` how many of `total` rows of `unit` `spark`'s executors have processed.

    The count covers the calls of `map_with_torch` that are made and executed in the block.
    """
    with (
        open_row_counter(spark) as (report_rows, get_count),
        _row_reporter.set(report_rows),
        track_progress(title, unit, get_count, total=total),
    ):
        yield


@contextmanager
def open_row_counter(spark: SparkSession) -> Iterator[tuple[RowReporter | None, Callable[[], int]]]:
    """Yield a function for the tasks of `spark` to add rows with, and one that returns the sum."""
    if is_remote():  # Spark Connect has no accumulators, so only the elapsed time is known.
        yield None, lambda: 0
    elif str(spark.sparkContext.master).partition("[")[0] == "local":
        # An accumulator changes only when a task ends, and all local tasks often end together.
        with tempfile.NamedTemporaryFile(prefix="semgen-progress-") as file:
            path = Path(file.name)
            yield partial(_append_count, path), lambda: sum(map(int, path.read_text().split()))
    else:
        accumulator = spark.sparkContext.accumulator(0)
        yield accumulator.add, lambda: accumulator.value


def _append_count(path: Path, row_count: int) -> None:
    # The file is gone if Spark computes a partition again after the block.
    with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
        file.write(f"{row_count}\n")
