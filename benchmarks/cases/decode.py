"""Compares the built-in backbone and the search together with Hugging Face `generate`."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchmarks.cases.backbone import compute_overlap
from benchmarks.peers.hf_generate import build_t5_decoder
from benchmarks.support.timing import Job, find_fastest, measure_throughput
from benchmarks.support.workload import PCP_POOL, Workload

_MIN_PEER_USER_COUNT = 8


def benchmark_decode(workload: Workload, device: str, repeats: int) -> dict[str, Any]:
    """Return the users per second of semgen and, if it is installed, `generate`, by precision."""
    requests, results = workload.build_requests(), {}
    reference_lists = workload.build_decoder(PCP_POOL)(requests)["main"]
    for precision in ("float32", "bfloat16"):
        decoder = workload.build_decoder(replace(PCP_POOL, precision=precision), device)
        jobs = {"semgen": Job(partial(decoder, requests), workload.user_count)}
        overlap = compute_overlap(reference_lists, decoder(requests)["main"])
        result = {"share_of_cpu_float32_lists": overlap}
        if find_spec("transformers"):
            peer = build_t5_decoder(workload, PCP_POOL.settings, precision, device)
            batch_sizes = (1, 2, 4, 8) if device == "cpu" else (4, 16, 64, 256)
            user_count = max(_MIN_PEER_USER_COUNT, *batch_sizes)
            peer_jobs = {
                size: Job(partial(peer, user_count, size), user_count) for size in batch_sizes
            }
            batch_size = find_fastest(peer_jobs)
            result["generate_batch"], jobs["generate"] = batch_size, peer_jobs[batch_size]
        result |= measure_throughput(jobs, repeats)
        if "generate" in result:
            result["ratio"] = result["semgen"] / result["generate"]
        results[precision] = result
    return results
