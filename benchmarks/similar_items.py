"""Recall@20 of a pool with `seed: item`, against tuned co-visitation, on public logs.

    python -m benchmarks.similar_items --data DIRECTORY --cache DIRECTORY [LOG[:CUTOFF] ...]

Every click in the horizon after the cutoff is a seed. Its targets are the other distinct items
among the user's next NEXT_CLICK_COUNT clicks. Recall is averaged over each user's seeds, and then
over the users. It prints one JSON line for each (log, cutoff), and needs no Spark.
"""

from __future__ import annotations

import argparse
import json
import time
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from benchmarks.support import local_logs
from benchmarks.support.workload import Workload
from semgen.config.pools import PoolConfig
from semgen.config.training import TrainConfig
from semgen.core.catalog import PoolPlan
from semgen.core.history_schema import EVENT, TIME
from semgen.core.ragged import Ragged, pad
from semgen.core.search.protocol import Requests
from semgen.core.seeds import ITEM_SEED, NEXT_CLICK_COUNT, USER_SEED, Seed
from semgen.core.trend_schema import COVISIT_DISTANCE, MICROS_PER_DAY

K = 20
# By log: the horizon in days, and a cutoff on which no constant was chosen.
LOGS = {"onlineretail": (14, "2011-10-28"), "beauty": (30, "2014-04-24")}
_BOOTSTRAP_DRAWS = 2000


@dataclass(frozen=True)
class Covisitation:
    """score(i, j) = w(i, j) · popularity(j) ** popularity_exponent / degree(j) ** degree_exponent

    w sums the decayed pairs of clicks that are at most `distance` apart. The most popular items
    fill a short list.
    """

    distance: int = COVISIT_DISTANCE
    half_life_days: float = 180
    degree_exponent: float = 0.5
    popularity_exponent: float = 0.5
    popularity_half_life_days: float = 15


GRID = {
    "popularity_exponent": (0, 0.25, 0.5, 0.75, 1),
    "degree_exponent": (0, 0.25, 0.5, 0.75, 1),
    "popularity_half_life_days": (2, 5, 15, 45),
    "half_life_days": (30, 90, 180, 720),
    "distance": (3, 5, 10, 30, 60),
}


class HeldOutPeriod:
    """The seeds and targets of `sequences` in the `days` from `cutoff`, and the earlier clicks."""

    def __init__(self, sequences: Ragged, item_count: int, cutoff: int, days: int) -> None:
        times = sequences.features[TIME]
        self.cutoff, self._item_count = cutoff, item_count
        self._known = sequences.filter_values(times < cutoff)
        held_out = sequences.filter_values(
            (times >= cutoff) & (times < cutoff + days * MICROS_PER_DAY)
        )
        user, item = held_out.owners.numpy(), held_out.values.numpy()
        earlier, later = _list_pairs(user, item, NEXT_CLICK_COUNT)
        click, self._target = np.unique(np.stack([earlier, item[later]]), axis=1)
        self.seeds, self._row = np.unique(item[click], return_inverse=True)
        self._user = np.unique(user[click], return_inverse=True)[1]
        weight = 1 / np.bincount(click)[click]
        self._weight = weight / np.bincount(self._user, weight)[self._user]
        self.is_unclicked = np.isin(self.seeds, self._known.values.numpy(), invert=True)
        self._sum_pairs = cache(self._sum_pairs)

    def compute_user_recalls(self, lists: np.ndarray) -> np.ndarray:
        """Return each user's recall, for `lists` [seeds, K]."""
        return np.bincount(self._user, self._weight * self._find_hits(lists))

    def compute_unclicked_recall(self, lists: np.ndarray) -> float:
        """Return the recall of `lists` over the seeds that had no click before the cutoff."""
        weight = self._weight * self.is_unclicked[self._row]
        return float(weight @ self._find_hits(lists) / weight.sum())

    def build_covisitation_lists(self, settings: Covisitation) -> np.ndarray:
        """Return the baseline's lists [seeds, K] under `settings`."""
        rows, degree = self._sum_pairs(settings.distance, settings.half_life_days)
        decays = self._decay_clicks(settings.popularity_half_life_days)
        popularity = np.bincount(self._known.values, decays, self._item_count) + 0.05
        factor = popularity**settings.popularity_exponent / degree**settings.degree_exponent
        # Only a row's own items and the most popular ones can be listed.
        filler = np.argsort(-popularity, kind="stable")[: K + 1]
        fill_scores = np.zeros((1, self._item_count))
        fill_scores[0, filler] = 1e-30 * popularity[filler]
        ones = sparse.csr_array(np.ones((len(self.seeds), 1)))
        scores = rows @ sparse.diags_array(factor) + ones @ sparse.csr_array(fill_scores)
        lengths = torch.from_numpy(np.diff(scores.indptr)).long()
        items = pad(torch.from_numpy(scores.indices), lengths, 0)
        values = pad(torch.from_numpy(scores.data), lengths, -1)
        values.masked_fill_(items == torch.from_numpy(self.seeds)[:, None], -1)
        return items.gather(1, values.topk(K).indices).numpy()

    def _find_hits(self, lists: np.ndarray) -> np.ndarray:
        return (lists[self._row] == self._target[:, None]).any(1)

    def _decay_clicks(self, half_life_days: float) -> np.ndarray:
        age_days = (self.cutoff - self._known.features[TIME].numpy()) / MICROS_PER_DAY
        return np.exp2(-age_days / half_life_days)

    def _sum_pairs(self, distance: int, half_life_days: float) -> tuple[Any, np.ndarray]:
        """Return the seeds' rows of w, and each item's smoothed degree."""
        item, size = self._known.values.numpy(), self._item_count
        earlier, later = _list_pairs(self._known.owners.numpy(), item, distance)
        decays = self._decay_clicks(half_life_days)[later]
        weights = sparse.csr_array((decays, (item[earlier], item[later])), (size, size))
        weights += weights.T
        degree = weights.sum(1)
        return weights[self.seeds], degree + 0.3 * degree.mean()


