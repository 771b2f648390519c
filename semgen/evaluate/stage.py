"""Decodes and scores on the executors. It returns only sums, never a user's list."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql import types as T
from safetensors.numpy import load_file, save_file

from semgen.core.catalog import PoolPlan
from semgen.core.ragged import Ragged, pad
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.beam import pack_pair
from semgen.core.search.exclusion import select_excluded_items
from semgen.core.search.protocol import CandidateLists, Requests
from semgen.evaluate.baselines.lists import ListBuilder
from semgen.evaluate.baselines.settings import Heuristic
from semgen.evaluate.baselines.statistics import BaselineStatistics, Popularity
from semgen.evaluate.bootstrap import BUCKET_COUNT
from semgen.evaluate.held_out_users import HeldOutUsers
from semgen.evaluate.item_metadata import ItemMetadata
from semgen.evaluate.metrics import PADDING, Outcome, iterate_metric_terms, iterate_recall_terms
from semgen.recall.artifact import BundleArtifact
from semgen.recall.requests import add_match_values, get_match_values, parse_requests
from semgen.recall.rules import ItemRules
from semgen.spark.arrow import to_list_array
from semgen.spark.columns import ITEM
from semgen.spark.udf import Worker
lazy from semgen.evaluate.baselines.rules import UserRules  # It imports Numba.

SEARCH_TIME_METRIC = "search_ms_per_user"
USER_HASH = "user_hash"  # the request column that determines a user's bucket and jackknife group
_ITEM_METADATA_FILE = "item_metadata.safetensors"

# In a row with a `metric`, `values` holds the sums, then the weights, then the target counts of
# the user buckets. In a row with an `item`, it holds the top-k impressions in each user group.
SCORE_SCHEMA = T.StructType(
    [
        T.StructField("arm", T.StringType()),
        T.StructField("metric", T.StringType()),
        T.StructField("k", T.LongType()),
        T.StructField(ITEM, T.LongType()),
        T.StructField("leaf", T.LongType()),
        T.StructField("values", T.ArrayType(T.DoubleType())),
    ]
)


@dataclass(frozen=True)
class PoolHeuristic:
    """A baseline without a model."""

    arm_name: str  # the arm whose k, item filter and rules it uses
    heuristic: Heuristic


@dataclass(frozen=True)
class ScoreStage:
    """A `TorchStage` that scores the pools of a distributed bundle, and `heuristics`."""

    artifact: BundleArtifact
    heuristics: tuple[tuple[str, PoolHeuristic], ...]
    ks: tuple[int, ...]
    group_count: int  # of the jackknife
    event_weights: tuple[tuple[str, float], ...]  # the entries of clicks.events

    @property
    def bundle(self) -> str:
        return self.artifact.name

    def load(self, directory: Path, device: torch.device) -> Worker:
        """Implement `TorchStage`: build the worker on `device` from the files in `directory`."""
        return _Scorer(self, directory, device)


def save_scoring_inputs(
    directory: Path, item_metadata: ItemMetadata | None, statistics: BaselineStatistics
) -> None:
    """Write `item_metadata` and `statistics` into a bundle's `directory`, for `ScoreStage`.

    Without `item_metadata`, the stage computes only the metrics of `iterate_recall_terms`.
    """
    statistics.save(directory)
    if item_metadata:
        arrays = {key.name: getattr(item_metadata, key.name) for key in fields(item_metadata)}
        save_file(arrays, directory / _ITEM_METADATA_FILE)


def list_metric_ks(ks: tuple[int, ...], pool_k: int) -> list[int]:
    """Return the cutoffs of a pool's metrics, ascending: the `ks` below `pool_k`, and `pool_k`."""
    return sorted({pool_k, *(k for k in ks if k < pool_k)})


