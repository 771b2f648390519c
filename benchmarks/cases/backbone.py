"""Times a built-in backbone and its decoder together, beside release 0.1.0."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support.release import add_release_ratio, start_release_jobs
from benchmarks.support.timing import Job, measure_throughput
from benchmarks.support.workload import Workload
from semgen.core.catalog import PoolPlan
from semgen.core.models.next_days.network import NextDays
from semgen.core.search.protocol import CandidateLists

_COMPARED_USER_COUNT = 512


def compute_overlap(expected: CandidateLists, actual: CandidateLists) -> float:
    """Return the share of the (user, item) pairs of `expected` that are also in `actual`."""
    expected_pairs, actual_pairs = (
        lists.users.repeat_interleave(lists.lengths) << 32 | lists.items
        for lists in (expected, actual)
    )
    return float(np.isin(expected_pairs, actual_pairs).mean())


def benchmark_backbone(
    workload: Workload, pool: PoolPlan, device: str, repeats: int, release: Path | None
) -> dict[str, Any]:
    """Return the users per second of `pool` on `workload`. `release` is 0.1.0's interpreter."""
    decode = partial(workload.build_decoder(pool, device), workload.build_requests())
    with start_release_jobs(release, workload, pool) as peers:
        jobs = {"semgen": Job(decode, workload.user_count), **peers}
        result: dict[str, Any] = add_release_ratio(measure_throughput(jobs, repeats))
    result["clicks_per_user"] = len(workload.history.values) / workload.user_count
    if isinstance(workload.backbone, NextDays):  # Without them, the search skips the heads.
        result["has_preferences"] = bool(workload.backbone.heads[0].user.weight.any())
    if device != "cpu":
        sample = workload.limit_users(_COMPARED_USER_COUNT)
        cpu_lists = sample.build_decoder(pool)(sample.build_requests())["main"]
        result["share_of_cpu_lists"] = compute_overlap(cpu_lists, decode()["main"])
    return result
