"""Measures ReGen's throughput against the paper's backbone, by catalog size and by SID shape."""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.peers.regen_paper import PaperBackbone
from benchmarks.support.simulation import SHAPES
from benchmarks.support.timing import Job, find_fastest, measure_throughput
from benchmarks.support.workload import REGEN_POOL, Workload
from semgen.core.models.kinds import MASKED
from semgen.core.search.batch_decoder import BatchDecoder

_ITEM_COUNTS = (25_000, 1_100_000)
_SIMULATED_USER_COUNT = 2000
_PAPER_BATCH_COUNT = 8


def measure_semgen(workload: Workload, device: str, repeats: int) -> dict[str, float]:
    """Return the index build time and the throughput of the built-in backbone on `workload`."""
    started = time.perf_counter()
    decoder = workload.build_decoder(REGEN_POOL, device)
    index_seconds = time.perf_counter() - started
    job = Job(partial(decoder, workload.build_requests()), workload.user_count)
    return {
        "items": len(workload.catalog.rank),
        "users": workload.user_count,
        "index_seconds": index_seconds,
        **measure_throughput({"users_per_second": job}, repeats),
    }


def build_paper_job(workload: Workload, device: str, batch_size: int) -> Job:
    """Take batches at even quantiles of history length, each with histories of similar length."""
    backbone = PaperBackbone(workload.backbone.shape.codebook_sizes)
    decoder = BatchDecoder(backbone, workload.catalog, {"main": REGEN_POOL}, device)
    decoder.batch_size = batch_size
    quantiles = (torch.arange(_PAPER_BATCH_COUNT) + 0.5) / _PAPER_BATCH_COUNT
    starts = (quantiles * (workload.user_count - batch_size)).long()
    ranks = (starts[:, None] + torch.arange(batch_size)).flatten()
    sample = workload.select_users(workload.history.lengths.argsort()[ranks])
    return Job(partial(decoder, sample.build_requests()), sample.user_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", type=Path, help="with a masked backbone; default: simulated")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shape", choices=SHAPES, default="even")
    options = parser.parse_args()
    device, repeats = options.device, options.repeats
    simulated_workloads = [
        Workload.simulate(item_count, options.shape, _SIMULATED_USER_COUNT, MASKED)
        for item_count in _ITEM_COUNTS
    ]
    workload = Workload.load(options.workload) if options.workload else simulated_workloads[0]

    semgen_result = measure_semgen(workload, device, repeats)
    batch_sizes = (1, 2, 4, 8) if device == "cpu" else (4, 16, 64, 256)
    paper_jobs = {size: build_paper_job(workload, device, size) for size in batch_sizes}
    batch_size = find_fastest(paper_jobs)
    paper_rates = measure_throughput({batch_size: paper_jobs[batch_size]}, repeats)
    small_result, large_result = (
        measure_semgen(simulated, device, repeats) for simulated in simulated_workloads
    )
    counter_workload = Workload.simulate(_ITEM_COUNTS[-1], "counter", _SIMULATED_USER_COUNT, MASKED)
    results = {
        "threads": torch.get_num_threads(),
        "semgen": semgen_result,
        "paper_form_by_batch": paper_rates,
        "ratio": semgen_result["users_per_second"] / paper_rates[batch_size],
        "simulated": [small_result, large_result],
        "collision_counter": measure_semgen(counter_workload, device, repeats),
        "slowdown": small_result["users_per_second"] / large_result["users_per_second"],
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
