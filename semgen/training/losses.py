"""The next-click loss of a batch of windows, computed for all positions in one forward pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from semgen.core.models.autoregressive import Autoregressive
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.encoder import HistoryEncoder
from semgen.core.models.masked import Masked
from semgen.core.ragged import Ragged, expand_ranges, find_nonzero, take
from semgen.core.regen.cell_index import CellIndex
from semgen.core.regen.valid_codes import ValidCodes
from semgen.core.trie import Trie
from semgen.training.device import HOST, list_device_edges, upload, use_mixed_precision

NEGATIVE_COUNT = 256
ITEM_LOSS_WEIGHT = 0.5
# The probability of dropping an item's embedding, so that the model generalizes to new items.
SLOT_DROPOUT = 0.1
# The odds that a level is unmasked before the next finer level.
COARSE_FIRST_ODDS = 10.0

# Maps the state before each click [N, width], on the device, and the clicked items [N], on the
# host, to the summed code loss.
CodeLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Objective:
    """The mean code loss, plus a sampled softmax loss on the item vectors."""

    encoder: HistoryEncoder
    features: ItemFeatures  # on the encoder's device
    code_loss: CodeLoss

    @classmethod
    def build(cls, model: Autoregressive | Masked, features: ItemFeatures, trie: Trie) -> Objective:
        """Return the objective for `model`'s kind, over the host's `features` and `trie`."""
        device = model.encoder.start.device
        code_loss: CodeLoss = (
            MaskedLoss(model, trie)
            if isinstance(model, Masked)
            else LeftToRightLoss(model, features.sids, trie, device)
        )
        return cls(model.encoder, features.to(device), code_loss)

    def __call__(self, windows: Ragged) -> tuple[Tensor, int]:
        """Return the mean loss and the click count of the host's `windows`, sorted by length."""
        targets, device = windows.values, self.features.sids.device
        negatives = torch.randint(len(self.features.sids), (NEGATIVE_COUNT,), device=device)
        with use_mixed_precision(device):
            vectors = self._embed_items(torch.cat([upload(targets, device), negatives]))
            target_vectors, negative_vectors = vectors.split([len(targets), NEGATIVE_COUNT])
            states = self._encode_preceding_states(target_vectors, windows.lengths)
            item_loss = _compute_sampled_softmax_loss(states, target_vectors, negative_vectors)
            code_loss = self.code_loss(states, targets)
        return code_loss / len(targets) + ITEM_LOSS_WEIGHT * item_loss, len(targets)

    def _embed_items(self, items: Tensor) -> Tensor:
        keeps_slot = torch.rand(len(items), device=items.device) >= SLOT_DROPOUT
        slots = take(self.features.slots, items).long() * keeps_slot
        return self.encoder.embed_items(take(self.features.sids, items).long(), slots)

    def _encode_preceding_states(self, item_vectors: Tensor, lengths: Tensor) -> Tensor:
        """Return the encoder's state before each click.

        Windows are bucketed by ceil(log2(length)), which limits the padding.
        """
        _, bucket_sizes = lengths.float().log2().ceil().unique_consecutive(return_counts=True)
        buckets = lengths.split(bucket_sizes.tolist())
        bucket_vectors = item_vectors.split([int(bucket.sum()) for bucket in buckets])
        states = []
        for bucket, vectors in zip(buckets, bucket_vectors, strict=True):
            window_count, max_length = len(bucket), int(bucket.max())
            _, index = expand_ranges(torch.arange(window_count) * max_length, bucket)
            index = upload(index, vectors.device)
            padded = vectors.new_zeros(window_count * max_length, vectors.shape[1])
            padded = padded.index_copy_(0, index, vectors).unflatten(0, (window_count, max_length))
            states.append(take(self.encoder(padded[:, :-1]).flatten(0, 1), index))
        return torch.cat(states)


