"""Measures the decode UDF from Arrow to Arrow, with a decoder that costs nothing. No JVM runs."""

import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import LongType, StringType

from benchmarks.support.workload import PCP_POOL, Workload
from semgen.core.bundle_format import BundleContents
from semgen.core.history_schema import EVENT_FEATURES
from semgen.core.search.protocol import CandidateLists
from semgen.recall.decode import DecodeWorker, build_list_schema
from semgen.spark import columns
from semgen.spark.arrow import to_list_array
from semgen.spark.udf import run_worker

_BATCH_SIZE = 10_000  # Spark's default
_CLICKS_PER_USER = 25


def benchmark_udf(workload: Workload, repeats: int) -> dict[str, Any]:
    """Return the users per CPU second on the catalog of `workload`, by type of ID.

    It covers reading and writing Arrow's stream format, parsing the requests, validating the lists
    and looking up their IDs. Listed items are uniformly random, the worst case for the CPU's cache.
    """
    rng, item_count = np.random.default_rng(), len(workload.catalog.rank)
    contents = BundleContents({}, workload.catalog, {"main": PCP_POOL})
    lists, clicks = _simulate_lists(rng, item_count, PCP_POOL.settings.k)
    results = {}
    for name, id_type in {"integer_ids": LongType(), "text_ids": StringType()}.items():
        item_ids, user_ids = (
            pa.array(
                ids
                if id_type == LongType()
                else [f"item-{index:07}-{index % 100}" for index in ids.tolist()]
            )
            for ids in (rng.permutation(item_count), rng.permutation(_BATCH_SIZE))
        )
        worker = DecodeWorker(lambda _: {"main": lists}, contents, item_ids)
        schema = to_arrow_schema(build_list_schema(id_type, id_type))
        request = _build_request_batch(user_ids, clicks)
        stream, seconds = _write_stream([request], request.schema), []
        for _ in range(repeats + 1):
            start_time = time.process_time()
            output = _write_stream(run_worker(worker, pa.ipc.open_stream(stream), schema), schema)
            seconds.append(time.process_time() - start_time)
        table = pa.ipc.open_stream(output).read_all()
        results[name] = {
            "users_per_second": _BATCH_SIZE / statistics.median(seconds[1:]),
            "valid_share": float(table[columns.IS_VALID].to_numpy().mean()),
        }
    return results


def _simulate_lists(
    rng: np.random.Generator, item_count: int, k: int
) -> tuple[CandidateLists, torch.Tensor]:
    """Return lists of `k` items, in a random order of users, and each user's clicks."""
    rows = [rng.choice(item_count, k + _CLICKS_PER_USER, False) for _ in range(_BATCH_SIZE)]
    items, users = torch.from_numpy(np.stack(rows)), torch.randperm(_BATCH_SIZE)
    lists = CandidateLists(
        users=users,
        lengths=torch.full((_BATCH_SIZE,), k),
        items=items[users, :k].flatten(),
        scores=-torch.rand(_BATCH_SIZE * k),
        seconds=torch.zeros(_BATCH_SIZE),
        target_survival=torch.empty(0, 2),
    )
    return lists, items[:, k:].flatten()


def _build_request_batch(user_ids: pa.Array, clicks: torch.Tensor) -> pa.RecordBatch:
    lengths = torch.full((_BATCH_SIZE,), _CLICKS_PER_USER)
    features = {
        columns.FEATURE_PREFIX + feature.name: to_list_array(clicks, lengths)
        for feature in EVENT_FEATURES
    }
    return pa.record_batch(
        {
            columns.USER_ID: user_ids,
            columns.HISTORY: to_list_array(clicks.int(), lengths),
            **features,
            columns.SEEN: to_list_array(clicks.int(), lengths),
            columns.LAST_CLICK: np.arange(_BATCH_SIZE),
            columns.ALPHAS: to_list_array(torch.rand(_BATCH_SIZE).double(), lengths.clamp(max=1)),
        }
    )


def _write_stream(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue()
