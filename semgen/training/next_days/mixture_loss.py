"""The loss of the first stage, which fits the parts that have no weights for any one item."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from semgen.core.models.next_days.network import NextDays
from semgen.core.models.next_days.pointer import Candidates
from semgen.core.ragged import find_common_keys, take
from semgen.core.search.beam import pack_pair
from semgen.training.device import upload
from semgen.training.next_days.snapshots import (
    USERS_PER_STEP,
    Snapshot,
    SnapshotSampler,
    build_history,
    compute_target_weights,
    upload_forecast_inputs,
)
from semgen.training.workers import WorkerGroup

# Above this share of a cutoff's targets, an item's weight in the loss grows only as a square root,
# so that a few hits don't dominate it.
DAMPING_SHARE = 0.002


class MixtureLoss:
    """The log loss of `model`'s forecaster, pointer and gate on `snapshots`, with no preference.

    The forecast also has a loss of its own on all targets. Otherwise it would learn only what the
    pointer misses, and a user with no history has no pointer.

    These parts are small, so on every device they train in float32, on the base batch.
    """

    def __init__(self, model: NextDays, snapshots: Sequence[Snapshot], group: WorkerGroup) -> None:
        self._model, self._device = model, group.device
        self._sampler = SnapshotSampler(
            [replace(entry, examples=entry.select_available_examples()) for entry in snapshots],
            group,
            USERS_PER_STEP,
        )
        self._totals = [upload(totals, self._device) for totals in self._sampler.totals]
        self._device_items = [
            upload_forecast_inputs(entry.items, self._device) for entry in self._sampler.snapshots
        ]

    def __call__(self) -> tuple[Tensor, int]:
        device = self._device
        if not self._sampler.snapshots:  # Only other workers have examples.
            return torch.zeros((), device=device), 0
        index = self._sampler.sample_index()
        batch = self._sampler.sample_batch(index)
        forecast = self._model.forecaster(self._device_items[index])
        totals = self._totals[index]
        damped = torch.minimum(totals, (totals * (DAMPING_SHARE * totals.sum())).sqrt())
        forecast_loss = -(forecast @ damped) / damped.sum()

        items, targets = self._sampler.snapshots[index].items, batch.targets
        candidates = Candidates.build(build_history(self._model, batch, items), items)
        matches = find_common_keys(candidates.pairs, pack_pair(targets.owners, targets.values))
        candidate, target = (upload(indices, device) for indices in matches)
        user, item = upload(targets.owners, device), upload(targets.values, device)
        logits = self._model.pointer.score(upload(candidates, device), forecast)
        pointer = logits.normalize(logits.pairs[:0])
        log_probs = take(pointer.log_gate, user) + take(forecast, item)
        mixed = torch.logaddexp(take(log_probs, target), take(pointer.log_prob, candidate))
        weights = upload(compute_target_weights(targets), device) * take(damped / totals, item)
        mixture_loss = -(log_probs.index_put((target,), mixed) @ weights) / weights.sum()
        return forecast_loss + mixture_loss, len(batch)
