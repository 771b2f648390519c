"""The bounded sample of clicks that the driver holds, and the rows that executors train on."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace

import pyarrow as pa
import torch
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from semgen.config import Config
from semgen.config.training import TrainConfig
from semgen.core.ragged import Ragged
from semgen.core.trend_schema import COVISIT_HISTORY_LENGTH
from semgen.errors import InputError
from semgen.run_date import MICROS_PER_DAY
from semgen.spark.arrow import ItemArrays, convert_table_to_history, to_tensor
from semgen.spark.columns import TS, USER_ID
from semgen.spark.settings import is_local_master
from semgen.stats.histories import filter_clicks_with_sid, get_history_types, group_histories
from semgen.training.dataset import Dataset
from semgen.training.next_days.period import MAX_VALIDATION_HORIZONS
from semgen.training.placement import Cluster, resolve_worker_count

# Limits each user's clicks, so that a few heavy users or bots don't dominate the sample.
WINDOWS_PER_USER = 10
USER_ORDER = "order"  # a hash of user_id
_HASH_BUCKETS = 1_000_000
_USERS_PER_VALIDATION_USER = 10


@dataclass(frozen=True)
class SampledUsers:
    sequences: Ragged  # item indices, oldest first
    last_time: torch.Tensor  # [users]: the timestamp of the last click
    last_key: torch.Tensor  # [users]: a hash that identifies the last click across samples
    is_validation: torch.Tensor  # [users]: see `is_validation_user`
    share: float  # of all users, in expectation

    @classmethod
    def from_table(cls, users: pa.Table, share: float) -> SampledUsers:
        """Convert `users`, rows of `aggregate_users` that are the `share` of all, in hash order."""
        users = users.sort_by(USER_ORDER)
        return cls(
            convert_table_to_history(users),
            to_tensor(users[TS]),
            to_tensor(users["key"]),
            to_tensor(users["is_validation"]),
            share,
        )

    def reindex_items(self, has_sid: torch.Tensor) -> SampledUsers:
        """Return the users with their items numbered among those where `has_sid` [items]."""
        values = (has_sid.cumsum(0) - 1)[self.sequences.values]
        return replace(self, sequences=replace(self.sequences, values=values))


@dataclass(frozen=True)
class WorkerInput:
    """What the executors train on."""

    worker_count: int
    users: DataFrame  # the result of `aggregate_users` for every user
    has_sid: torch.Tensor  # [all items]


@dataclass(frozen=True)
class TrainingSample:
    item_ids: pa.Array  # of the items that have a SID
    sids: torch.Tensor  # [items, depth]
    users: SampledUsers  # Its sequences hold indices into `item_ids` and `sids`.
    codebook_sizes: tuple[int, ...] | None  # None: inferred from the largest codes in `sids`
    worker_input: WorkerInput | None = None  # None: the driver trains, on `users`

    def compute_digest(self, config: Config, cutoff: int | None, kind: str) -> str:
        """Hash the sample with `config` and `cutoff`. Equal hashes train the same `kind`."""
        exclude_seen = config.get_validation_exclusion(kind)
        targets = (cutoff, config.horizon_days, sorted(config.clicks.event_weights.items()))
        train = config.train.model_dump_json(exclude={"workers"})
        settings = f"{train}{self.codebook_sizes}{targets}{exclude_seen}"
        if self.worker_input:  # The share changes with the number of clicks outside the sample.
            settings += f"{self.worker_input.worker_count} {self.users.share}"
        digest = hashlib.sha256(settings.encode())
        digest.update("\0".join(self.item_ids.cast(pa.string()).to_pylist()).encode())
        sequences = self.users.sequences
        for tensor in (
            self.sids,
            sequences.values,
            sequences.offsets,
            self.users.is_validation,
            *sequences.features.values(),
        ):
            digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()


def build_training_sample(
    clicks: DataFrame,
    items: DataFrame,
    item_arrays: ItemArrays,
    settings: TrainConfig,
    codebook_sizes: tuple[int, ...] | None = None,
) -> TrainingSample:
    """Sample the `clicks` on those `items` that have a SID, within the limits of `settings`.

    `item_arrays` is `items` collected to the driver. `codebook_sizes` is None for source SIDs.
    """
    clicks = filter_clicks_with_sid(clicks, items)
    users = sample_users(clicks, settings)
    if not len(users.sequences):
        raise InputError("No click is on an item that has a SID. Check items.columns.sid.")
    has_sid, worker_input = torch.tensor(item_arrays.has_sid), None
    cluster = describe_cluster(clicks.sparkSession)
    if count := resolve_worker_count(settings.workers, cluster, len(users.sequences), users.share):
        worker_input = WorkerInput(count, aggregate_users(clicks, settings), has_sid)
    return TrainingSample(
        item_arrays.ids.filter(item_arrays.has_sid),
        torch.from_numpy(item_arrays.sids[item_arrays.has_sid]),
        users.reindex_items(has_sid),
        codebook_sizes,
        worker_input,
    )


def describe_cluster(spark: SparkSession) -> Cluster:
    """Return what decides whether the executors of `spark` can train."""
    settings = spark.conf.getAll
    if is_remote() or not is_local_master(settings.get("spark.master", "")):
        return Cluster(settings, is_remote())
    slot_count = spark.sparkContext.defaultParallelism // int(settings.get("spark.task.cpus", 1))
    return Cluster(settings, is_remote=False, local_task_slots=slot_count)


def is_validation_user() -> Column:
    """Return whether user_id is in the fixed tenth that gives no next-days training target."""
    return F.pmod(F.xxhash64(USER_ID, F.lit("validation")), _USERS_PER_VALIDATION_USER) == 0


def sample_users(clicks: DataFrame, settings: TrainConfig) -> SampledUsers:
    """Collect the sequences of whole users from `clicks`, about `settings.max_clicks` at most.

    Users are selected and ordered by a hash, so the sample is independent of partitioning. It is
    also independent of the seed, because models are comparable only on the same validation users.
    """
    counts = clicks.groupBy(USER_ID).count()
    kept_count = F.least("count", F.lit(_compute_max_user_clicks(settings)))
    click_count = counts.agg(F.sum(kept_count)).collect()[0][0] or 0
    share = min(settings.max_clicks / max(click_count, 1), 1)
    if share < 1:
        clicks = clicks.where(F.pmod(_hash_user(), _HASH_BUCKETS) < _HASH_BUCKETS * share)
    return SampledUsers.from_table(aggregate_users(clicks, settings).toArrow(), share)


def aggregate_users(clicks: DataFrame, settings: TrainConfig) -> DataFrame:
    """Return one row for each user of `clicks`, with the latest clicks that `settings` allow."""
    return group_histories(clicks, _compute_max_user_clicks(settings), F.max(TS).alias(TS)).select(
        _hash_user().alias(USER_ORDER),
        *get_history_types(),
        TS,
        F.xxhash64(USER_ID, TS).alias("key"),
        is_validation_user().alias("is_validation"),
    )


def _hash_user() -> Column:
    return F.xxhash64(USER_ID, F.lit(0))


def _compute_max_user_clicks(settings: TrainConfig) -> int:
    is_next_days = settings.objective != "next_click"
    click_count = WINDOWS_PER_USER * (settings.get_history_length(is_next_days=is_next_days) + 1)
    # Past cutoffs read earlier clicks than a history does.
    return max(click_count, COVISIT_HISTORY_LENGTH) if is_next_days else click_count


def remove_validation_clicks(users: SampledUsers, config: Config) -> Ragged:
    """Return the clicks of `users`, less any that an objective of `config` validates on.

    SIDs that are built from them can't leak a validation target into the model.
    """
    sequences, settings = users.sequences, config.train
    is_kept = torch.ones(len(sequences.values), dtype=torch.bool)
    length = settings.get_history_length(is_next_days=False) + 1
    held_out = Dataset.split(sequences, length, settings.validation_users).validation_rows
    is_kept[sequences.offsets[held_out + 1] - 1] = False
    if len(sequences) and settings.objective != "next_click":
        times = sequences.features[TS]
        is_recent = (
            times >= times.max() - MAX_VALIDATION_HORIZONS * config.horizon_days * MICROS_PER_DAY
        )
        is_kept &= ~(is_recent & users.is_validation[sequences.owners])
    return sequences.filter_values(is_kept)
