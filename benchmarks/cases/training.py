"""Times the training steps of each objective and backbone on simulated clicks, without Spark."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.support.simulation import ShopSize
from benchmarks.support.trained import simulate_sequences
from semgen.config.training import TrainConfig
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.trend_schema import MICROS_PER_DAY
from semgen.training.device import is_bfloat16_native
from semgen.training.next_click import NextClickData
from semgen.training.next_days.period import Period
from semgen.training.next_days.task import NextDaysData
from semgen.training.task import Stage, Task
from semgen.training.trainer import Optimization
from semgen.training.workers import WorkerGroup

# The batch follows the log's size. Preparing a next-days log of that size would take minutes.
NEXT_CLICK_SIZE = ShopSize(item_count=25_000, user_count=200_000, click_count=4_100_000)
NEXT_DAYS_SIZE = ShopSize(item_count=25_000, user_count=25_000, click_count=500_000)
_DAYS, _HORIZON_DAYS = 22, 7
_WARMUP_STEPS = 2


def benchmark_training(
    device: str,
    seed: int = 0,
    seconds_per_stage: float = 2.5,
    next_click_size: ShopSize = NEXT_CLICK_SIZE,
    next_days_size: ShopSize = NEXT_DAYS_SIZE,
) -> dict[str, Any]:
    """Return the examples per second of each stage on `device`, with its own batch and precision.

    An example is a click under next_click, and a user at a cutoff under next_days. The times
    include building the batches on the host, and leave out validation.
    """
    rng, group = np.random.default_rng(seed), WorkerGroup(torch.device(device))
    torch.manual_seed(seed)
    results: dict[str, Any] = {
        "input": {"next_click": str(next_click_size), "next_days": str(next_days_size)},
        "precision": "bfloat16" if is_bfloat16_native(group.device) else "float32",
    }
    for name, task, stage in _iterate_stages(rng, group, next_click_size, next_days_size):
        results[name] = _time_steps(Optimization(task.model, stage, group), seconds_per_stage)
    return results


def _iterate_stages(
    rng: np.random.Generator,
    group: WorkerGroup,
    next_click_size: ShopSize,
    next_days_size: ShopSize,
) -> Iterator[tuple[str, Task, Stage]]:
    sids, sequences = simulate_sequences(rng, next_click_size, "skewed", _DAYS)
    next_click = NextClickData(torch.from_numpy(sids), sequences, TrainConfig(), group)
    sids, sequences = simulate_sequences(rng, next_days_size, "skewed", _DAYS)
    period = Period(_DAYS * MICROS_PER_DAY, _HORIZON_DAYS, torch.arange(len(sequences)) % 10 == 0)
    next_days = NextDaysData(torch.from_numpy(sids), sequences, period, TrainConfig(), group)
    for data in (next_click, next_days):
        for kind in (AUTOREGRESSIVE, MASKED):
            task = data.build_task(kind, tuple((data.sids.amax(0) + 1).tolist()), None)
            if data is next_click:
                yield f"next_click {kind}", task, task.stage
                continue
            if kind == AUTOREGRESSIVE:  # This stage is the same for both kinds.
                yield "next_days mixture", task, task.stage
            if task.extension:
                yield f"next_days {kind} preferences", task, task.extension.stage


def _time_steps(optimization: Optimization, seconds: float) -> dict[str, float]:
    for _ in range(_WARMUP_STEPS):
        float(optimization.run_step()[0])  # Reading the loss waits for the device.
    start_time, step_count, example_count = time.perf_counter(), 0, 0
    while not step_count or time.perf_counter() - start_time < seconds:
        loss, batch_size = optimization.run_step()
        step_count, example_count = step_count + 1, example_count + batch_size
    last_loss = float(loss)
    return {
        "examples_per_second": example_count / (time.perf_counter() - start_time),
        "examples_per_step": example_count / step_count,
        "last_loss": last_loss,
    }
