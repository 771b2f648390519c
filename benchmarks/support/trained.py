"""Workloads with a trained default backbone, built without Spark."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.support import local_logs
from benchmarks.support.simulation import CATEGORY_COUNT, ClickSimulator, ShopSize, simulate_sids
from benchmarks.support.workload import Workload
from semgen.config.training import TrainConfig
from semgen.core.history_schema import EVENT, TIME
from semgen.core.ragged import Ragged, compute_offsets
from semgen.core.trend_schema import MICROS_PER_DAY

_SETTINGS = TrainConfig(max_steps=1600, validation_users=500)
_SIMULATED_DAYS, _SIMULATED_HORIZON_DAYS = 60, 7
_BEAUTY_DATE, _BEAUTY_HORIZON_DAYS = "2014-07-15", 30


def simulate_sequences(
    rng: np.random.Generator, size: ShopSize, shape: str, days: int
) -> tuple[np.ndarray, Ragged]:
    """Return the SIDs and the users' clicks of a shop of `size`, at times from 0 to `days`."""
    sids = simulate_sids(rng, size.item_count, shape)
    users, items = ClickSimulator(rng, sids, size.user_count, shape).sample_clicks(size.click_count)
    order = users.argsort(stable=True)
    times = torch.from_numpy(order * (days * MICROS_PER_DAY // size.click_count))
    lengths = torch.from_numpy(np.bincount(users))
    features = {TIME: times, EVENT: torch.zeros_like(times)}
    offsets = compute_offsets(lengths[lengths > 0])
    return sids, Ragged(torch.from_numpy(items[order]), offsets, features)


def train_on_simulation(size: ShopSize, shape: str, kind: str) -> Workload:
    """Train a backbone of `kind` on a shop of `size` and `shape`, from a random seed."""
    sids, sequences = simulate_sequences(np.random.default_rng(), size, shape, _SIMULATED_DAYS)
    return _train(sids, sequences, _SIMULATED_DAYS * MICROS_PER_DAY, _SIMULATED_HORIZON_DAYS, kind)


def train_on_beauty(directory: Path, kind: str) -> Workload:
    """Train a backbone of `kind` on the Amazon Beauty tables in `directory`."""
    items = local_logs.read_items(directory)
    sids, sequences = local_logs.build_sids(items), local_logs.read_sequences(directory, items)
    return _train(
        sids, sequences, local_logs.parse_cutoff(_BEAUTY_DATE), _BEAUTY_HORIZON_DAYS, kind
    )


def _train(sids: np.ndarray, clicks: Ragged, cutoff: int, horizon_days: int, kind: str) -> Workload:
    """Return the trained workload, with random calibration terms and categories."""
    workload = local_logs.train_workload(clicks, sids, cutoff, horizon_days, kind, _SETTINGS)
    edge_count = sum(level.children for level in workload.catalog.trie.levels)
    catalog = replace(
        workload.catalog,
        item_filters={"main": torch.ones(len(sids), dtype=torch.bool)},
        edge_values={"popularity": torch.randn(edge_count) / 10},
        categories=torch.randint(CATEGORY_COUNT, (len(sids),), dtype=torch.int32),
    )
    return replace(workload, catalog=catalog, alpha=torch.rand(workload.user_count) / 2)
