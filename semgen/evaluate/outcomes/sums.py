"""Reduces a batch of published lists, with their users' targets, to sums. It runs on executors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from semgen.core.ragged import pad
from semgen.evaluate.item_metadata import POPULARITY_GROUPS, ItemMetadata
from semgen.evaluate.metrics import (
    PADDING,
    Outcome,
    Terms,
    iterate_metric_terms,
    iterate_recall_terms,
)
from semgen.evaluate.splits import TARGET_EVENTS
from semgen.evaluate.targets import build_targets
from semgen.spark.arrow import to_ragged, to_tensor
from semgen.spark.columns import EVENT, ITEM_IDS, POOL, SEEN, TARGETS

# Stored rows have this many buckets, and rows of different dates are added bucket by bucket.
BUCKET_COUNT = 256
BUCKET = "bucket"
IMPRESSIONS = "impressions"
# The columns of `pool_metrics` that are weighted means.
MEAN_COLUMNS = (
    "recall",
    "ndcg",
    "hit_rate",
    "default_list_recall",
    "unseen_recall",
    "repeat_recall",
    *(f"{group}_recall" for group in POPULARITY_GROUPS),
)
BUCKET_COLUMNS = ("bucket_users", "bucket_recall_sums", "bucket_default_list_recall_sums")
# `index` is an item for IMPRESSIONS, and a bucket for BUCKET_COLUMNS. For MEAN_COLUMNS, index 0
# has the weighted sum, and index 1 the sum of the weights.
SUM_SCHEMA = "pool string, k long, name string, index long, value double"


@dataclass(frozen=True)
class PoolCutoffs:
    ks: list[int]  # ascending
    default_list: np.ndarray  # [length] of items


@dataclass(frozen=True)
class BatchScorer:
    """A function for `mapInArrow`, from lists and targets to rows of `SUM_SCHEMA`.

    The input has pool, item_ids and bucket; and targets, target_events and seen, which are null
    for a user with no target.
    """

    item_ids: pa.Array  # by item
    popularity_group: np.ndarray  # [items]: an index into POPULARITY_GROUPS
    pools: Mapping[str, PoolCutoffs]
    event_weights: Mapping[str, float]  # clicks.events

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            lists = self._build_padded_lists(batch[ITEM_IDS])
            batch = batch.drop_columns(ITEM_IDS)
            for name in self.pools.keys() & set(batch[POOL].unique().to_pylist()):
                is_in_pool = pc.equal(batch[POOL], name)
                pool_lists = lists[is_in_pool.to_numpy(zero_copy_only=False)]
                yield from self._score_pool(name, batch.filter(is_in_pool), pool_lists)

    @cached_property
    def _item_index(self) -> pd.Index:
        """Its hash table is built once for a task; Arrow would build one for each batch."""
        ids = self.item_ids.to_numpy(zero_copy_only=False)
        return pd.Index(ids, ids.dtype)

    def _build_padded_lists(self, item_ids: pa.Array) -> np.ndarray:
        encoded = pc.list_flatten(item_ids).cast(self.item_ids.type).dictionary_encode()
        distinct_ids = encoded.dictionary.to_numpy(zero_copy_only=False)
        # An unknown ID gets -1, which is PADDING.
        distinct_items = self._item_index.get_indexer(pd.Index(distinct_ids, distinct_ids.dtype))
        items = torch.from_numpy(distinct_items[encoded.indices.to_numpy()])
        lists = pad(items, to_tensor(pc.list_value_length(item_ids)).long(), PADDING).numpy()
        return np.pad(lists, ((0, 0), (0, 1)), constant_values=PADDING)  # never of width 0

    def _score_pool(
        self, pool: str, rows: pa.RecordBatch, lists: np.ndarray
    ) -> Iterator[pa.RecordBatch]:
        cutoffs = self.pools[pool]
        for k in cutoffs.ks:
            head = lists[:, :k]
            yield _build_batch(pool, k, {IMPRESSIONS: np.bincount(head[head != PADDING])})

        has_targets = rows[TARGETS].is_valid()
        if not len(rows := rows.filter(has_targets)):
            return
        events = to_ragged(rows[TARGET_EVENTS]).values
        held_out = replace(to_ragged(rows[TARGETS]), features={EVENT: events})
        targets = build_targets(held_out, to_ragged(rows[SEEN]), self.event_weights)
        outcome = Outcome.from_targets(lists[has_targets.to_numpy(zero_copy_only=False)], targets)
        terms = {
            name: (values * weights, weights)
            for name, values, weights in self._iterate_terms(outcome, cutoffs)
        }
        user_buckets = rows[BUCKET].to_numpy()
        for k in cutoffs.ks:
            sums = {name: np.sum(terms[f"{name}_at_{k}"], 1) for name in MEAN_COLUMNS}
            sums["bucket_users"] = np.bincount(user_buckets)
            for name in ("recall", "default_list_recall"):
                addends, _ = terms[f"{name}_at_{k}"]
                sums[f"bucket_{name}_sums"] = np.bincount(user_buckets[outcome.user], addends)
            yield _build_batch(pool, k, sums)

    def _iterate_terms(self, outcome: Outcome, cutoffs: PoolCutoffs) -> Terms:
        zeros = np.broadcast_to(0, len(self.item_ids))  # for metrics that are not stored
        item_metadata = ItemMetadata(self.popularity_group, zeros, zeros, zeros, np.empty(0))
        yield from iterate_metric_terms(outcome, item_metadata, cutoffs.ks, depth=0)

        shape = (len(outcome.lists), len(cutoffs.default_list))
        default_outcome = replace(outcome, lists=np.broadcast_to(cutoffs.default_list, shape))
        for name, values, weights in iterate_recall_terms(default_outcome, cutoffs.ks):
            yield f"default_list_{name}", values, weights

        for k in cutoffs.ks:
            has_hit = np.bincount(outcome.user, outcome.rank <= k) > 0
            yield f"hit_rate_at_{k}", has_hit, np.ones(len(has_hit))


def _build_batch(pool: str, k: int, sums: Mapping[str, np.ndarray]) -> pa.RecordBatch:
    """Build a row of `SUM_SCHEMA` for each nonzero element of `sums`."""
    indices = {name: np.flatnonzero(values) for name, values in sums.items()}
    name_indices = np.repeat(np.arange(len(sums)), [len(index) for index in indices.values()])
    row_count = len(name_indices)
    return pa.record_batch(
        {
            POOL: pa.repeat(pool, row_count),
            "k": pa.repeat(k, row_count),
            "name": pa.array(list(sums)).take(name_indices),
            "index": np.concatenate(list(indices.values())),
            "value": np.concatenate([sums[name][indices[name]] for name in sums], dtype=float),
        }
    )
