"""The sparse part of the next-days distribution: a softmax over a few candidates for each user.

The candidates are the user's own items, and the items co-visited with them. One more entry of the
softmax, the gate, leaves its probability to the trie.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from semgen.core.models.linear import Linear
from semgen.core.models.next_days.clicks import AGE_BUCKETS, EVENT_SLOTS, RECENCY_SLOPES, AgedClicks
from semgen.core.models.next_days.forecast import TREND_FEATURE_COUNT, ItemInputs
from semgen.core.ragged import (
    compute_group_log_softmax,
    expand_ranges,
    find_distinct,
    find_nonzero,
    take,
)
from semgen.core.search.beam import pack_pair, unpack_pair

_COVISIT_SOURCE_CLICKS = 30  # a user's latest clicks, whose co-visited items are candidates
_REPEAT_HALF_LIFE_DAYS = (0.25, 1, 4, 16, 64, 256, torch.inf)
_REPEAT_FEATURES = len(_REPEAT_HALF_LIFE_DAYS) + EVENT_SLOTS
_PAIR_FEATURES = _REPEAT_FEATURES + 1 + len(RECENCY_SLOPES) + 1
_SIMILARITY_SCALE = 300
_HIDDEN_WIDTH, _ACTIVITY_WIDTH = 32, 16
_OUTPUT_GAIN = 2.0  # raises the effective learning rate under Adam


@dataclass(frozen=True)
class PointerMass:
    """P(item) = exp(`log_gate`) · P_trie(item) + exp(`log_prob`), for a candidate item."""

    pairs: Tensor  # [candidates]: packed (user, item), ascending
    log_prob: Tensor  # [candidates]
    log_gate: Tensor  # [users]


@dataclass(frozen=True)
class PointerLogits:
    """The candidates of a batch of users, before a pool removes those that it excludes."""

    pairs: Tensor  # [candidates]: packed (user, item), ascending
    logits: Tensor  # [candidates]
    gate_logits: Tensor  # [users]

    def normalize(self, excluded_pairs: Tensor) -> PointerMass:
        """Return the softmax over each user's gate and the candidates not in `excluded_pairs`.

        An excluded candidate has a log-probability of −inf.
        """
        logits, user_count = self.logits, len(self.gate_logits)
        if len(self.pairs) and len(excluded_pairs):
            index = torch.searchsorted(self.pairs, excluded_pairs).clamp_(max=len(self.pairs) - 1)
            penalty = torch.where(take(self.pairs, index) == excluded_pairs, -torch.inf, 0)
            logits = logits.index_add(0, index, penalty)
        log_probs = compute_group_log_softmax(
            torch.cat([logits, self.gate_logits]),
            torch.cat([self.pairs >> 32, torch.arange(user_count, device=logits.device)]),
            user_count,
        )
        return PointerMass(self.pairs, *log_probs.split([len(logits), user_count]))

    def select_users(self, rows: Tensor) -> PointerLogits:
        """Return the candidates of the users at `rows`, who are numbered from 0 in that order."""
        start, end = (torch.searchsorted(self.pairs, bound << 32) for bound in (rows, rows + 1))
        user, index = expand_ranges(start, end - start)
        pairs = pack_pair(user, unpack_pair(take(self.pairs, index))[1])
        return PointerLogits(pairs, take(self.logits, index), take(self.gate_logits, rows))


@dataclass(frozen=True)
class Candidates:
    """The pointer's inputs. They depend on no weight, so training builds them on the host."""

    pairs: Tensor  # [candidates]: packed (user, item), ascending
    features: Tensor  # [candidates, pair features]
    item_index: Tensor  # [candidates]: rows of `trend_features`
    trend_features: Tensor  # [distinct items, TREND_FEATURE_COUNT]
    activity: Tensor  # as in `AgedClicks`

    @classmethod
    def build(cls, history: AgedClicks, items: ItemInputs) -> Candidates:
        """Return the candidates of `history` among `items`."""
        pairs, features = _build_candidates(history, items)
        distinct_items, item_index = find_distinct(unpack_pair(pairs)[1])
        trend_features = items.compute_trend_features(take(items.trends.counts, distinct_items))
        return cls(pairs, features, item_index, trend_features, history.activity)


