"""The ages and event types of a batch of histories, as a next-days backbone reads them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from semgen.core.history_schema import EVENT, TIME
from semgen.core.ragged import Ragged, compute_group_log_softmax
from semgen.core.trend_schema import MICROS_PER_DAY

EVENT_SLOTS = 8  # Slot 0 is for the types that the model doesn't know.
# Logarithmic buckets, from under 15 minutes to over 3 years.
AGE_BUCKETS, _BUCKETS_PER_DOUBLING, _AGE_UNITS_PER_DAY = 28, 1.7, 48
RECENCY_SLOPES = (0.1, 0.8)  # the fall of a click's log weight for each bucket: long and short term


@dataclass(frozen=True)
class AgedClicks:
    """Nothing here depends on the order of clicks that share a timestamp."""

    clicks: Ragged
    user: Tensor  # [clicks]
    age_days: Tensor  # [clicks]
    age_bucket: Tensor  # [clicks]
    event_slot: Tensor  # [clicks]
    activity: Tensor  # [users, AGE_BUCKETS]: log(1 + the clicks in the bucket)

    @classmethod
    def build(cls, clicks: Ragged, now: Tensor | int, event_types: tuple[int, ...]) -> AgedClicks:
        """Measure the ages of `clicks` at the timestamp `now`. `event_types` get slots from 1."""
        user, events = clicks.owners, clicks.features[EVENT]
        age_days = (now - clicks.features[TIME]).clamp(min=0).float() / MICROS_PER_DAY
        bucket = (1 + age_days * _AGE_UNITS_PER_DAY).log2_().mul_(_BUCKETS_PER_DOUBLING).long()
        bucket.clamp_(max=AGE_BUCKETS - 1)
        event_slot = torch.zeros_like(user)
        for slot, event_type in enumerate(event_types, 1):
            event_slot.masked_fill_(events == event_type, slot)
        counts = torch.bincount(user * AGE_BUCKETS + bucket, minlength=len(clicks) * AGE_BUCKETS)
        activity = counts.view(-1, AGE_BUCKETS).float().log1p_()
        return cls(clicks, user, age_days, bucket, event_slot, activity)

    def normalize_by_user(self, logits: Tensor) -> Tensor:
        """Return the softmax of `logits` [clicks] over each user's clicks."""
        return compute_group_log_softmax(logits, self.user, len(self.clicks)).exp()
