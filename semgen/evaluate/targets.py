"""Converts each user's held-out events to weighted targets."""

import re
from collections.abc import Mapping

import numpy as np
import torch

from semgen.core.history_schema import EVENT, encode_event
from semgen.core.ragged import Ragged
from semgen.core.search.beam import pack_pair, unpack_pair
from semgen.evaluate.metrics import ALL_TARGETS

# These are prefixes of the keys in metrics.json.
UNSEEN, REPEAT, KNOWN_USER = "unseen_", "repeat_", "known_user_"
EVENT_PREFIX = "event_"


def build_targets(held_out: Ragged, clicked: Ragged, event_weights: Mapping[str, float]) -> Ragged:
    """Return each user's distinct items in `held_out`, whose `event` feature has the event types.

    Each feature of the result holds the targets' weights in one form of recall, by its prefix in
    metrics.json. `clicked` has the items that each user clicked before. `event_weights` is
    clicks.events.
    """
    pairs, target_index = pack_pair(held_out.owners, held_out.values).unique(return_inverse=True)
    user, item = unpack_pair(pairs)
    events = held_out.features[EVENT]
    event_weight = torch.ones(len(events), dtype=torch.float64)
    type_weights = {}
    for event_type, weight in event_weights.items():
        is_of_type = events == encode_event(event_type)
        event_weight[is_of_type] = weight
        type_weights[_format_event_prefix(event_type)] = _reduce_max(is_of_type, target_index)

    weights = _reduce_max(event_weight, target_index)
    is_repeat = torch.from_numpy(np.isin(pairs, pack_pair(clicked.owners, clicked.values)))
    features = {
        ALL_TARGETS: weights,
        UNSEEN: weights * ~is_repeat,
        REPEAT: weights * is_repeat,
        KNOWN_USER: weights * (clicked.lengths[user] > 0),
        **type_weights,
    }
    offsets = torch.searchsorted(user, torch.arange(len(held_out) + 1))
    return Ragged(item, offsets, features)


def _format_event_prefix(event_type: str) -> str:
    """Return the metric prefix of `event_type`, in the characters that MLflow accepts in a key."""
    return f"{EVENT_PREFIX}{re.sub(r'[^\w -]', '_', event_type)}_"


def _reduce_max(values: torch.Tensor, group: torch.Tensor) -> torch.Tensor:
    """Return the maximum of the non-negative `values` in each `group`."""
    maxima = torch.zeros(int(group.max()) + 1, dtype=torch.float64)
    return maxima.scatter_reduce_(0, group, values.double(), "amax")
