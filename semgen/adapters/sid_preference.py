"""Measures whether a model has learned which combinations of codes are the items' SIDs.

A permutation of a level's tokens leaves the probability on that level unchanged, but turns the
items' SIDs into combinations that the model never saw.
"""

import torch
from torch import Tensor

from semgen.core.models.backbone import UNKNOWN, ExternalBackbone, ItemFeatures
from semgen.core.ragged import Ragged

_PAIR_COUNT = 128


@torch.inference_mode()
def compute_sid_preference(
    backbone: ExternalBackbone, history: Tensor, sids: Tensor
) -> float | None:
    """Return how often `backbone` scores one of `sids` above a recombination of their codes.

    Both follow `history` [length, depth], and share the first code. The result is about 0.5 by
    chance, and None if every sampled recombination is itself in `sids` [items, depth].
    """
    generator, depth = torch.Generator().manual_seed(0), sids.shape[1]
    indices = torch.randint(len(sids), (_PAIR_COUNT, depth), generator=generator)
    valid, recombined = sids[indices[:, 0]], sids.gather(0, indices)
    is_invalid = torch.stack([~(sids == sid).all(1).any() for sid in recombined])
    if not is_invalid.any():
        return None
    targets = torch.cat([valid[is_invalid], recombined[is_invalid]]).long()
    features = ItemFeatures(history, torch.zeros(len(history), dtype=torch.long))
    clicks = Ragged.from_lists([list(range(len(history)))])
    context = backbone.encode(features.build_histories(clicks))
    user, scores = torch.zeros(len(targets), dtype=torch.long), torch.zeros(len(targets))
    for level in range(1, depth):
        prefixes = targets.where(torch.arange(depth) < level, UNKNOWN)
        log_probs = backbone.logits(context, user, prefixes, level).log_softmax(1)
        scores += log_probs.gather(1, targets[:, level, None])[:, 0]
    valid_scores, recombined_scores = scores.chunk(2)
    return float((valid_scores > recombined_scores).float().mean())
