"""Scores held-out clicks through the search that serves the pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.history_schema import TIME
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.models.properties import get_model_properties
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged, expand_ranges, find_common_keys, pad, take
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import AnyModel, BatchDecoder
from semgen.core.search.beam import pack_pair
from semgen.core.search.protocol import CandidateLists, Requests
from semgen.core.search.spec import ExcludeSeen
from semgen.core.trends import ItemTrends
from semgen.core.trie import Trie
from semgen.training.device import select_device

WEIGHT = "weight"  # an optional feature of a target: its gain, by default 1
_LIST_LENGTH = 100
_SETTINGS = {
    AUTOREGRESSIVE: PcpSettings(k=_LIST_LENGTH),
    MASKED: RegenSettings(k=_LIST_LENGTH, strength=0, coverage_weight=0),
}


@dataclass(frozen=True)
class ValidationSet:
    """Held-out targets of users who share one set of `trends`, or need none."""

    histories: Ragged
    targets: Ragged  # distinct items
    users: Tensor  # rows of the training sample
    trends: ItemTrends | None = None

    def select_rows(self, index: Tensor) -> ValidationSet:
        """Return the users at `index`."""
        histories, targets = self.histories.select_rows(index), self.targets.select_rows(index)
        return ValidationSet(histories, targets, take(self.users, index), self.trends)


def build_validation_catalog(features: ItemFeatures, device: torch.device | None = None) -> Catalog:
    """Return a catalog of all the items of `features`, on `device` (default: the driver's)."""
    # A fixed shuffle breaks exact ties, which the item IDs must not.
    rank = torch.randperm(len(features.sids), generator=torch.Generator().manual_seed(0))
    catalog = Catalog(features, Trie.build(features.sids.numpy()), rank, {}, {})
    return catalog.to(device or select_device())


def compute_ndcg_at_100(
    backbone: AnyModel,
    kind: str,
    catalog: Catalog,
    validation: Sequence[ValidationSet],
    exclude_seen: ExcludeSeen | None = None,
) -> Tensor:
    """Return the NDCG@100 of each user of `validation`, in order.

    `backbone` is decoded over `catalog` by the default search of its `kind`, with no calibration
    or control, in its own tie order, and under `exclude_seen` (default: its own choice).
    """
    properties, scores = get_model_properties(backbone), [torch.zeros(0, dtype=torch.float64)]
    exclude_seen = properties.excludes_seen if exclude_seen is None else exclude_seen
    pools = {"all": PoolPlan(replace(_SETTINGS[kind], exclude_seen=exclude_seen))}
    for part in validation:
        if not len(part.users):
            continue
        histories = part.histories
        if properties.orders_ties_by_item_id and TIME in histories.features:
            histories = _order_ties_by_item(histories)
        decoder = BatchDecoder(
            backbone, replace(catalog, trends=part.trends), pools, catalog.rank.device
        )
        lists = decoder(Requests(histories, histories, {"all": torch.zeros(len(histories))}))
        scores.append(_score_lists(lists["all"], part.targets))
    return torch.cat(scores)


def compute_mean_score(scores: Tensor) -> float:
    """Return the mean of `scores`, or 0 if there are none."""
    return float(scores.sum()) / max(len(scores), 1)


def _score_lists(lists: CandidateLists, targets: Ragged) -> Tensor:
    gains = targets.features.get(WEIGHT, torch.ones(len(targets.values))).double()
    discounts = 1 / torch.arange(2, _LIST_LENGTH + 2).double().log2()
    row, position = expand_ranges(torch.zeros_like(lists.lengths), lists.lengths)
    user = take(lists.users, row)
    target, hit = find_common_keys(
        pack_pair(targets.owners, targets.values), pack_pair(user, lists.items)
    )
    hits = take(gains, target) * take(discounts, take(position, hit))
    dcg = gains.new_zeros(len(targets)).index_add_(0, take(user, hit), hits)
    ideal = pad(gains, targets.lengths, 0).sort(descending=True).values[:, :_LIST_LENGTH]
    return dcg / (ideal @ discounts[: ideal.shape[1]])


def _order_ties_by_item(histories: Ragged) -> Ragged:
    order = histories.values.argsort(stable=True)
    for key in (histories.features[TIME], histories.owners):
        order = take(order, take(key, order).argsort(stable=True))
    features = {name: take(values, order) for name, values in histories.features.items()}
    return Ragged(take(histories.values, order), histories.offsets, features)
