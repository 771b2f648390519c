"""Builds a next-days backbone with its training stages and its validation set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from semgen.config.training import TrainConfig
from semgen.core.history_schema import EVENT, TIME
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.files import NEXT_DAYS_BACKBONES
from semgen.core.models.next_days.clicks import EVENT_SLOTS
from semgen.core.models.next_days.encoder import NextDaysArchitecture
from semgen.core.models.next_days.forecast import ItemInputs
from semgen.core.models.next_days.network import NextDays
from semgen.core.ragged import Ragged, find_nonzero, take
from semgen.core.trends import ItemTrends
from semgen.training.next_days.examples import IS_REPEAT, ExampleBuilder, Examples
from semgen.training.next_days.mixture_loss import MixtureLoss
from semgen.training.next_days.period import Period
from semgen.training.next_days.preference_loss import PreferenceLoss
from semgen.training.next_days.snapshots import USERS_PER_STEP, Snapshot
from semgen.training.next_days.trends import compute_past_trends
from semgen.training.task import (
    Extension,
    Stage,
    Task,
    WarmStart,
    assign_embedding_slots,
    build_model_properties,
    copy_weights,
)
from semgen.training.validation import ValidationSet
from semgen.training.workers import WorkerGroup

_MAX_CUTOFFS, _MIN_CUTOFFS = 48, 4
_MAX_SNAPSHOT_ITEMS = 5_000_000  # items × cutoffs, which bounds the memory of the snapshots
_DEFAULT_VALIDATION_EXAMPLES = 2000
# A small shop validates on earlier horizons too, until it has this many examples.
_MIN_VALIDATION_EXAMPLES = 500

_MIXTURE_STEPS = 300
_MIXTURE_LEARNING_RATE = 0.01
_PREFERENCE_LEARNING_RATE, _PREFERENCE_WEIGHT_DECAY = 0.005, 0.6
_TRIAL_STEPS, _VALIDATION_INTERVAL = 400, 200


class NoExamplesError(ValueError):
    """No user outside validation has a target after any training cutoff."""


class NextDaysData:
    """The examples and trends of `sequences` over the items of `sids`, for `period`.

    The users are one worker's part of `group` (default: the driver alone). Both kinds of backbone
    train on one instance. Raises `NoExamplesError`.
    """

    objective = "next_days"

    def __init__(
        self,
        sids: torch.Tensor,
        sequences: Ragged,
        period: Period,
        settings: TrainConfig,
        group: WorkerGroup | None = None,
    ) -> None:
        self.sids, self.sequences, self.period, self.settings = sids, sequences, period, settings
        self.group = group = group or WorkerGroup()
        builder = ExampleBuilder(sequences, period)
        first_click = min(group.gather_values(int(sequences.features[TIME].min())))
        max_count = min(max(_MAX_SNAPSHOT_ITEMS // len(sids), _MIN_CUTOFFS), _MAX_CUTOFFS)
        training = {
            cutoff: self._select_training_users(builder.build(cutoff))
            for cutoff in period.list_training_cutoffs(first_click, max_count)
        }
        validation = self._build_validation_examples(builder, first_click)
        last_cutoff = period.cutoff - period.horizon
        cutoffs = [*training, *validation, last_cutoff]
        trends = compute_past_trends(sequences, len(sids), cutoffs, period.sampled_share, group)
        slots = assign_embedding_slots(
            sequences.values, len(sids), settings.max_embedded_items, group
        )
        self.features = ItemFeatures(sids, slots)
        self.snapshots = self._build_snapshots(training, trends)
        has_examples = any(len(entry.select_available_examples()) for entry in self.snapshots)
        if not any(group.gather_values(has_examples)):
            raise NoExamplesError
        self.validation = [
            _build_validation_set(examples, trends[cutoff])
            for cutoff, examples in validation.items()
        ]
        last = builder.build(last_cutoff)
        returning = find_nonzero(last.known_counts > 0)[
            : group.compute_part(_DEFAULT_VALIDATION_EXAMPLES)
        ]
        self.trial_validation = _build_validation_set(
            last.select_rows(returning), trends[last_cutoff]
        )
        self.repeat_share = _compute_repeat_share(
            builder, period.list_validation_cutoffs(first_click), group
        )

    def build_task(
        self, kind: str, codebook_sizes: tuple[int, ...], warm_start: WarmStart | None
    ) -> Task:
        """Return the task of a backbone of `kind` with `codebook_sizes`, or from `warm_start`."""
        slots, length = self.features.slots, self.settings.get_history_length(is_next_days=True)
        shape = NextDaysArchitecture(
            codebook_sizes,
            int(slots.max()),
            length,
            _list_common_events(self.sequences, self.group),
        )
        if warm_start and isinstance(source := warm_start.backbone, NextDays):
            shape = replace(
                source.shape, embedded_items=shape.embedded_items, history_length=length
            )
        model = NEXT_DAYS_BACKBONES[kind](
            shape, build_model_properties(self.repeat_share, reads_trends=True)
        )
        if warm_start:
            copy_weights(warm_start, model, slots)
        model.to(self.group.device)
        parameters = [*model.forecaster.parameters(), *model.pointer.parameters()]
        stage = Stage(
            MixtureLoss(model, self.snapshots, self.group),
            [{"params": parameters}],
            _MIXTURE_LEARNING_RATE,
            validation_interval=_MIXTURE_STEPS,
            max_steps=_MIXTURE_STEPS,
        )
        return Task(model, self.features, stage, self.validation, self._build_extension(model))

    def _build_extension(self, model: NextDays) -> Extension | None:
        """Return the training of the preferences, or None if the log is too short for a trial."""
        period, group, encoder = self.period, self.group, model.encoder
        last_cutoff = period.cutoff - 2 * period.horizon
        users_per_step = USERS_PER_STEP * group.compute_batch_scale(len(self.sequences.values))
        earlier = [entry for entry in self.snapshots if entry.items.trends.cutoff <= last_cutoff]
        trial_loss = PreferenceLoss(model, self.features, earlier, group, users_per_step)
        if not (trial_loss.has_examples and group.sum_numbers(len(self.trial_validation.users))):
            return None
        decayed = [encoder.codes.weight, encoder.items.weight, encoder.projection.weight]
        others = [encoder.age_logits, encoder.event_logits, *encoder.scale.parameters()]
        groups: list[dict[str, Any]] = [
            {
                "params": [*decayed, *model.heads.parameters()],
                "weight_decay": _PREFERENCE_WEIGHT_DECAY,
            },
            {"params": others},
        ]
        loss = PreferenceLoss(model, self.features, self.snapshots, group, users_per_step)
        return Extension(
            Stage(trial_loss, groups, _PREFERENCE_LEARNING_RATE, _TRIAL_STEPS, _TRIAL_STEPS),
            self.trial_validation,
            Stage(loss, groups, _PREFERENCE_LEARNING_RATE, _VALIDATION_INTERVAL),
        )

    def _select_training_users(self, examples: Examples) -> Examples:
        is_validation = take(self.period.is_validation_user, examples.users)
        return examples.select_rows(find_nonzero(~is_validation))

    def _build_validation_examples(
        self, builder: ExampleBuilder, first_click: int
    ) -> dict[int, Examples]:
        """Return the validation users' examples by cutoff, latest first."""
        limit = self.settings.validation_users or _DEFAULT_VALIDATION_EXAMPLES
        by_cutoff, total = {}, 0
        for cutoff in self.period.list_validation_cutoffs(first_click):
            if total >= min(limit, _MIN_VALIDATION_EXAMPLES):
                break
            examples = builder.build(cutoff)
            is_selected = take(self.period.is_validation_user, examples.users) & (
                examples.known_counts > 0
            )
            rows = find_nonzero(is_selected)[: self.group.compute_part(limit - total)]
            if count := int(self.group.sum_numbers(len(rows))):
                by_cutoff[cutoff], total = examples.select_rows(rows), total + count
        return by_cutoff

    def _build_snapshots(
        self, training: Mapping[int, Examples], trends: Mapping[int, ItemTrends]
    ) -> list[Snapshot]:
        snapshots = []
        for cutoff, examples in training.items():
            # An item with no click yet may not have been in the catalog. Counting it would teach
            # the forecaster that unclicked items are about to be clicked.
            at_cutoff = trends[cutoff]
            items = ItemInputs.build(self.features, at_cutoff, at_cutoff.counts[:, -1] > 0)
            coverage = min((self.period.cutoff - cutoff) / self.period.horizon, 1)
            snapshots.append(Snapshot(items, examples, coverage))
        return snapshots


