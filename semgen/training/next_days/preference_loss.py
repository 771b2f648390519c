"""The loss of the second stage, which fits the preferences for codes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from semgen.core.models.backbone import UNKNOWN, ItemFeatures
from semgen.core.models.kinds import MASKED
from semgen.core.models.next_days.network import NextDays
from semgen.core.ragged import (
    compute_group_log_softmax,
    compute_offsets,
    find_nonzero,
    take,
)
from semgen.core.search.beam import pack_pair, unpack_pair
from semgen.core.trie import Trie
from semgen.training.device import HOST, list_device_edges, upload, use_mixed_precision
from semgen.training.losses import sample_unmasking_order
from semgen.training.next_days.examples import IS_REPEAT, Examples
from semgen.training.next_days.snapshots import (
    Snapshot,
    SnapshotSampler,
    build_history,
    compute_target_weights,
    upload_forecast_inputs,
)
from semgen.training.workers import WorkerGroup

_TARGETS_PER_USER = 12  # of the preference loss, on average, for a user who has more
_FORECAST_SMOOTHING = 0.5  # the forecast's weight beside the observed shares
_PREFERENCE_HALF_LIFE = 12  # in cutoffs: preferences are learned mostly from recent ones
_UNMASKING_ORDERS = 32
_MIN_COUNT = 1e-12


class PreferenceLoss:
    """The log loss of P_trie on the unseen targets of `snapshots`, for `model`'s preferences.

    The shares that other users' targets had after the cutoff stand in for the forecast. So the
    network gains little from learning which items were popular when, which would be out of date
    on the days that it serves.

    A step of the whole `group` has up to `users_per_step` users.
    """

    def __init__(
        self,
        model: NextDays,
        features: ItemFeatures,
        snapshots: Sequence[Snapshot],
        group: WorkerGroup,
        users_per_step: int,
    ) -> None:
        self._model, self._sids, self._device = model, features.sids, group.device
        self._features = upload(features, group.device)
        self._sampler = SnapshotSampler(
            [
                Snapshot(
                    entry.items,
                    _select_unseen_targets(entry.examples),
                    entry.weight * 2 ** (-index / _PREFERENCE_HALF_LIFE),
                )
                for index, entry in enumerate(snapshots)
            ],
            group,
            users_per_step,
        )
        self.has_examples = group.sum_numbers(len(self._sampler.snapshots)) > 0
        depth = features.sids.shape[1]
        self._orders = [tuple(range(depth))]
        if model.kind == MASKED:
            steps = sample_unmasking_order(_UNMASKING_ORDERS, depth, HOST)
            self._orders = [tuple(order) for order in steps.argsort(1).tolist()]
        self._get_tries = cache(self._build_tries)
        self._get_counts = cache(self._compute_counts)

    def __call__(self) -> tuple[Tensor, int]:
        device = self._device
        if not self._sampler.snapshots:  # Only other workers have examples.
            return torch.zeros((), device=device), 0
        index = self._sampler.sample_index()
        snapshot = self._sampler.snapshots[index]
        # Most users stay out of the batch, and give the shares.
        batch = self._sampler.sample_batch(index, max_size=len(snapshot.examples) // 3 + 1)
        targets = batch.targets
        target_weights = compute_target_weights(targets)
        observed, smoothing = self._get_counts(index)
        own_counts = torch.zeros_like(observed).index_add_(
            0, upload(targets.values, device), upload(target_weights, device)
        )
        counts = (observed - own_counts).clamp_(min=0).add_(smoothing)

        lengths = take(targets.lengths, targets.owners)
        chance = (_TARGETS_PER_USER / lengths).clamp_(max=1)
        kept = find_nonzero(torch.rand_like(chance) < chance)
        weights = upload(take(target_weights / chance, kept), device)
        history = build_history(self._model, batch, snapshot.items)
        items, item_index = history.clicks.values.unique(return_inverse=True)
        state = self._model.encoder.pool(
            upload(history, device),
            self._features,
            upload(items, device),
            upload(item_index, device),
        )
        order = self._orders[int(torch.randint(len(self._orders), ()))]
        log_probs = self._score_targets(
            state, take(targets.owners, kept), take(targets.values, kept), counts, order
        )
        loss = -(log_probs @ weights) / weights.sum().clamp(min=_MIN_COUNT)
        # The state is added so that a batch without a branching node still has a gradient.
        return loss + 0 * state.sum(), len(batch)

    def _score_targets(
        self, state: Tensor, user: Tensor, item: Tensor, counts: Tensor, order: tuple[int, ...]
    ) -> Tensor:
        """Return log P_trie of each host pair (`user`, `item`), fixing the positions in `order`."""
        device, (trie, device_trie) = self._device, self._get_tries(order)
        path, node_counts = trie.get_path(item), device_trie.sum_below_nodes(counts)
        log_probs = state.new_zeros(len(item))
        for step, (position, level) in enumerate(zip(order, trie.levels, strict=True)):
            target = find_nonzero(level.count_children(path[step]) > 1)
            if not len(target):
                continue
            pairs, row = take(pack_pair(user, path[step]), target).unique(return_inverse=True)
            row_user, node = unpack_pair(pairs)
            codes = torch.full((len(node), len(order)), UNKNOWN)
            codes[:, list(order)] = trie.get_prefixes(step, node)
            first_child, child_counts = level.get_child_range(node)
            edge_shift = compute_offsets(child_counts)[:-1] - first_child
            target_edge = take(edge_shift, row) + take(path[step + 1], target)

            with use_mixed_precision(device):
                preferences = self._model.compute_level_logits(
                    state, upload(row_user, device), upload(codes, device), position
                ).float()
            edge_row, child = list_device_edges(level, node, device)
            cell = edge_row * preferences.shape[1] + take(device_trie.levels[step].code, child)
            z = take(preferences.flatten(), cell) + take(node_counts[step].log(), child)
            edge_log_probs = compute_group_log_softmax(z, edge_row, len(node))
            terms = take(edge_log_probs, upload(target_edge, device))
            log_probs = log_probs.index_add(0, upload(target, device), terms)
        return log_probs

    def _build_tries(self, order: tuple[int, ...]) -> tuple[Trie, Trie]:
        """Return the trie of the positions in `order`, on the host and on the device."""
        trie = Trie.build(self._sids[:, list(order)].numpy())
        return trie, upload(trie, self._device)

    @torch.no_grad()
    def _compute_counts(self, index: int) -> tuple[Tensor, Tensor]:
        """Return the targets [items] of snapshot `index`, and the forecast that smooths them."""
        observed = upload(self._sampler.totals[index], self._device)
        items = self._sampler.snapshots[index].items
        items = replace(items, is_available=torch.ones_like(items.is_available))
        forecast = self._model.forecaster(upload_forecast_inputs(items, self._device)).exp()
        return observed, forecast * (_FORECAST_SMOOTHING * observed.sum()) + _MIN_COUNT


def _select_unseen_targets(examples: Examples) -> Examples:
    """Leave repeats to the pointer, and drop the users who have no history to prefer by."""
    has_history = take(examples.known_counts > 0, examples.targets.owners)
    return examples.filter_targets(has_history & ~examples.targets.features[IS_REPEAT])
