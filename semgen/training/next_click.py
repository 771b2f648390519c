"""Builds a next-click backbone with its training stage and its validation set."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from semgen.config.training import TrainConfig
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.encoder import Architecture
from semgen.core.models.files import NEXT_CLICK_BACKBONES
from semgen.core.ragged import Ragged, take
from semgen.core.search.beam import pack_pair
from semgen.core.trie import Trie
from semgen.training.dataset import Dataset
from semgen.training.losses import Objective
from semgen.training.task import (
    Stage,
    Task,
    WarmStart,
    assign_embedding_slots,
    build_model_properties,
    copy_weights,
)
from semgen.training.validation import ValidationSet
from semgen.training.workers import WorkerGroup

CLICKS_PER_STEP = 1800
LEARNING_RATE = 0.006
WEIGHT_DECAY = 0.1


class NextClickData:
    """The `sequences` to train on under `settings`: row indices of `sids`, oldest first.

    They are one worker's part of `group` (default: the driver alone). `is_held_out` [users]
    replaces the choice of the users whose last click is validated on.
    """

    objective = "next_click"

    def __init__(
        self,
        sids: Tensor,
        sequences: Ragged,
        settings: TrainConfig,
        group: WorkerGroup | None = None,
        is_held_out: Tensor | None = None,
    ) -> None:
        self.sids, self.sequences, self.settings = sids, sequences, settings
        self.group, self._is_held_out = group or WorkerGroup(), is_held_out

    def split_clicks(self, warm_start: WarmStart | None) -> tuple[Ragged, ValidationSet]:
        """Return the training windows, and validation clicks that `warm_start` has not seen."""
        user_count = self.settings.validation_users
        preferred_users = warm_start.is_unseen if warm_start else None
        if self._is_held_out is not None:
            user_count, preferred_users = int(self._is_held_out.sum()), self._is_held_out
        length = self.settings.get_history_length(is_next_days=False)
        dataset = Dataset.split(self.sequences, length + 1, user_count, preferred_users)
        targets = Ragged.from_lengths(
            dataset.validation_targets, torch.ones_like(dataset.validation_targets)
        )
        validation = ValidationSet(dataset.validation_histories, targets, dataset.validation_rows)
        return dataset.windows, validation

    def build_task(
        self, kind: str, codebook_sizes: tuple[int, ...], warm_start: WarmStart | None
    ) -> Task:
        """Return the task of a backbone of `kind` with `codebook_sizes`, or from `warm_start`."""
        settings, group = self.settings, self.group
        length = settings.get_history_length(is_next_days=False)
        windows, validation = self.split_clicks(warm_start)
        click_count = len(windows.values)
        slots = assign_embedding_slots(
            windows.values, len(self.sids), settings.max_embedded_items, group
        )
        shape = Architecture(codebook_sizes, int(slots.max()), length)
        if warm_start and isinstance(source := warm_start.backbone.shape, Architecture):
            shape = replace(source, embedded_items=shape.embedded_items, history_length=length)
        properties = build_model_properties(
            _compute_repeat_share(self.sequences, group), reads_trends=False
        )
        model = NEXT_CLICK_BACKBONES[kind](shape, properties)
        if warm_start:
            copy_weights(warm_start, model, slots)
        features, trie = ItemFeatures(self.sids, slots), Trie.build(self.sids.numpy())
        objective = Objective.build(model.to(group.device), features, trie)
        clicks_per_step = CLICKS_PER_STEP * group.compute_batch_scale(click_count)
        steps_per_epoch = -(-int(group.sum_numbers(click_count)) // clicks_per_step)
        batches = _iterate_batches(windows, steps_per_epoch)
        stage = Stage(
            lambda: objective(next(batches)),
            [{"params": list(model.parameters()), "weight_decay": WEIGHT_DECAY}],
            LEARNING_RATE,
            validation_interval=min(max(2 * steps_per_epoch, 25), 500),
        )
        return Task(model, features, stage, [validation])


def _iterate_batches(windows: Ragged, steps_per_epoch: int) -> Iterator[Ragged]:
    """Yield shuffled batches without end, each with its windows sorted by length."""
    lengths, batch_count = windows.lengths, min(steps_per_epoch, len(windows))
    while True:
        for rows in torch.randperm(len(windows)).tensor_split(batch_count):
            yield windows.select_rows(take(rows, take(lengths, rows).argsort()))


def _compute_repeat_share(sequences: Ragged, group: WorkerGroup) -> float | None:
    """Return the share of the users with an earlier click whose last click is a repeat."""
    earlier = sequences.select_slices(sequences.offsets[:-1], (sequences.lengths - 1).clamp(min=0))
    if not (user_count := group.sum_numbers(int((earlier.lengths > 0).sum()))):
        return None
    last = sequences.keep_last(1)
    is_repeat = torch.isin(
        pack_pair(last.owners, last.values), pack_pair(earlier.owners, earlier.values)
    )
    return group.sum_numbers(int(is_repeat.sum())) / user_count
