"""Measures the time and peak memory of a command, including its child processes."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import psutil

Measurements = dict[str, float]


def measure_process(command: Sequence[object], expected_exit_code: int = 0) -> Measurements:
    """Run `command`, require `expected_exit_code`, and return its time and peak memory by role.

    Memory is the resident set size, so a shared page is counted for each process.
    """
    with tempfile.TemporaryFile("w+") as log:
        started, peak_bytes = time.perf_counter(), Counter[str]()
        process = psutil.Popen([str(argument) for argument in command], stdout=log, stderr=log)
        while True:
            sizes = sorted(_iterate_resident_sizes(process))  # `dict` keeps each role's largest.
            peak_bytes |= Counter(dict(sizes) | {"all": sum(size for _, size in sizes)})
            with suppress(psutil.TimeoutExpired):
                exit_code = process.wait(0.5)
                break
        seconds = time.perf_counter() - started
        if exit_code != expected_exit_code:
            log.seek(0)
            print(log.read()[-4000:], file=sys.stderr)
            raise subprocess.CalledProcessError(exit_code, process.args)
    return {"seconds": seconds, **{f"{role}_gb": size / 1e9 for role, size in peak_bytes.items()}}


def measure_interleaved(
    jobs: Mapping[str, Callable[[], Measurements]], repeats: int
) -> dict[str, Measurements]:
    """Run `jobs` in `repeats` interleaved rounds, and return the median of each measurement."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(repeats)]
    return {
        name: {
            key: statistics.median(results[name].get(key, 0) for results in rounds)
            for key in first_result
        }
        for name, first_result in rounds[0].items()
    }


def _iterate_resident_sizes(root: psutil.Process) -> Iterator[tuple[str, int]]:
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # Skip only the process that has exited.
            yield _classify_process(process), process.memory_info().rss


def _classify_process(process: psutil.Process) -> str:
    if "pyspark.daemon" in process.cmdline():
        return "each_worker"
    return "jvm" if process.name() == "java" else "driver"
