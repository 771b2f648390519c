"""A small simulated log in which each user clicks within one of six groups of items."""

import numpy as np
import torch

from semgen.config.training import TrainConfig
from semgen.training.next_click import NextClickData
from semgen.training.next_days.period import Period
from semgen.training.next_days.task import NextDaysData
from tests.support.next_days import CUTOFF, add_times, build_sequences

SIDS = torch.cartesian_prod(torch.arange(6), torch.arange(5), torch.arange(4)).int()
USER_COUNT = 200


def build_data(objective, group, users=None, **settings):
    """Return the data of `objective` for the `users` (default: all) of one worker of `group`."""
    rng, users = np.random.default_rng(0), torch.arange(USER_COUNT) if users is None else users
    items = [
        (user % 6 * 20 + rng.integers(20, size=rng.integers(2, 12))).tolist()
        for user in range(USER_COUNT)
    ]
    histories = [
        [(at, item, user % 3) for at, item in history]
        for user, history in enumerate(add_times(rng, items, days=30))
    ]
    sequences, is_validation = build_sequences(histories).select_rows(users), users % 5 == 0
    if objective == "next_click":
        return NextClickData(SIDS, sequences, TrainConfig(**settings), group, is_validation)
    period = Period(CUTOFF, 7, is_validation)
    return NextDaysData(SIDS, sequences, period, TrainConfig(**settings), group)
