"""Estimates a run's decoding time and output size by extrapolating from a sample."""

import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from semgen.recall.decode import DecodeStage
from semgen.spark.udf import Worker, complete_output, map_with_torch, repartition_for_inference

MIN_SAMPLED_USERS, SAMPLED_SHARE = 2000, 0.01
_SAMPLED_ROWS = 100_000
_WARM_UP_USERS = 16
_COST_SCHEMA = T.StructType(
    [
        T.StructField("worker", T.StringType()),
        T.StructField("user_count", T.LongType()),
        T.StructField("bytes", T.LongType()),
        T.StructField("seconds", T.DoubleType()),
    ]
)


@dataclass(frozen=True)
class DecodingEstimate:
    sampled_users: int
    parallel_tasks: int
    seconds: float
    bytes: float


@dataclass(frozen=True)
class _CostStage:
    """Measures decoding inside the worker, since Spark's overhead would dominate a sample."""

    stage: DecodeStage
    scale: float  # the inverse of the sampling fraction

    @property
    def bundle(self) -> str:
        return self.stage.bundle

    def load(self, directory: Path, device: torch.device) -> Worker:
        decode_batch = self.stage.load(directory, device)

        def measure_batch(rows: pa.Table) -> Iterator[pa.Table]:
            list(decode_batch(rows.slice(0, _WARM_UP_USERS)))
            start_time = time.monotonic()
            tables = list(map(complete_output, decode_batch(rows)))
            seconds = time.monotonic() - start_time
            row = {
                "worker": f"{socket.gethostname()} {os.getpid()}",
                "user_count": len(rows),
                "bytes": round(sum(_estimate_parquet_bytes(table, self.scale) for table in tables)),
                "seconds": seconds,
            }
            yield pa.Table.from_pylist([row])

        return measure_batch


def estimate_decoding(requests: DataFrame, user_count: int, stage: DecodeStage) -> DecodingEstimate:
    """Run `stage` on a sample of `requests`, and extrapolate to all `user_count` users.

    The sample has as many tasks as the full run would, so it measures the same parallelism.
    """
    fraction = min(max(MIN_SAMPLED_USERS / user_count, SAMPLED_SHARE), 1.0)
    sample = repartition_for_inference(requests.sample(fraction=fraction, seed=0), user_count)
    start_time = time.monotonic()
    cost_rows = map_with_torch(sample, _CostStage(stage, 1 / fraction), _COST_SCHEMA)
    costs = cost_rows.toArrow().to_pandas()
    elapsed_seconds = time.monotonic() - start_time

    sample_size, worker_count = int(costs["user_count"].sum()), costs["worker"].nunique()
    scale = user_count / sample_size
    remaining_seconds = (scale - 1) * costs["seconds"].sum() / worker_count
    return DecodingEstimate(
        sampled_users=sample_size,
        parallel_tasks=worker_count,
        seconds=elapsed_seconds + remaining_seconds,
        # The workers scaled by 1 / fraction, which the sample size only approximates.
        bytes=scale * fraction * costs["bytes"].sum(),
    )


def estimate_stored_bytes(rows: DataFrame, row_count: int) -> float:
    """Estimate the Parquet size of all `row_count` `rows` from the first of them."""
    sample = rows.limit(_SAMPLED_ROWS).toArrow()
    return _estimate_parquet_bytes(sample, row_count / max(len(sample), 1))


def _estimate_parquet_bytes(sample: pa.Table, scale: float) -> float:
    """Extrapolate by `scale` from the second half of `sample`; the first builds dictionaries."""
    sample_bytes = _measure_parquet_bytes(sample)
    first_half_bytes = _measure_parquet_bytes(sample.slice(0, len(sample) // 2))
    return sample_bytes + (scale - 1) * 2 * (sample_bytes - first_half_bytes)


def _measure_parquet_bytes(table: pa.Table) -> int:
    def measure_column(name: str, use_dictionary: bool) -> int:
        sink = pa.MockOutputStream()  # counts the bytes without storing them
        pq.write_table(
            table.select([name]), sink, use_dictionary=use_dictionary, store_schema=False
        )
        return sink.size()

    # Spark keeps a column's dictionary only where it saves space.
    return sum(
        min(measure_column(name, use_dictionary=True), measure_column(name, use_dictionary=False))
        for name in table.column_names
    )
