"""The one Arrow UDF that runs torch code on the executors."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import torch
from pyspark import SparkFiles
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from semgen.spark.columns import USER_ID
from semgen.spark.devices import plan_devices
from semgen.spark.isolation import add_session_file
from semgen.spark.progress import count_processed_rows
from semgen.spark.scope import count_task_slots

_MIN_USERS_PER_TASK, _MAX_USERS_PER_TASK = 500, 100_000
_ZIP_TIMESTAMP = 1_000_000_000  # fixed, so that equal files produce an identical archive

# A worker may defer the part of an output that needs no device, by yielding a function.
type Output = pa.Table | Callable[[], pa.Table]
Worker = Callable[[pa.Table], Iterator[Output]]


class TorchStage(Hashable, Protocol):
    """Torch code to run on executors. Equal stages share one worker in each Python process."""

    @property
    def bundle(self) -> str:
        """The artifact name that `distribute_artifact` returned."""

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Build the worker on `device` from the artifact's files, extracted to `directory`."""


def distribute_artifact(spark: SparkSession, write: Callable[[Path], None]) -> str:
    """Send `spark`'s executors an archive of the files that `write` creates in a directory.

    Return the archive's name. The executors share no file system with the driver.
    """
    with tempfile.TemporaryDirectory(dir=_get_artifact_directory().name) as temporary_directory:
        directory = Path(temporary_directory, "files")
        archive = Path(temporary_directory, "bundle.zip")
        directory.mkdir()
        write(directory)
        with zipfile.ZipFile(archive, "w") as bundle:
            for file in sorted(directory.rglob("*")):
                os.utime(file, (_ZIP_TIMESTAMP, _ZIP_TIMESTAMP))
                bundle.write(file, file.relative_to(directory))
        # Spark rejects new content under an old name, so the name is the content's hash.
        with archive.open("rb") as content:
            name = f"semgen-{hashlib.file_digest(content, 'sha256').hexdigest()[:32]}.zip"
        artifact = archive.replace(Path(_get_artifact_directory().name, name))
    add_session_file(spark, str(artifact))
    return name


@cache
def _get_artifact_directory() -> tempfile.TemporaryDirectory[str]:
    """It exists until the process exits: Spark rereads an artifact for each new executor."""
    return tempfile.TemporaryDirectory(prefix="semgen-")


def map_with_torch(rows: DataFrame, stage: TorchStage, schema: StructType) -> DataFrame:
    """Apply the worker of `stage` to each batch of `rows`. Its output must match `schema`."""
    devices = plan_devices(rows.sparkSession)
    if devices.max_workers:
        rows = rows.coalesce(devices.max_workers)
    arrow_schema = to_arrow_schema(schema, timezone="UTC")

    def map_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if (first_batch := next(batches, None)) is not None:  # An empty task loads no model.
            device = devices.select_task_device()
            worker, batches = _load_worker(stage, device), chain([first_batch], batches)
            yield from run_worker(worker, batches, arrow_schema, overlap=device.type != "cpu")

    return rows.mapInArrow(count_processed_rows(map_partition), schema)


def run_worker(
    worker: Worker, batches: Iterable[pa.RecordBatch], schema: pa.Schema, *, overlap: bool = False
) -> Iterator[pa.RecordBatch]:
    """Yield the outputs of `worker` for `batches`, in order and cast to `schema`.

    With `overlap`, a thread completes the outputs of one batch while `worker` runs on the next.
    """

    def complete_outputs(outputs: Iterable[Output]) -> Iterator[pa.RecordBatch]:
        for output in outputs:
            yield from complete_output(output).select(schema.names).cast(schema).to_batches()

    def collect_outputs(outputs: list[Output]) -> list[pa.RecordBatch]:
        return list(complete_outputs(outputs))

    tables = (pa.Table.from_batches([batch]) for batch in batches if len(batch))
    if not overlap:
        for table in tables:
            yield from complete_outputs(worker(table))
        return
    # The device's work stays on this thread, because CUDA graphs are thread-local.
    with ThreadPoolExecutor(1) as executor:
        pending: list[Future[list[pa.RecordBatch]]] = []
        for table in tables:
            pending.append(executor.submit(collect_outputs, list(worker(table))))
            if len(pending) > 1:
                yield from pending.pop(0).result()
        for future in pending:
            yield from future.result()


def complete_output(output: Output) -> pa.Table:
    """Return the table that a worker's `output` is, or builds."""
    return output if isinstance(output, pa.Table) else output()


@lru_cache(maxsize=1)
def _load_worker(stage: TorchStage, device: torch.device) -> Worker:
    if device.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            f"Spark assigned this task {device}, but torch can't use CUDA. Install a CUDA build of "
            "torch and a driver on the executors, or unset spark.task.resource.gpu.amount."
        )
    with tempfile.TemporaryDirectory() as directory:
        with zipfile.ZipFile(SparkFiles.get(stage.bundle)) as bundle:
            bundle.extractall(directory)
        return stage.load(Path(directory), device)


def repartition_for_inference(requests: DataFrame, row_count: int, key: str = USER_ID) -> DataFrame:
    """Repartition the `row_count` rows of `requests` by `key`, so that every task slot is used.

    Spark sizes partitions by bytes, which would run the inference in only a few tasks.
    """
    spark = requests.sparkSession
    slot_count = plan_devices(spark).max_workers or count_task_slots(spark)
    # Use a multiple of the slot count, so that no core is idle during the last wave of tasks.
    wave_count = -(-row_count // (slot_count * _MAX_USERS_PER_TASK))
    task_count = max(min(slot_count * wave_count, row_count // _MIN_USERS_PER_TASK), 1)
    return requests.repartition(task_count, key)
