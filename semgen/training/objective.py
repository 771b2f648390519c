"""Resolves `train.objective`, and prepares a sample for it."""

from __future__ import annotations

import logging

from semgen.config import Config
from semgen.core.history_schema import TIME
from semgen.errors import InputError
from semgen.progress import track_progress
from semgen.training.next_click import NextClickData
from semgen.training.next_days.period import MIN_SPAN_HORIZONS, Period
from semgen.training.next_days.task import NextDaysData, NoExamplesError
from semgen.training.progress import limit_threads
from semgen.training.sample import TrainingSample
from semgen.training.trainer import TrainingData

log = logging.getLogger(__name__)


def prepare_training_data(
    sample: TrainingSample, config: Config, cutoff: int | None
) -> TrainingData:
    """Prepare `sample` for the objective of `config`.

    `cutoff` is the timestamp that the clicks end at. It is None under leave-one-out, where users
    share no cutoff, so the objective is next_click.
    """
    settings, users = config.train, sample.users
    if cutoff is not None and settings.objective != "next_click":
        period = Period(
            cutoff,
            config.horizon_days,
            users.is_validation,
            config.clicks.event_weights,
            users.share,
        )
        if cutoff - int(users.sequences.features[TIME].min()) < MIN_SPAN_HORIZONS * period.horizon:
            cause = (
                f"The clicks span under {MIN_SPAN_HORIZONS} horizons of {period.horizon_days} days"
            )
        else:
            try:
                with (
                    limit_threads(),
                    track_progress("Computing the trends of past cutoffs"),
                ):
                    return NextDaysData(sample.sids, users.sequences, period, settings)
            except NoExamplesError:
                cause = "Too few users have a target after a recent cutoff"
        if settings.objective == "next_days":
            raise InputError(
                f"{cause}, so train.objective: next_days can't be used.\n"
                "Lower train.horizon_days, raise lookback_days, or set train.objective to auto."
            )
        log.info("%s: training on the next click instead of the next days", cause)
    return NextClickData(sample.sids, users.sequences, settings)
