"""The pointer of a pool with `seed: item`. It replaces the learned one, and has no stored weights.

The learned pointer predicts a user's next days, which for one click are mostly best sellers. This
one scores the items related to a seed i. The gate has GATE_WEIGHT, and candidate j has the sum,
over three relations, of

    scale · strength(i, j) ** a · demand(j) ** b · evidence(i) ** c

`demand` is j's forecast share over the mean share. `evidence` grows with i's clicks, so an item
with none is described by its SID alone. The strengths, with s the co-visit similarity, are

    co-visited     s(i, j)
    second-order   the mean of s(m, j) over the items m co-visited with i, weighted by s(i, m) ** 2
    shared prefix  the sum of 1 / (2 + its available items) over the prefixes of i that j has
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.models.next_days.forecast import ItemInputs
from semgen.core.models.next_days.pointer import PointerLogits
from semgen.core.ragged import (
    Ragged,
    compute_offsets,
    expand_ranges,
    find_distinct,
    find_nonzero,
    sort_indices,
    take,
)
from semgen.core.search.beam import pack_pair, unpack_pair

ITEMS_PER_PREFIX = 64  # those with the highest forecast are candidates
PREFIX_SMOOTHING = 2
EVIDENCE_HALF_LIFE = 8  # an index of `HALF_LIFE_DAYS`: 137 days
EVIDENCE_SCALE = 7.5  # evidence = (1 + decayed clicks) / this


@dataclass(frozen=True)
class Relation:
    """The constants of one term."""

    scale: float
    strength_exponent: float
    demand_exponent: float
    evidence_exponent: float


# One set for all logs, fitted to Recall@20 on development cutoffs of Online Retail and Beauty.
COVISITED = Relation(3.0, 1.8, 0.6, 0.7)
SECOND_ORDER = Relation(0.17, 0.7, 0.35, 0.05)
SHARED_PREFIX = Relation(0.03, 0.7, 0.5, -0.8)
# A weight of 1 has up to 3% more recall, but lists best sellers for the seeds with few clicks.
GATE_WEIGHT = 0.3
# Where one item has a larger forecast share, the gate's weight falls in proportion.
MAX_SHARE_AT_FULL_GATE = 0.005


@dataclass(frozen=True)
class _PrefixIndex:
    """The available items of each SID prefix of one length, highest forecast first."""

    prefix: Tensor  # [items]: also of an unavailable item, which may be a seed
    offsets: Tensor  # [prefixes + 1]
    items: Tensor

    def list_neighbours(self, seeds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return (index in `seeds`, item, strength) for the candidates of each seed's prefix."""
        prefix = take(self.prefix, seeds)
        start = take(self.offsets, prefix)
        size = take(self.offsets[1:], prefix) - start
        row, index = expand_ranges(start, size.clamp(max=ITEMS_PER_PREFIX))
        return row, take(self.items, index), 1 / (take(size, row) + PREFIX_SMOOTHING)


class SeedPointer:
    """Scores the `items` that are related to a seed, from their log `forecast` shares."""

    def __init__(self, items: ItemInputs, forecast: Tensor) -> None:
        self._trends, self._is_available = items.trends, items.is_available
        available = find_nonzero(items.is_available)
        self._log_demand = forecast + math.log(max(len(available), 1))
        excess = max(float(forecast.max()) - math.log(MAX_SHARE_AT_FULL_GATE), 0)
        self._gate_logit = math.log(GATE_WEIGHT) - excess
        by_forecast = take(available, sort_indices(-take(forecast, available), stable=True))
        self._indexes: list[_PrefixIndex] = []
        prefix = torch.zeros_like(forecast, dtype=torch.long)
        for codes in items.features.sids.T:
            distinct, prefix = find_distinct(pack_pair(prefix, codes.long()))
            keys = take(prefix, by_forecast)
            offsets = compute_offsets(torch.bincount(keys, minlength=len(distinct)))
            members = take(by_forecast, sort_indices(keys, stable=True))
            self._indexes.append(_PrefixIndex(prefix.int(), offsets.int(), members.int()))

    def __call__(self, histories: Ragged) -> PointerLogits:
        """Score the candidates of `histories`. Each is one seed, or empty for the default list."""
        seeds, rows = histories.values, histories.owners
        index, covisited, similarity = self._trends.list_covisits(seeds)
        weight = similarity.square()
        totals = weight.new_zeros(len(seeds)).index_add_(0, index, weight)
        weight /= take(totals, index).clamp_(min=torch.finfo(weight.dtype).tiny)
        source, second_item, second_similarity = self._trends.list_covisits(covisited)
        parts = [
            (index, covisited, similarity),
            (take(index, source), second_item, take(weight, source) * second_similarity),
            *(prefixes.list_neighbours(seeds) for prefixes in self._indexes),
        ]
        index, item, strength = (torch.cat(column) for column in zip(*parts, strict=True))
        relation = torch.full_like(index, 2)
        relation[: len(covisited) + len(second_item)] = 1
        relation[: len(covisited)] = 0

        pairs, candidate = find_distinct(pack_pair(index, item))
        strengths = strength.new_zeros(3 * len(pairs))
        strengths = strengths.index_add_(0, relation * len(pairs) + candidate, strength).view(3, -1)
        index, item = unpack_pair(pairs)
        log_demand = take(self._log_demand, item)
        clicks = take(self._trends.counts, seeds)[:, EVIDENCE_HALF_LIFE]
        log_evidence = take(((1 + clicks) / EVIDENCE_SCALE).log_(), index)
        weights = torch.zeros_like(log_demand)
        for term, values in zip((COVISITED, SECOND_ORDER, SHARED_PREFIX), strengths, strict=True):
            factor = term.demand_exponent * log_demand + term.evidence_exponent * log_evidence
            weights.addcmul_(values.pow(term.strength_exponent), factor.exp_(), value=term.scale)

        kept = find_nonzero(take(self._is_available, item) & (weights > 0))
        pairs = pack_pair(take(rows, take(index, kept)), take(item, kept))
        gate_logits = weights.new_full((len(histories),), self._gate_logit)
        return PointerLogits(pairs, take(weights, kept).log_(), gate_logits)
