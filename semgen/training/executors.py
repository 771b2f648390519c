"""Trains a backbone on the executors, each of which reads its own part of all the users."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass, replace

import pyarrow as pa
import torch
from torch import Tensor

from semgen.config.training import TrainConfig
from semgen.core.search.spec import ExcludeSeen
from semgen.errors import SemgenError, translate_full_disk
from semgen.progress import track_progress
from semgen.redaction import redact_text
from semgen.spark.devices import get_assigned_device
from semgen.spark.distributor import Rendezvous, run_on_partitions
from semgen.training.next_click import NextClickData
from semgen.training.next_days.period import Period
from semgen.training.next_days.task import NextDaysData
from semgen.training.progress import limit_threads
from semgen.training.sample import USER_ORDER, SampledUsers, TrainingSample, WorkerInput
from semgen.training.task import WarmStart
from semgen.training.trainer import TrainingData, TrainingResult, train_backbone
from semgen.training.workers import WorkerGroup, join_group

log = logging.getLogger(__name__)

_MAX_CAUSE_LENGTH = 400
_CAUSE = re.compile(r"^[\w.]*Error: .+|ExecutorLostFailure.+|Python worker exited.+", re.MULTILINE)


@dataclass(frozen=True)
class _Job:
    """What every worker receives from the driver. It holds no clicks."""

    sids: Tensor
    has_sid: Tensor  # [all items]: which of them have a row in `sids`
    settings: TrainConfig
    period: Period | None  # None: the objective is next_click
    held_out_keys: Tensor  # of the last clicks that a next-click model validates on
    kind: str
    codebook_sizes: tuple[int, ...] | None
    warm_start: WarmStart | None
    exclude_seen: ExcludeSeen | None

    def __call__(self, rows: pa.Table, rendezvous: Rendezvous) -> TrainingResult:
        logging.basicConfig()  # An executor's log has its standard error.
        logging.getLogger("semgen.training").setLevel(logging.INFO)
        device = get_assigned_device()
        if device.type == "cuda" and not torch.cuda.is_available():
            raise RuntimeError(
                f"Spark assigned this task {device}, but torch can't use CUDA. Install a CUDA "
                "build of torch and a driver on the executors"
            )
        with join_group(device, rendezvous.rank, rendezvous.size, rendezvous.address) as group:
            with limit_threads():
                data = self._prepare_data(SampledUsers.from_table(rows, 1.0), group)
            result = train_backbone(
                data, self.kind, self.codebook_sizes, self.warm_start, self.exclude_seen
            )
        return replace(result, validation_sets=())

    def _prepare_data(self, users: SampledUsers, group: WorkerGroup) -> TrainingData:
        sequences = users.reindex_items(self.has_sid).sequences
        if self.period is None:
            is_held_out = torch.isin(users.last_key, self.held_out_keys)
            return NextClickData(self.sids, sequences, self.settings, group, is_held_out)
        period = replace(self.period, is_validation_user=users.is_validation, sampled_share=1.0)
        return NextDaysData(self.sids, sequences, period, self.settings, group)


def train_on_executors(
    source: WorkerInput,
    sample: TrainingSample,
    data: TrainingData,
    kind: str,
    warm_start: WarmStart | None,
    exclude_seen: ExcludeSeen | None,
) -> TrainingResult:
    """As `train_backbone`, on all the users of `source`.

    `data` is the driver's `sample`. It decides the objective, and gives the result's validation
    sets, whose targets the workers don't train on.
    """
    if isinstance(data, NextDaysData):
        period, validation_sets = data.period, data.validation
        held_out_keys = sample.users.last_key.new_empty(0)
    else:
        period, validation_sets = None, [data.split_clicks(warm_start)[1]]
        held_out_keys = sample.users.last_key[validation_sets[0].users]
    job = _Job(
        sids=sample.sids,
        has_sid=source.has_sid,
        settings=data.settings,
        period=period,
        held_out_keys=held_out_keys,
        kind=kind,
        codebook_sizes=sample.codebook_sizes,
        warm_start=warm_start,
        exclude_seen=exclude_seen,
    )
    count = source.worker_count
    log.info("Training on the executors, with %d workers", count)
    try:
        with translate_full_disk(), track_progress("Training on the executors"):
            result = run_on_partitions(source.users.repartition(count, USER_ORDER), count, job)
    except SemgenError:
        raise
    except Exception as error:  # Spark's failures have no common type.
        raise SemgenError(
            f"Training on the executors failed, so no {kind} model was registered: "
            f"{_summarize_cause(error)}\nRun `semgen train` again. If a worker ran out of memory, "
            f"raise train.workers (now {count}) or spark.executor.memoryOverhead. To train on the "
            "driver, set train.workers to 0."
        ) from error
    for validation in result.validations:
        log.info("%s", validation)
    return replace(result, validation_sets=validation_sets)


def _summarize_cause(error: Exception) -> str:
    """Return the line of `error`, or of a traceback in it, that names the cause."""
    text = redact_text(str(error))
    match = _CAUSE.search(text)
    return (match[0] if match else " ".join(text.split()))[:_MAX_CAUSE_LENGTH]
