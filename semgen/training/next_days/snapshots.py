"""The past cutoffs that training samples. Each step reads users of one of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from semgen.core.models.next_days.clicks import AgedClicks
from semgen.core.models.next_days.forecast import ItemInputs
from semgen.core.models.next_days.network import NextDays
from semgen.core.ragged import (
    Ragged,
    take,
)
from semgen.training.device import upload
from semgen.training.next_days.examples import Examples
from semgen.training.validation import WEIGHT
from semgen.training.workers import WorkerGroup

USERS_PER_STEP = 192  # in a base batch


@dataclass(frozen=True)
class Snapshot:
    """One training cutoff, on the host."""

    items: ItemInputs
    examples: Examples
    weight: float  # in sampling; at first, the share of its horizon that the log covers

    def select_available_examples(self) -> Examples:
        """Return `examples` with only the targets that are available in `items`."""
        is_available = take(self.items.is_available, self.examples.targets.values)
        return self.examples.filter_targets(is_available)


class SnapshotSampler:
    """Draws batches from the `snapshots` that have examples, by their weight and size.

    A step of the whole `group` has up to `users_per_step` users.
    """

    def __init__(
        self, snapshots: Sequence[Snapshot], group: WorkerGroup, users_per_step: int
    ) -> None:
        self.snapshots: list[Snapshot] = []
        self.totals: list[Tensor] = []  # each [items]: the target weights of the whole group
        for snapshot in snapshots:
            totals = sum_by_item(snapshot.examples.targets, len(snapshot.items.is_available))
            totals = group.sum_tensors(totals)
            if len(snapshot.examples):
                self.snapshots.append(snapshot)
                self.totals.append(totals)
        self._max_batch_size = max(group.compute_part(users_per_step), 1)
        self._odds = torch.tensor(
            [snapshot.weight * len(snapshot.examples) ** 0.5 for snapshot in self.snapshots]
        )

    def sample_index(self) -> int:
        """Return an index into `snapshots`."""
        return int(torch.multinomial(self._odds, 1))

    def sample_batch(self, index: int, max_size: int | None = None) -> Examples:
        """Return this worker's part of a batch of snapshot `index`, of at most `max_size` users."""
        examples = self.snapshots[index].examples
        order = torch.randperm(len(examples))
        return examples.select_rows(order[: self._max_batch_size][:max_size])


def upload_forecast_inputs(items: ItemInputs, device: torch.device) -> ItemInputs:
    """Return `items` with the tensors that the forecaster reads on `device`."""
    return replace(
        items,
        trends=replace(items.trends, counts=upload(items.trends.counts, device)),
        is_available=upload(items.is_available, device),
        mean_counts=upload(items.mean_counts, device),
    )


def build_history(model: NextDays, batch: Examples, items: ItemInputs) -> AgedClicks:
    """Return what `model` reads of the users of `batch`, at the cutoff of `items`."""
    clicks = batch.build_histories(model.history_length)
    return AgedClicks.build(clicks, items.trends.cutoff, model.shape.event_types)


def compute_target_weights(targets: Ragged) -> Tensor:
    """Return each target's event weight over its user's target count, as recall counts it."""
    return targets.features[WEIGHT] / take(targets.lengths, targets.owners)


def sum_by_item(targets: Ragged, item_count: int) -> Tensor:
    """Sum the weights of `targets` into [`item_count`]."""
    weights = compute_target_weights(targets)
    return weights.new_zeros(item_count).index_add_(0, targets.values, weights)
