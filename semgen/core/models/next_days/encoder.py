"""Pools a history into a user's state, weighting each click by its age and event type."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.encoder import CodeEmbedding, Dropout
from semgen.core.models.linear import Linear
from semgen.core.models.next_days.clicks import AGE_BUCKETS, EVENT_SLOTS, RECENCY_SLOPES, AgedClicks
from semgen.core.ragged import take

_AGE_GAIN = 3.0  # raises the effective learning rate under Adam
_ACTIVITY_WIDTH = 16
_STATE_SCALE = 0.4
_DROPPED_CLICK_PENALTY = 7.0  # on its logit; finite, so that a history is never emptied


@dataclass(frozen=True)
class NextDaysArchitecture:
    """The hyperparameters of a next-days backbone. The field names are keys of config.json."""

    codebook_sizes: tuple[int, ...]
    embedded_items: int
    history_length: int = 400
    event_types: tuple[int, ...] = ()  # as `encode_event` gives them
    width: int = 128
    dropout: float = 0.5
    click_dropout: float = 0.5


class PooledEncoder(nn.Module):
    """A weighted mean of the clicks' vectors for each of `RECENCY_SLOPES`, then a projection."""

    def __init__(self, shape: NextDaysArchitecture) -> None:
        super().__init__()
        width, slopes = shape.width, torch.tensor(RECENCY_SLOPES)
        self.codes = CodeEmbedding(shape.codebook_sizes, width, std=0.1)
        self.items = nn.Embedding(shape.embedded_items + 1, width, padding_idx=0)
        nn.init.zeros_(self.items.weight)
        self.age_logits = nn.Parameter(-torch.arange(AGE_BUCKETS)[:, None] * slopes / _AGE_GAIN)
        self.event_logits = nn.Parameter(torch.zeros(EVENT_SLOTS, len(slopes)))
        self.click_dropout, self.dropout = shape.click_dropout, Dropout(shape.dropout)
        self.projection = Linear(len(slopes) * width, width, bias=False)
        self.scale = nn.Sequential(
            nn.Linear(AGE_BUCKETS, _ACTIVITY_WIDTH), nn.ReLU(), nn.Linear(_ACTIVITY_WIDTH, width)
        )

    def forward(self, history: AgedClicks, features: ItemFeatures) -> Tensor:
        """Return the state [users, width] of `history`. It is 0 for a user with no click."""
        return self.pool(history, features, *history.clicks.values.unique(return_inverse=True))

    def pool(
        self, history: AgedClicks, features: ItemFeatures, items: Tensor, index: Tensor
    ) -> Tensor:
        """As `forward`, without waiting for the device. The clicks are on `items[index]`."""
        vectors = self.codes(take(features.sids, items).long())
        vectors = vectors + self.items(take(features.slots, items).long())
        logits = _AGE_GAIN * take(self.age_logits, history.age_bucket)
        logits = logits + take(self.event_logits, history.event_slot)
        if self.training:
            is_dropped = torch.rand_like(logits[:, :1]) < self.click_dropout
            logits = logits - _DROPPED_CLICK_PENALTY * is_dropped
        starts = history.clicks.offsets[:-1]
        means = [
            functional.embedding_bag(
                index,
                vectors,
                starts,
                mode="sum",
                per_sample_weights=history.normalize_by_user(head),
            )
            for head in logits.unbind(1)
        ]
        pooled = functional.layer_norm(torch.stack(means, 1), vectors.shape[1:]).flatten(1)
        state = self.projection(self.dropout(pooled))
        return state * (_STATE_SCALE * (1 + self.scale(history.activity)))
