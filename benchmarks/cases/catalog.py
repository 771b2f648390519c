"""Measures decoding throughput, load time and memory at 1.1M and 10M items."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.support.timing import Job, measure_throughput
from benchmarks.support.workload import PCP_POOL, Workload

_SMALL_ITEM_COUNT, _LARGE_ITEM_COUNT = _ITEM_COUNTS = (1_100_000, 10_000_000)


def benchmark_catalog_scale(shape: str, device: str, repeats: int) -> dict[str, Any]:
    """Return the throughput and the loading cost of catalogs of `shape`, by item count."""
    workloads = {item_count: Workload.simulate(item_count, shape) for item_count in _ITEM_COUNTS}
    jobs = {
        item_count: Job(
            partial(workload.build_decoder(PCP_POOL, device), workload.build_requests()),
            workload.user_count,
        )
        for item_count, workload in workloads.items()
    }
    rates = measure_throughput(jobs, repeats)
    loading = {
        item_count: _measure_loading_in_subprocess(workload, device)
        for item_count, workload in workloads.items()
    }
    share = rates[_LARGE_ITEM_COUNT] / rates[_SMALL_ITEM_COUNT]
    return {"users_per_second": rates, "share": share, "loading": loading}


def _measure_loading_in_subprocess(workload: Workload, device: str) -> dict[str, float]:
    """Load `workload` from files in a new process, as an executor does."""
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, context) as executor:
        workload.save(Path(directory))
        return executor.submit(_measure_loading, Path(directory), device).result()


def _measure_loading(directory: Path, device: str) -> dict[str, float]:
    """Memory is read after decoding, because a mapped file is resident only once it is read."""
    torch.set_num_threads(1)
    memory_before, started = _read_memory_gb(), time.perf_counter()
    workload = Workload.load(directory)
    decoder = workload.build_decoder(PCP_POOL, device)
    seconds = time.perf_counter() - started
    decoder(workload.build_requests())
    memory_after = _read_memory_gb()
    return {
        "load_seconds": seconds,
        "held_gb": memory_after["VmRSS"] - memory_before["VmRSS"],
        "peak_gb": memory_after["VmHWM"] - memory_before["VmRSS"],
        **({} if device == "cpu" else {"gpu_gb": torch.cuda.max_memory_allocated(device) / 1e9}),
    }


def _read_memory_gb() -> dict[str, float]:
    rows = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) * 1024 / 1e9 for row in rows if row[-1] == "kB"}
