"""What an objective gives the trainer, and the steps that both objectives share in building it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.files import BuiltInBackbone
from semgen.core.models.properties import ModelProperties
from semgen.core.repeats import MIN_REPEAT_SHARE
from semgen.training.validation import ValidationSet
from semgen.training.workers import LossFunction, WorkerGroup


@dataclass(frozen=True)
class Stage:
    """Optimizes `parameter_groups` on `compute_loss`, which must not wait for the device."""

    compute_loss: LossFunction
    parameter_groups: list[dict[str, Any]]  # as AdamW takes them; weight_decay defaults to 0
    learning_rate: float
    validation_interval: int  # in steps
    max_steps: int | None = None  # None: until validation stops improving


@dataclass(frozen=True)
class Extension:
    """Further parameters, which are trained in `stage` only if a shorter `trial` shows a gain.

    The trial is scored on the unseen targets of `trial_validation`, which are later than all that
    it trained on. Held-out users of the trained days would also reward what goes out of date.
    """

    trial: Stage
    trial_validation: ValidationSet
    stage: Stage


@dataclass(frozen=True)
class Task:
    model: BuiltInBackbone  # on the training device
    features: ItemFeatures
    stage: Stage
    validation: Sequence[ValidationSet]
    extension: Extension | None = None


@dataclass(frozen=True)
class WarmStart:
    """A model to continue from."""

    backbone: BuiltInBackbone
    slots: Tensor  # [items]: the embedding row in `backbone` of each current item
    is_unseen: Tensor  # [users]: whether `backbone` was trained without the user's last click


def assign_embedding_slots(
    clicked_items: Tensor, item_count: int, max_slots: int, group: WorkerGroup
) -> Tensor:
    """Return slots [`item_count`]: 1, 2, … for the `max_slots` commonest items, or 0.

    It counts the `clicked_items` of every worker of `group`.
    """
    click_counts = group.sum_tensors(torch.bincount(clicked_items, minlength=item_count))
    slot_count = min(max_slots, int((click_counts > 0).sum()))
    embedded_items = click_counts.argsort(descending=True, stable=True)[:slot_count]
    slots = torch.zeros(item_count, dtype=torch.int32)
    slots[embedded_items] = torch.arange(1, slot_count + 1, dtype=torch.int32)
    return slots


def build_model_properties(repeat_share: float | None, *, reads_trends: bool) -> ModelProperties:
    """Return the properties of a new model whose targets had `repeat_share`, if that is known."""
    return ModelProperties(
        orders_ties_by_item_id=False,
        reads_trends=reads_trends,
        excludes_seen=(repeat_share or 0) < MIN_REPEAT_SHARE,
        repeat_share=repeat_share,
    )


def copy_weights(warm_start: WarmStart, model: BuiltInBackbone, slots: Tensor) -> None:
    """Load `warm_start` into `model`, with item embeddings moved to `slots`. New items get 0."""
    source = warm_start.backbone
    embeddings, is_embedded = torch.zeros_like(model.encoder.items.weight), slots > 0
    source_embeddings = source.encoder.items.weight.detach()
    embeddings[slots[is_embedded]] = source_embeddings[warm_start.slots[is_embedded]]
    model.load_state_dict(source.state_dict() | {"encoder.items.weight": embeddings})
