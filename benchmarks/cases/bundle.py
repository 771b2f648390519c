"""Measures the latency of `Bundle.recommend` for one user, from raw clicks to item IDs."""

import datetime as dt
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.support.workload import PCP_POOL, Workload
from semgen.core.alpha import AlphaEstimator
from semgen.core.bundle import Bundle, Click
from semgen.core.bundle_format import BundleContents, ServingData
from semgen.core.history_schema import TIME
from semgen.core.models.files import save_backbone

_WARM_UP_REQUESTS = 10
_MICROS_PER_HOUR = 3600 * 10**6


def benchmark_bundle(workload: Workload, request_count: int = 500) -> dict[str, Any]:
    """Return the percentiles, in milliseconds, of one request for each of `request_count` users."""
    workload = workload.limit_users(request_count)
    item_count, trends = len(workload.catalog.rank), workload.catalog.trends
    cutoff = dt.datetime.fromtimestamp(int(trends.cutoff) / 1e6 if trends else time.time(), dt.UTC)
    item_ids = [f"B{item:012}" for item in range(item_count)]
    serving = ServingData(
        cutoff,
        {"main": AlphaEstimator(0.5, 4, 0.5, 0.5, 5, 30, 30, None, False, "UTC")},
        popularity=torch.rand(item_count, dtype=torch.float64),
        has_sid=torch.ones(item_count, dtype=torch.bool),
    )
    backbones = {workload.backbone.kind: workload.backbone}
    with tempfile.TemporaryDirectory() as directory:
        contents = BundleContents(backbones, workload.catalog, {"main": PCP_POOL}, serving)
        contents.save(Path(directory), item_ids, save_backbone)
        bundle = Bundle(directory)
    histories = _build_histories(workload, item_ids, cutoff)

    def measure_requests(clock: Callable[[], float]) -> dict[str, float]:
        seconds = []
        for history in histories[:_WARM_UP_REQUESTS] + histories:
            start_time = clock()
            bundle.recommend([history], now=cutoff)
            seconds.append(clock() - start_time)
        percentiles = np.percentile(seconds[_WARM_UP_REQUESTS:], [50, 99]) * 1000
        return dict(zip(("p50_ms", "p99_ms"), percentiles.tolist(), strict=True))

    return {
        "clicks_per_request": float(np.mean(list(map(len, histories)))),
        "wall_time": measure_requests(time.perf_counter),
        "cpu_time": measure_requests(time.process_time),
    }


def _build_histories(
    workload: Workload, item_ids: list[str], cutoff: dt.datetime
) -> list[list[Click]]:
    """Return each user's clicks. If `workload` has no times, they are in the month to `cutoff`."""
    history = workload.history
    ages = torch.randint(1, 720 * _MICROS_PER_HOUR, history.values.shape)
    times = history.features.get(TIME, round(cutoff.timestamp() * 1e6) - ages)
    return [
        [
            (item_ids[int(item)], dt.datetime.fromtimestamp(micros / 1e6, dt.UTC))
            for item, micros in zip(items, row_times, strict=True)
        ]
        for items, row_times in zip(
            history.to_lists(), replace(history, values=times).to_lists(), strict=True
        )
    ]
