"""Random clicks for the tests of the baselines."""

import numpy as np

ITEM_COUNT, USER_COUNT = 60, 25


def sample_clicks(seed):
    """Return (user, item, age in whole hours / 24), oldest first. User 0 has no click."""
    rng = np.random.default_rng(seed)
    hours = np.sort(rng.choice(np.arange(1, 24 * 40), 400, replace=False))[::-1]
    users = np.minimum(rng.geometric(0.12, len(hours)), USER_COUNT - 1)
    items = (users + rng.geometric(0.1, len(hours))) % (ITEM_COUNT - 5)
    return list(zip(users.tolist(), items.tolist(), (hours / 24).tolist(), strict=True))
