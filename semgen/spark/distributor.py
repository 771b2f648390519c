"""Runs one function on all the partitions of a DataFrame at once, as a torch process group."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Rendezvous:
    rank: int
    size: int
    address: tuple[str, int]  # on the host of rank 0


def run_on_partitions[T](
    rows: DataFrame, partition_count: int, function: Callable[[pa.Table, Rendezvous], T]
) -> T:
    """Call `function` on each of the `partition_count` partitions of `rows`, in a barrier stage.

    Return the result of rank 0. If one call fails, Spark ends the others, and the job fails.

    `TorchDistributor` supplies the task: the rendezvous, and the transport of the result. Its
    launcher is not used, since it copies each partition to a file that outlives a killed task,
    rejects a fractional GPU amount, and opens unauthenticated ports on every interface.
    """
    distributor = TorchDistributor(partition_count, local_mode=False, use_gpu=False)
    distributor._check_encryption()
    distributor.driver_address, distributor.log_streaming_server_port = "", -1
    # The two closures are pickled together, so in each task they share these objects.
    partition: list[pa.RecordBatch] = []
    task_environment: dict[str, str] = {}

    def call_function(*_: Any) -> T:
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        rendezvous = Rendezvous(int(os.environ["RANK"]), partition_count, address)
        # The distributor has hidden the GPUs, and Spark reuses this process for other tasks.
        for name in os.environ.keys() - task_environment.keys():
            del os.environ[name]
        os.environ.update(task_environment)
        return function(pa.Table.from_batches(partition), rendezvous)

    run_distributor = distributor._get_spark_task_function(call_function, function, None, None)

    def run_task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        partition.extend(batches)
        task_environment.update(os.environ)
        chunks = list(run_distributor(iter(())))
        partition.clear()
        yield from chunks

    result = rows.mapInArrow(run_task, "chunk binary", barrier=True).toArrow()
    return cloudpickle.loads(b"".join(result["chunk"].to_pylist()))
