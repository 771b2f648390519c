"""α(u) from one user's clicks. `stats.users` has the same formula as a Spark expression."""

import datetime as dt
import math
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

Clicks = list[tuple[int, int]]  # (microseconds since 1970, item index)

_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)
_MICROS_PER_DAY = 86_400 * 10**6


def to_micros(time: dt.datetime) -> int:
    """Return the microseconds from 1970 to `time`, which must have a zone."""
    if getattr(time, "tzinfo", None) is None:
        raise ValueError(f"{time!r} is not a datetime with a zone")
    return (time - _EPOCH) // _MICROSECOND


@dataclass(frozen=True)
class AlphaEstimator:
    """The parameters of α(u) for one pool. The field names are keys of bundle.json."""

    gamma: float
    beta: float  # at 0, α is γ/2 for every user
    centre: float
    prior_mean: float
    prior_weight: float
    tau_days: float
    window_days: int
    lookback_days: int | None
    once_per_day: bool
    timezone: str

    def compute_lookback_start(self, now: dt.datetime) -> float:
        """Return the microsecond `lookback_days` before `now`, or −∞ if all history is read."""
        return self._subtract_days(now, self.lookback_days) if self.lookback_days else -math.inf

    def estimate_alpha(self, clicks: Clicks, popularity: np.ndarray, now: dt.datetime) -> float:
        """Return α at `now` from `clicks`, oldest first, and the `popularity` of each item."""
        if self.once_per_day:
            zone = ZoneInfo(self.timezone)
            last_by_day = {
                (dt.datetime.fromtimestamp(time // 10**6, zone).date(), item): (time, item)
                for time, item in clicks
            }
            clicks = list(last_by_day.values())
        start, end = self._subtract_days(now, self.window_days), to_micros(now)
        total_weight, niche_sum = self.prior_weight, self.prior_weight * self.prior_mean
        for time, item in clicks:
            if time >= start:
                recency = math.exp((time - end) / _MICROS_PER_DAY / self.tau_days)
                total_weight += recency
                niche_sum += recency * (1 - popularity.item(item))
        s_niche = niche_sum / total_weight if total_weight else self.prior_mean
        return self.gamma / 2 * (1 + math.tanh(self.beta * (s_niche - self.centre)))

    def _subtract_days(self, now: dt.datetime, days: int) -> int:
        """Subtract calendar `days` in `timezone`, where a day may have 23 or 25 hours."""
        local_now = now.astimezone(ZoneInfo(self.timezone))
        return to_micros(local_now - dt.timedelta(days=days))