def _list_pairs(user: np.ndarray, item: np.ndarray, distance: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a user's clicks on two items that are at most `distance` apart."""
    gaps = range(1, distance + 1)
    parts = [
        np.flatnonzero((user[gap:] == user[:-gap]) & (item[gap:] != item[:-gap])) for gap in gaps
    ]
    earlier = np.concatenate(parts)
    return earlier, earlier + np.repeat(gaps, list(map(len, parts)))


def tune_covisitation(period: HeldOutPeriod) -> Covisitation:
    """Return the best settings for `period`, by coordinate ascent over GRID until none improves."""

    @cache
    def compute_recall(settings: Covisitation) -> float:
        return period.compute_user_recalls(period.build_covisitation_lists(settings)).mean()

    best, previous = Covisitation(), None
    while best != previous:
        previous = best
        for key, values in GRID.items():
            best = max([best, *(replace(best, **{key: v}) for v in values)], key=compute_recall)
    return best


def decode_lists(workload: Workload, period: HeldOutPeriod, decoder: str, seed: Seed) -> np.ndarray:
    """Return the lists [seeds, K] of the default item pool of `decoder`, without calibration.

    With `seed` "user", the model reads each seed as a user's only click.
    """
    pool = PoolConfig(seed=ITEM_SEED, decoder=decoder, k=K)
    plan = PoolPlan(pool.build_settings(workload.backbone.properties), seed=seed)
    seeds = torch.from_numpy(period.seeds)
    features = {TIME: torch.full_like(seeds, period.cutoff), EVENT: torch.zeros_like(seeds)}
    history = Ragged(seeds, torch.arange(len(seeds) + 1), features)
    requests = Requests(history, history, {"main": torch.zeros(len(seeds))})
    lists = workload.build_decoder(plan)(requests)["main"]
    return lists.items.view(len(seeds), K)[lists.users.argsort()].numpy()


def load_workload(
    log: str, date: str, sequences: Ragged, sids: np.ndarray, options: argparse.Namespace
) -> Workload:
    """Return the model of `log` for `date` from the cache, training it first if needed."""
    kind = PoolConfig(decoder=options.decoder).backbone_kind
    directory = options.cache / f"{log}-{date}-{kind}-{options.max_steps}"
    if not directory.exists():
        cutoff, settings = local_logs.parse_cutoff(date), TrainConfig(max_steps=options.max_steps)
        workload = local_logs.train_workload(sequences, sids, cutoff, LOGS[log][0], kind, settings)
        workload.save(directory)
    return Workload.load(directory)


def measure_case(log: str, date: str, options: argparse.Namespace) -> dict[str, Any]:
    """Score the lists of `log` as of `date`. The baseline is tuned on the horizon before."""
    items = local_logs.read_items(options.data / log)
    sequences = local_logs.read_sequences(options.data / log, items)
    if not (sid_file := options.cache / f"{log}-sids.npy").exists():
        np.save(sid_file, local_logs.build_sids(items))
    workload = load_workload(log, date, sequences, np.load(sid_file), options)
    cutoff, days = local_logs.parse_cutoff(date), LOGS[log][0]
    previous, period = (
        HeldOutPeriod(sequences, len(items), start, days)
        for start in (cutoff - days * MICROS_PER_DAY, cutoff)
    )
    settings = tune_covisitation(previous)
    lists = {
        "covisitation": period.build_covisitation_lists(settings),
        "one_click_user": decode_lists(workload, period, options.decoder, USER_SEED),
    }
    start_time = time.process_time()
    lists["pool"] = decode_lists(workload, period, options.decoder, ITEM_SEED)
    seconds = time.process_time() - start_time

    recalls = {name: period.compute_user_recalls(rows) for name, rows in lists.items()}
    pool, baseline = recalls["pool"], recalls["covisitation"]
    draws = np.random.default_rng(0).integers(len(pool), size=(_BOOTSTRAP_DRAWS, len(pool)))
    ratios = pool[draws].sum(1) / baseline[draws].sum(1)
    return {
        "log": log,
        "cutoff": date,
        "users": len(pool),
        "seeds": len(period.seeds),
        "unclicked_seeds": int(period.is_unclicked.sum()),
        "recall": {name: values.mean() for name, values in recalls.items()},
        "unclicked_seed_recall": {
            name: period.compute_unclicked_recall(rows) for name, rows in lists.items()
        },
        "ratio": pool.mean() / baseline.mean(),
        "ratio_interval": np.percentile(ratios, [2.5, 97.5]).tolist(),
        "covisitation": asdict(settings),
        "seeds_per_cpu_second": round(len(period.seeds) / seconds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", default=list(LOGS), help="default: each log at its test cutoff")
    add("--data", type=Path, required=True, help="has LOG/clicks.parquet and LOG/items.parquet")
    add("--cache", type=Path, required=True, help="keeps the SIDs and the trained models")
    add("--decoder", default="pcp")
    add("--max-steps", type=int, default=1600)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        log, _, date = case.partition(":")
        if log not in LOGS:
            parser.error(f"there is no log {log!r}; choose from {', '.join(LOGS)}")
        print(json.dumps(measure_case(log, date or LOGS[log][1], options)), flush=True)


if __name__ == "__main__":
    main()
