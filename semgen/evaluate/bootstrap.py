"""Paired bootstrap intervals. Every estimate uses the same draws, so they can be subtracted."""

from dataclasses import dataclass
from functools import cache

import numpy as np

DRAW_COUNT = 2000
# Users are resampled in hashed buckets, so the driver's memory does not grow with the user count.
BUCKET_COUNT = 1024


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float  # the bounds of the 95% interval
    high: float

    @property
    def is_significant(self) -> bool:
        return self.low > 0 or self.high < 0


@dataclass(frozen=True)
class Estimate:
    value: float
    target_count: int
    draws: np.ndarray  # [DRAW_COUNT]

    @classmethod
    def from_means(
        cls, sums: np.ndarray, weights: np.ndarray, target_counts: np.ndarray
    ) -> list[Estimate | None]:
        """Estimate each metric as `sums` / `weights`; None where `target_counts` sum to 0.

        All three arrays are [buckets, metrics].
        """
        multiplicities = _sample_multiplicities(len(sums))
        with np.errstate(invalid="ignore"):
            values = sums.sum(0) / weights.sum(0)
            draws = (multiplicities @ sums) / (multiplicities @ weights)
        return [
            cls(float(value), int(count), metric_draws) if count else None
            for value, count, metric_draws in zip(
                values, target_counts.sum(0), draws.T, strict=True
            )
        ]

    @classmethod
    def from_jackknife(cls, value: float, replicates: np.ndarray, target_count: int) -> Estimate:
        """Bootstrap the pseudo-values of `replicates`, which each omit one user group of `value`.

        For Gini and coverage, which resampling users with replacement would bias.
        """
        if not (group_count := len(replicates)):
            return cls(value, target_count, np.full(DRAW_COUNT, value))
        influence = (group_count - 1) * (replicates.mean() - replicates)
        draws = value + _sample_multiplicities(group_count) @ influence / group_count
        return cls(value, target_count, draws)

    @property
    def interval(self) -> tuple[float, float]:
        """The bounds of the 95% interval."""
        low, high = np.nanpercentile(self.draws, [2.5, 97.5])
        return float(low), float(high)

    def compare_with(self, other: Estimate) -> Difference:
        """Return this estimate minus `other`, with the paired 95% interval."""
        low, high = np.nanpercentile(self.draws - other.draws, [2.5, 97.5])
        return Difference(self.value - other.value, float(low), float(high))


@cache
def _sample_multiplicities(unit_count: int) -> np.ndarray:
    """Return [DRAW_COUNT, unit_count]: how often each unit occurs in each resample."""
    probabilities = [1 / unit_count] * unit_count
    return np.random.default_rng(0).multinomial(unit_count, probabilities, DRAW_COUNT).astype(float)
