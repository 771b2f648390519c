"""The time frame of a next-days training, and the past cutoffs that it samples."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from semgen.core.trend_schema import MICROS_PER_DAY

MIN_SPAN_HORIZONS = 2  # one horizon of history, and one of targets
MAX_VALIDATION_HORIZONS = 8
_CUTOFFS_PER_HORIZON = 4
_STRIDE_GROWTH = 1 / 32  # Cutoffs thin out with age, which favours recent behaviour.
_MIN_DAYS_FOR_DAILY_CUTOFFS = 16


@dataclass(frozen=True)
class Period:
    """What a next-days training needs beside the users' clicks."""

    cutoff: int  # microseconds since 1970; every click is earlier
    horizon_days: int
    is_validation_user: Tensor  # [users]: these give no training target
    event_weights: Mapping[int, float] = field(default_factory=dict)  # by event code; default 1
    sampled_share: float = 1.0  # of the users

    @property
    def horizon(self) -> int:
        """The horizon in microseconds."""
        return self.horizon_days * MICROS_PER_DAY

    def list_validation_cutoffs(self, first_click: int) -> list[int]:
        """Return the starts of the last whole horizons after `first_click`, latest first."""
        starts = range(self.cutoff - self.horizon, first_click, -self.horizon)
        return list(starts[:MAX_VALIDATION_HORIZONS])

    def list_training_cutoffs(self, first_click: int, max_count: int) -> list[int]:
        """Return up to `max_count` cutoffs, latest first, with history since `first_click`.

        They fall at the run's time of day, unless the log is too short to give enough that do.
        """
        stride = self.horizon_days / _CUTOFFS_PER_HORIZON
        is_daily = self.cutoff - first_click >= _MIN_DAYS_FOR_DAILY_CUTOFFS * MICROS_PER_DAY
        stride = max(stride, 1) if is_daily else stride
        ages = [stride * index * (1 + _STRIDE_GROWTH * index) for index in range(1, max_count + 1)]
        cutoffs = [
            self.cutoff - round((round(age) if is_daily else age) * MICROS_PER_DAY) for age in ages
        ]
        return [cutoff for cutoff in cutoffs if cutoff > first_click + self.horizon // 2]