class LeftToRightLoss:
    """Cross-entropy over each trie node's children, which is how the search normalizes."""

    def __init__(
        self, model: Autoregressive, sids: Tensor, trie: Trie, device: torch.device
    ) -> None:
        self._model, self._sids, self._trie = model, sids, trie
        self._child_codes = [level.code.to(device) for level in trie.levels]

    def __call__(self, states: Tensor, targets: Tensor) -> Tensor:
        device, loss = states.device, states.new_zeros(())
        target_codes = upload(take(self._sids, targets).long(), device)
        for index, (level, node) in enumerate(
            zip(self._trie.levels, self._trie.get_path(targets), strict=False)
        ):
            branching = find_nonzero(level.count_children(node) > 1)
            if not len(branching):
                continue
            row, child = list_device_edges(level, take(node, branching), device)
            branching = upload(branching, device)
            codes, rows = take(target_codes, branching), torch.arange(len(branching), device=device)
            logits = self._model.logits(take(states, branching), rows, codes, index).float()
            logit_mask = torch.full_like(logits, -torch.inf)
            cell = row * logits.shape[1] + take(self._child_codes[index], child)
            logit_mask.view(-1).index_fill_(0, cell, 0)
            loss = loss + functional.cross_entropy(
                logits + logit_mask, codes[:, index], reduction="sum"
            )
        return loss


class MaskedLoss:
    """Cross-entropy over the valid codes, with 0, 1, … of each target's positions unmasked.

    Each target is unmasked in a random order that favours coarse positions, and each mask is
    scored on the next position in that order, so a click costs the same as in `LeftToRightLoss`.
    """

    def __init__(self, model: Masked, trie: Trie) -> None:
        self._model, self._leaf = model, trie.leaf
        self._index = CellIndex.build(trie)
        self._valid_codes = ValidCodes(self._index)

    def __call__(self, states: Tensor, targets: Tensor) -> Tensor:
        depth, device = self._index.depth, states.device
        click = torch.arange(len(targets)).repeat_interleave(depth)
        leaf = take(take(self._leaf, targets), click)
        order = sample_unmasking_order(len(targets), depth, HOST)[:, None]
        step = torch.arange(depth)[:, None]
        # Both are [targets * depth, depth], with one row for each target and unmasking step.
        is_unmasked, is_queried = (order < step).flatten(0, 1), (order == step).flatten(0, 1)
        is_valid = self._build_valid_code_mask(leaf, is_unmasked, is_queried)
        has_alternatives = is_valid.sum(1) > 1
        codes = self._index.build_partial_sids(leaf, is_unmasked).long()
        labels = take(self._index.sids, leaf).long()
        loss = states.new_zeros(())
        for level in range(depth):
            rows = find_nonzero(is_queried[:, level] & has_alternatives)
            if not len(rows):
                continue
            context = take(states, upload(take(click, rows), device))
            context_rows = torch.arange(len(rows), device=device)
            logits = self._model.compute_level_logits(
                context, context_rows, upload(take(codes, rows), device), level
            ).float()
            logit_mask = upload(take(is_valid, rows)[:, : logits.shape[1]], device)
            loss = loss + functional.cross_entropy(
                logits.where(logit_mask, -torch.inf),
                upload(labels[rows, level], device),
                reduction="sum",
            )
        return loss

    def _build_valid_code_mask(
        self, leaf: Tensor, is_unmasked: Tensor, is_queried: Tensor
    ) -> Tensor:
        position, size = is_queried.byte().argmax(1), max(self._model.shape.codebook_sizes)
        return self._valid_codes.build_mask(leaf, is_unmasked, position, size)


def sample_unmasking_order(target_count: int, depth: int, device: torch.device) -> Tensor:
    """Sample the step, from 0, at which each position is unmasked: [`target_count`, `depth`].

    It sorts exponential variates with scale COARSE_FIRST_ODDS ** level, on `device`.
    """
    scales = COARSE_FIRST_ODDS ** torch.arange(depth, device=device)
    variates = torch.empty(target_count, depth, device=device).exponential_() * scales
    return variates.argsort(1).argsort(1)


def _compute_sampled_softmax_loss(
    states: Tensor, target_vectors: Tensor, negative_vectors: Tensor
) -> Tensor:
    """Return an auxiliary loss that trains the item vectors. Decoding doesn't use its logits."""
    target_logits = (states * target_vectors).sum(1)
    negative_logits = (states @ negative_vectors.T).float()
    return functional.softplus(negative_logits.logsumexp(1) - target_logits).mean()
