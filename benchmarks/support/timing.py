"""Measures the duration and throughput of calls."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import torch


class Job(NamedTuple):
    call: Callable[[], object]
    user_count: int  # decoded by one call


def measure_seconds(call: Callable[[], object]) -> float:
    """Return the wall time of `call`."""
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure_throughput[Key](jobs: Mapping[Key, Job], repeats: int) -> dict[Key, float]:
    """Return the median users per second of each of `jobs`, over `repeats` runs after a warm-up.

    The jobs are interleaved, so that background load affects all of them equally.
    """
    rounds = [
        {key: measure_seconds(job.call) for key, job in jobs.items()} for _ in range(repeats + 1)
    ]
    return {
        key: job.user_count / statistics.median(seconds[key] for seconds in rounds[1:])
        for key, job in jobs.items()
    }


def find_fastest[Key](jobs: Mapping[Key, Job]) -> Key:
    """Return the key of the fastest of `jobs`. Time it again afterwards to avoid selection bias."""
    rates: dict[Key, float] = {}
    for key, job in jobs.items():
        with suppress(torch.OutOfMemoryError):  # A GPU may be too small for the largest batches.
            rates |= measure_throughput({key: job}, repeats=1)
    return max(rates, key=lambda key: rates[key])
