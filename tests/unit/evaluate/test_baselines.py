"""The lists of the baselines against the reference, and the choice of their settings."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from semgen.core.ragged import Ragged
from semgen.evaluate.baselines.lists import ListBuilder
from semgen.evaluate.baselines.settings import Blend, Heuristic
from semgen.evaluate.baselines.statistics import BaselineStatistics, Popularity
from semgen.evaluate.baselines.tuning import (
    POPULAR_HALF_LIFE_DAYS,
    TuningSample,
    build_fixed_heuristics,
    tune_heuristics,
)
from semgen.evaluate.held_out_users import HeldOutUsers
from semgen.evaluate.metrics import PADDING
from semgen.run_date import MICROS_PER_DAY
from tests.reference import baselines as reference
from tests.support.baselines import ITEM_COUNT, USER_COUNT, sample_clicks

A, B, C, D, E = range(5)
BLENDS = [
    *(heuristic.blend for heuristic in build_fixed_heuristics(True, 1).values()),
    Blend(1, 0.1, 2, 0.25, 3, 0.5, 1),
]


def build_statistics(clicks):
    popularity = {}
    for days in POPULAR_HALF_LIFE_DAYS:
        shares = reference.compute_shares(clicks, days, ITEM_COUNT)
        popularity[days] = Popularity(shares, np.argsort(-shares, stable=True))
    similarity = csr_array(reference.compute_covisitation(clicks, ITEM_COUNT, 2, 500))
    empty = BaselineStatistics.create_empty(ITEM_COUNT)
    return replace(empty, popularity=popularity, covisitation=similarity)


def group_by_user(clicks, user_count=USER_COUNT):
    return [[click for click in clicks if click[0] == user] for user in range(user_count)]


def build_history(rows):
    times = torch.tensor([round(-age * MICROS_PER_DAY) for row in rows for _, _, age in row])
    history = Ragged.from_lists([[item for _, item, _ in row] for row in rows])
    return replace(history, features={"ts": times})


def strip_padding(lists):
    return [[item for item in row if item != PADDING] for row in lists.tolist()]


@pytest.mark.parametrize("k", [1, 12, 100])
@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
def test_lists_match_the_reference(seed, exclude_seen, k, monkeypatch):
    monkeypatch.setattr("semgen.evaluate.baselines.candidates._MAX_CHUNK_CELLS", 400)
    clicks, allowed = sample_clicks(seed), np.arange(ITEM_COUNT) % 4 > 0
    statistics, rows = build_statistics(clicks), group_by_user(clicks)
    history, shares = build_history(rows), statistics.popularity[7].shares
    builder = ListBuilder(statistics.popularity[7], statistics, allowed, k)
    for blend in BLENDS:
        lists = builder.build_lists(blend, history, history.keep_last(999 if exclude_seen else 0))
        for row, actual in zip(rows, strip_padding(lists), strict=True):
            excluded = {item for _, item, _ in row if exclude_seen}
            scores = reference.compute_scores(row, blend, shares, statistics.covisitation.toarray())
            eligible = set(np.flatnonzero(allowed)) - excluded
            assert actual == reference.build_list(scores, shares, eligible, k)


def test_successors_of_the_last_item_precede_the_popular_items():
    successors = csr_array(([2.0, 1, 1], ([A, A, E], [E, D, B])), (5, 5))
    statistics = replace(BaselineStatistics.create_empty(5), successors=successors)
    popularity = Popularity(np.zeros(5), np.array([A, C, B, D, E]))
    history = build_history([[(0, item, 0) for item in row] for row in [[A], [], [A, E], [E, A]]])

    def build_lists(blend, allowed=(1, 1, 1, 1, 1), excluded=history):
        builder = ListBuilder(popularity, statistics, np.array(allowed, bool), 3)
        return strip_padding(builder.build_lists(blend, history, excluded))

    item_to_item = Blend(successor_weight=1)
    assert build_lists(Blend()) == [[C, B, D], [A, C, B], [C, B, D], [C, B, D]]
    assert build_lists(item_to_item) == [[E, D, C], [A, C, B], [B, C, D], [D, C, B]]
    assert build_lists(item_to_item, (1, 0, 0, 1, 0), history.keep_last(0)) == [
        [D, A],
        [A, D],
        [A, D],
        [D, A],
    ]
    assert build_lists(item_to_item, (1, 0, 0, 0, 0)) == [[], [A], [], []]


def build_sample(clicks, targets):
    history = build_history(group_by_user(clicks, len(targets)))
    users = HeldOutUsers(history, history, Ragged.from_lists(targets))
    return TuningSample(users, build_statistics(clicks))


def test_tuning_finds_the_half_lives_and_keeps_seen_items_where_users_repeat():
    # Each user clicked A often and long ago, then an item of their own, which they click again.
    clicks = [(user, A, 60) for user in range(5) for _ in range(4)]
    clicks += [(user, 10 + user, 1) for user in range(5)]
    sample = build_sample(clicks, [[10 + user] for user in range(5)])
    tuned = tune_heuristics(sample, [True, False], np.ones(ITEM_COUNT, bool), k=1)
    # The longest half-lives for which 1 click 59 days later outweighs 20 clicks, and 4 clicks.
    assert tuned["recent_popular"] == Heuristic(Blend(popular_weight=1), False, 7, is_tuned=True)
    assert tuned["repeat"].blend.repeat_half_life_days == 4
    assert not any(heuristic.exclude_seen for heuristic in tuned.values())


def test_tuning_removes_seen_items_where_they_displace_the_targets():
    clicks = [(user, A, 2) for user in range(5)] + [(5, B, 1)]
    sample, allowed = build_sample(clicks, [[B]] * 5), np.ones(ITEM_COUNT, bool)
    assert tune_heuristics(sample, [False, True], allowed, k=1)["repeat"].exclude_seen is True
    assert tune_heuristics(sample, [False], allowed, k=1)["repeat"].exclude_seen is False


@pytest.mark.parametrize("half_lives", [(), (0.5 / 24, 7)])
def test_statistics_are_restored_from_their_files(tmp_path, half_lives):
    saved = build_statistics(sample_clicks(0))
    saved = replace(saved, popularity={days: saved.popularity[days] for days in half_lives})
    saved.save(tmp_path)
    loaded = BaselineStatistics.load(tmp_path)
    assert tuple(loaded.popularity) == half_lives
    for days in half_lives:
        np.testing.assert_array_equal(loaded.popularity[days].order, saved.popularity[days].order)
    np.testing.assert_array_equal(loaded.covisitation.toarray(), saved.covisitation.toarray())
