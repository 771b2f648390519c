"""The terms that adjust a backbone's logits, for the tensor round and the CPU kernel alike.

    z~(v) = z(v) − λ · share of the history with code v − α · log_ratio(v) + boost(v)

An item's log ratio, like its boost, is the sum along its path in the trie. Those of v are means
over the items that match v, so they are defined whichever positions are fixed.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.ragged import take
from semgen.core.regen.cell_index import CellIndex
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.eligibility import Eligibility
from semgen.core.search.protocol import EncodedBatch

# The columns of `PoolTerms.leaf_sums`. Each is a sum over the leaf's available items: of 1, of the
# log ratio, of the boost, of a next-days backbone's forecast, and of 1 if the pool may list it.
ITEM_COUNT, LOG_RATIO, BOOST, SHARE, ELIGIBLE_COUNT = range(SUM_COUNT := 5)


@dataclass(frozen=True)
class PoolTerms:
    """A pool's terms for each leaf and each cell of `index`."""

    index: CellIndex
    leaf_sums: Tensor  # float32 [leaves, `SUM_COUNT`]
    log_ratio: Tensor  # [cells], like the next three
    boost: Tensor | None
    log_share: Tensor | None
    eligible_count: Tensor
    position_leaf: Tensor  # int32: the leaf of each position of the pool's `Eligibility`

    @classmethod
    def build(
        cls,
        index: CellIndex,
        catalog: Catalog,
        pool: PoolPlan,
        eligibility: Eligibility,
        forecast: Tensor | None,
    ) -> PoolTerms:
        """Aggregate the terms of `pool`, and `forecast` [items], which holds log shares."""
        trie, boosts = catalog.trie, catalog.get_boosts(pool)
        item_count = torch.bincount(trie.leaf[trie.leaf >= 0]).double()
        sums = item_count.new_zeros(len(item_count), SUM_COUNT)
        sums[:, ITEM_COUNT] = item_count
        sums[:, LOG_RATIO] = item_count * trie.sum_along_paths(catalog.get_log_ratios(pool))
        sums[:, ELIGIBLE_COUNT] = eligibility.first_position[-1].diff()
        if boosts:
            sums[:, BOOST] = item_count * trie.sum_along_paths(boosts)
        if forecast is not None:
            share = trie.sum_below_nodes(forecast.double().exp())[-1]
            sums[:, SHARE] = share.clamp_(min=torch.finfo(torch.float32).tiny)
        totals = functional.embedding_bag(index.leaves, sums, index.offsets[:-1], mode="sum")
        return cls(
            index,
            sums.float(),
            log_ratio=(totals[:, LOG_RATIO] / totals[:, ITEM_COUNT]).float(),
            boost=(totals[:, BOOST] / totals[:, ITEM_COUNT]).float() if boosts else None,
            log_share=None if forecast is None else totals[:, SHARE].log().float(),
            eligible_count=totals[:, ELIGIBLE_COUNT].float(),
            position_leaf=take(trie.leaf, eligibility.items[:-1]).int(),
        )


def compute_control(batch: EncodedBatch, settings: RegenSettings, size: int) -> Tensor | None:
    """Return λ · s [users, controlled levels, `size`] for the codes below `size`, or None for 0."""
    histories = batch.histories
    if not (settings.strength and settings.controlled_levels and histories):
        return None
    codes = take(histories.codes[:, :, : settings.controlled_levels], batch.users).transpose(1, 2)
    lengths = take(histories.lengths, batch.users)[:, None, None]
    is_click = torch.arange(codes.shape[2], device=codes.device) < lengths
    # An unavailable item of a history may have a code of `size` or more.
    weight = (is_click & (codes < size)).float()
    counts = weight.new_zeros(*codes.shape[:2], size)
    counts.scatter_add_(2, codes.clamp(max=size - 1), weight)
    return counts.div_(lengths.clamp(min=1)).mul_(-settings.strength)
