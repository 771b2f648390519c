"""Forecasts each item's share of the next days' clicks from its decayed click counts."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from semgen.core.models.backbone import ItemFeatures
from semgen.core.ragged import find_nonzero, take
from semgen.core.trend_schema import HALF_LIFE_DAYS
from semgen.core.trends import ItemTrends

TREND_FEATURE_COUNT = 2 * len(HALF_LIFE_DAYS)
_COUNT_SMOOTHING = 0.05
_HIDDEN_WIDTH = 32
_CHUNK_SIZE = 1 << 16
_MIN_LOG_SHARE = -40.0  # keeps a sum of shares above 0 in float32
_MIXING_GAIN = 3.0  # raises the effective learning rate under Adam


@dataclass(frozen=True)
class ItemInputs:
    """Everything that a next-days backbone reads about the items at one cutoff."""

    features: ItemFeatures
    trends: ItemTrends
    is_available: Tensor  # [items]
    mean_counts: Tensor  # [half-lives]: over the available items that have a click, smoothed

    @classmethod
    def build(cls, features: ItemFeatures, trends: ItemTrends, is_available: Tensor) -> ItemInputs:
        """Summarize `trends` over the items of `features` where `is_available`."""
        clicked = find_nonzero(is_available & (trends.counts[:, -1] > 0))
        totals = take(trends.counts, clicked).sum(0)
        return cls(features, trends, is_available, totals / max(len(clicked), 1) + _COUNT_SMOOTHING)

    def compute_trend_features(self, counts: Tensor) -> Tensor:
        """Map rows of `trends.counts` to [rows, TREND_FEATURE_COUNT], log ratios first."""
        log_ratios = ((counts + _COUNT_SMOOTHING) / self.mean_counts).log_()
        return torch.cat([log_ratios / 2, counts.log1p() / 3], 1)


class Forecaster(nn.Module):
    """A learned mixture of the half-lives, corrected by a small network."""

    def __init__(self) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.zeros(len(HALF_LIFE_DAYS)))
        self.hidden = nn.Linear(TREND_FEATURE_COUNT, _HIDDEN_WIDTH)
        self.correction = nn.Parameter(torch.zeros(_HIDDEN_WIDTH))

    def forward(self, items: ItemInputs) -> Tensor:
        """Return the log of each item's forecast share of the available `items`' clicks."""
        chunks = items.trends.counts.split(_CHUNK_SIZE)
        logits = torch.cat([self._score(items.compute_trend_features(part)) for part in chunks])
        # Training never scores an unclicked item, and few clicks can mean a new, rising one.
        has_click = items.trends.counts[:, -1] > 0
        median = logits.detach().masked_fill(~has_click, torch.nan).nanmedian(0).values
        logits = torch.where(has_click, logits, logits.fmin(median))
        log_shares = logits.masked_fill(~items.is_available, -torch.inf).log_softmax(0)
        return log_shares.clamp(min=_MIN_LOG_SHARE)

    def _score(self, features: Tensor) -> Tensor:
        log_ratios = 2 * features[:, : len(HALF_LIFE_DAYS)]
        mixture = (log_ratios + _MIXING_GAIN * self.mixing).logsumexp(1)
        return mixture + functional.relu(self.hidden(features)) @ self.correction
