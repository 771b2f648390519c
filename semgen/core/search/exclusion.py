"""Selects the seen items that a pool's `exclude_seen` removes from its lists."""

import torch

from semgen.core.history_schema import EVENT, encode_event
from semgen.core.ragged import Ragged
from semgen.core.search.spec import ExcludeSeen


def select_excluded_items(seen: Ragged, exclude_seen: ExcludeSeen) -> Ragged:
    """Return the entries of `seen` that `exclude_seen` excludes. An item may repeat in a row.

    If `exclude_seen` names event types, `seen` must have the `event` feature.
    """
    if exclude_seen is True or not len(seen.values):
        return seen
    if exclude_seen is False:
        return Ragged(seen.values[:0], torch.zeros_like(seen.offsets))
    events = seen.features[EVENT]
    is_excluded = torch.zeros_like(events, dtype=torch.bool)
    for event_type in exclude_seen:
        is_excluded |= events == encode_event(event_type)
    return seen.filter_values(is_excluded)