def _build_validation_set(examples: Examples, trends: ItemTrends) -> ValidationSet:
    return ValidationSet(examples.build_histories(), examples.targets, examples.users, trends)


def _compute_repeat_share(
    builder: ExampleBuilder, cutoffs: list[int], group: WorkerGroup
) -> float | None:
    """Return the returning users' mean share of repeats, at the first of `cutoffs` that has any."""
    for examples in map(builder.build, cutoffs):
        targets = examples.select_rows(find_nonzero(examples.known_counts > 0)).targets
        if user_count := group.sum_numbers(len(targets)):
            shares = targets.features[IS_REPEAT] / take(targets.lengths, targets.owners)
            return group.sum_numbers(float(shares.sum())) / user_count
    return None


def _list_common_events(sequences: Ragged, group: WorkerGroup) -> tuple[int, ...]:
    """Return the event codes that get a slot of their own, commonest in `group` first."""
    own_events, own_counts = sequences.features[EVENT].unique(return_counts=True)
    events, index = group.concatenate_tensors(own_events).unique(return_inverse=True)
    counts = own_counts.new_zeros(len(events))
    counts.index_add_(0, index, group.concatenate_tensors(own_counts))
    return tuple(events[counts.argsort(descending=True, stable=True)[: EVENT_SLOTS - 1]].tolist())