class _Scorer:
    def __init__(self, stage: ScoreStage, directory: Path, device: torch.device) -> None:
        contents = stage.artifact.load(directory)
        self.stage, self.pools, self.catalog = stage, contents.pools, contents.catalog
        self.contents = contents
        self.decoder = BatchDecoder(contents.backbones, contents.catalog, self.pools, device)
        file = directory / _ITEM_METADATA_FILE
        self.item_metadata = ItemMetadata(**load_file(file)) if file.exists() else None
        self.statistics = BaselineStatistics.load(directory)

    def __call__(self, rows: pa.Table) -> Iterator[pa.Table]:
        users = HeldOutUsers.parse(rows, dict(self.stage.event_weights))
        targets, user_hashes = users.targets, rows[USER_HASH].to_numpy()
        requests, _ = parse_requests(rows, list(self.pools))
        requests = add_match_values(requests, rows, self.contents)
        target_items = Ragged(targets.values, targets.offsets)
        for name, lists in self.decoder(replace(requests, targets=target_items)).items():
            pool = self.pools[name]
            outcome = self._build_search_outcome(name, requests, lists, targets)
            yield from self._iterate_tables(
                name, pool, outcome, user_hashes[lists.users.numpy()], lists.seconds.numpy()
            )
        for name, baseline in self.stage.heuristics:
            start_time, pool = time.perf_counter(), self.pools[baseline.arm_name]
            heuristic_lists = self._run_heuristic(
                baseline.heuristic, pool, users, get_match_values(requests, baseline.arm_name)
            )
            seconds = np.full(len(rows), (time.perf_counter() - start_time) / len(rows))
            outcome = Outcome.from_targets(heuristic_lists, targets)
            yield from self._iterate_tables(name, pool, outcome, user_hashes, seconds)

    def _build_search_outcome(
        self, name: str, requests: Requests, lists: CandidateLists, targets: Ragged
    ) -> Outcome:
        pool = self.pools[name]
        levels_survived, leaf_rank = lists.target_survival.numpy().T
        padded = pad(lists.items, lists.lengths, PADDING).numpy()
        padded = np.pad(padded, ((0, 0), (0, 1)), constant_values=PADDING)  # never of width 0
        outcome = replace(
            Outcome.from_targets(padded, targets.select_rows(lists.users)), leaf_rank=leaf_rank
        )
        if not pool.decoder.has_level_beams:
            return outcome
        user, target = lists.users[outcome.user], torch.from_numpy(outcome.target)
        excluded = requests.get_excluded_items(pool.settings.exclude_seen)
        is_excluded = torch.isin(
            pack_pair(user, target), pack_pair(excluded.owners, excluded.values)
        )
        is_eligible = ~is_excluded.numpy() & ItemRules.from_pool(self.catalog, pool).is_eligible(
            get_match_values(requests, name), user.numpy(), outcome.target
        )
        return replace(outcome, levels_survived=levels_survived, is_eligible=is_eligible)

    def _run_heuristic(
        self, heuristic: Heuristic, pool: PoolPlan, users: HeldOutUsers, match_values: np.ndarray
    ) -> np.ndarray:
        if half_life_days := heuristic.popular_half_life_days:
            popularity = self.statistics.popularity[half_life_days]
        else:
            rank = self.catalog.rank.numpy()
            popularity = Popularity(np.zeros(len(rank)), rank.argsort())
        rules = ItemRules.from_pool(self.catalog, pool)
        user_rules = UserRules(rules, match_values) if pool.match or pool.max_per else None
        builder = ListBuilder(
            popularity, self.statistics, rules.allowed, pool.settings.k, user_rules
        )
        excluded = select_excluded_items(users.seen, heuristic.exclude_seen)
        return builder.build_lists(heuristic.blend, users.history, excluded)

    def _iterate_tables(
        self,
        arm_name: str,
        pool: PoolPlan,
        outcome: Outcome,
        user_hashes: np.ndarray,
        seconds: np.ndarray,
    ) -> Iterator[pa.Table]:
        """Yield the metric rows, then the item rows. `user_hashes` and `seconds` are [users]."""
        ks = list_metric_ks(self.stage.ks, pool.settings.k)
        if self.item_metadata:
            user_weight = 1 / np.bincount(outcome.user)[outcome.user]
            terms = [
                *iterate_metric_terms(outcome, self.item_metadata, ks, self.catalog.trie.depth),
                (SEARCH_TIME_METRIC, 1000 * seconds[outcome.user], user_weight),
            ]
        else:
            terms = list(iterate_recall_terms(outcome, ks))
        buckets = user_hashes[outcome.user] % BUCKET_COUNT
        sums = {name: _sum_by_bucket(buckets, values, weights) for name, values, weights in terms}
        yield _build_table(arm_name, np.stack(list(sums.values())), metric=list(sums))
        if not self.item_metadata:
            return
        for k in ks:
            items, counts = self._count_impressions(outcome.lists[:, :k], user_hashes)
            leaves = self.catalog.trie.leaf.numpy()[items].astype(np.int64)
            yield _build_table(arm_name, counts, k=np.full(len(items), k), item=items, leaf=leaves)

    def _count_impressions(
        self, lists: np.ndarray, user_hashes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct items of `lists`, and their impressions [items, groups]."""
        group_count, is_item = self.stage.group_count, lists != PADDING
        items = np.flatnonzero(np.bincount(lists[is_item]))
        row_by_item = np.zeros(len(self.catalog.rank), np.int64)
        row_by_item[items] = np.arange(len(items))
        cells = (row_by_item[lists] * group_count + user_hashes[:, None] % group_count)[is_item]
        counts = np.bincount(cells, minlength=len(items) * group_count)
        return items, counts.reshape(-1, group_count)


def _sum_by_bucket(buckets: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [3 * BUCKET_COUNT]: the weighted sums, the weights and the target counts."""
    addends = (values * weights, weights, weights > 0)
    return np.concatenate([np.bincount(buckets, addend, BUCKET_COUNT) for addend in addends])


def _build_table(arm_name: str, values: np.ndarray, **columns: object) -> pa.Table:
    """Build rows of `SCORE_SCHEMA` from `values` [rows, width]. Omitted `columns` are null."""
    row_count, width = values.shape
    lists = to_list_array(pa.array(values.ravel().astype(float)), torch.full((row_count,), width))
    null_integers = pa.nulls(row_count, pa.int64())
    defaults = {
        "arm": pa.repeat(arm_name, row_count),
        "metric": pa.nulls(row_count, pa.string()),
        "k": null_integers,
        ITEM: null_integers,
        "leaf": null_integers,
        "values": lists,
    }
    return pa.table(defaults | columns)
