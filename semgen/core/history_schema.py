"""The per-event features that a history carries beside its items.

A feature is a numeric column, never null, of the clicks that `sources.clicks` returns. Once it is
listed here, Spark aggregates it with each history, `Ragged.features` carries it through batching
and training, and a backbone reads it from `Histories.features`.
"""

import zlib
from dataclasses import dataclass

TIME = "ts"  # microseconds since 1970
EVENT = "event"  # the result of `encode_event`


@dataclass(frozen=True)
class EventFeature:
    """One per-event column of a history."""

    name: str  # the column of the clicks, and the key in `Histories.features`
    sql_type: str  # a numeric Spark type, such as long


EVENT_FEATURES: list[EventFeature] = [EventFeature(TIME, "long"), EventFeature(EVENT, "long")]


def encode_event(event_type: str | None) -> int:
    """Return the CRC-32 of `event_type`, as Spark's `crc32` does, or 0 for a click without one."""
    return zlib.crc32((event_type or "").encode())