class Pointer(nn.Module):
    """Scores a candidate from counts and similarities. It has no weights for any one item."""

    def __init__(self) -> None:
        super().__init__()
        self.pair = Linear(_PAIR_FEATURES, _HIDDEN_WIDTH)
        self.item = nn.Linear(TREND_FEATURE_COUNT, _HIDDEN_WIDTH, bias=False)
        self.activity = nn.Linear(AGE_BUCKETS, _ACTIVITY_WIDTH)
        self.user = nn.Linear(_ACTIVITY_WIDTH, _HIDDEN_WIDTH, bias=False)
        self.output = nn.Parameter(torch.randn(_HIDDEN_WIDTH) * 0.1)
        self.shortcut = nn.Parameter(torch.zeros(_PAIR_FEATURES))
        self.gate = nn.Linear(_ACTIVITY_WIDTH, 1)

    def forward(self, history: AgedClicks, items: ItemInputs, forecast: Tensor) -> PointerLogits:
        """Score the candidates of `history` among `items`, relative to their log `forecast`."""
        return self.score(Candidates.build(history, items), forecast)

    def score(self, candidates: Candidates, forecast: Tensor) -> PointerLogits:
        """Score `candidates` relative to their log `forecast`, without waiting for the device."""
        pairs, features = candidates.pairs, candidates.features
        user, item = unpack_pair(pairs)
        activity = functional.relu(self.activity(candidates.activity))
        hidden = self.pair(features)
        hidden = hidden.add_(take(self.item(candidates.trend_features), candidates.item_index))
        hidden = hidden.add_(take(self.user(activity), user)).relu_()
        logits = _OUTPUT_GAIN * (hidden @ self.output + features @ self.shortcut)
        return PointerLogits(pairs, logits + take(forecast, item), self.gate(activity)[:, 0])


@torch.no_grad()
def _build_candidates(history: AgedClicks, items: ItemInputs) -> tuple[Tensor, Tensor]:
    """Return the available candidates as ascending packed pairs, and their features."""
    clicks, device = history.clicks, history.user.device
    click_index = torch.arange(len(history.user), device=device)
    is_source = take(clicks.offsets[1:], history.user) - click_index <= _COVISIT_SOURCE_CLICKS
    sources = find_nonzero(is_source)
    source_index, covisited, similarity = items.trends.list_covisits(take(clicks.values, sources))
    source = take(sources, source_index)
    parts = [
        pack_pair(history.user, clicks.values),
        pack_pair(take(history.user, source), covisited),
    ]
    pairs, index = find_distinct(torch.cat(parts))
    own_index, covisit_index = index.split([len(part) for part in parts])

    decays = torch.exp2(-history.age_days[:, None] / similarity.new_tensor(_REPEAT_HALF_LIFE_DAYS))
    # Most candidates are not the user's own, and have 0 for these features.
    own, own_index = find_distinct(own_index)
    clicked = torch.cat([decays, functional.one_hot(history.event_slot, EVENT_SLOTS)], 1)
    repeats = clicked.new_zeros(len(own), _REPEAT_FEATURES).index_add_(0, own_index, clicked)
    repeats = functional.pad(repeats, (0, 1), value=1).add_(1).log_()
    features = repeats.new_zeros(len(pairs), _PAIR_FEATURES)
    features[own, : repeats.shape[1]] = repeats

    recency = [history.normalize_by_user(-slope * history.age_bucket) for slope in RECENCY_SLOPES]
    scaled = _SIMILARITY_SCALE * similarity
    # The last column is a plain sum, which grows with the number of clicks that agree.
    weights: list[Tensor | float] = [*(take(share, source) for share in recency), 0.1]
    for column, weight in enumerate(weights, repeats.shape[1]):
        total = scaled.new_zeros(len(pairs)).index_add_(0, covisit_index, weight * scaled)
        features[:, column] = total.add_(1).log_()
    is_available = take(items.is_available, unpack_pair(pairs)[1])
    if is_available.all():
        return pairs, features
    available = find_nonzero(is_available)
    return take(pairs, available), take(features, available)
