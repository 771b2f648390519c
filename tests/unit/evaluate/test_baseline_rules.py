import numpy as np
import pytest

from semgen.evaluate.baselines.lists import ListBuilder
from semgen.evaluate.baselines.rules import UserRules
from tests.reference import baselines as reference
from tests.support.rules import RandomRules, is_within_caps, select_in_order
from tests.unit.evaluate.test_baselines import (
    BLENDS,
    ITEM_COUNT,
    build_history,
    build_statistics,
    group_by_user,
    sample_clicks,
    strip_padding,
)


@pytest.mark.parametrize("k", [1, 5, 100])
@pytest.mark.parametrize(("match_count", "cap_count"), [(1, 0), (0, 1), (2, 1), (1, 2)])
def test_lists_follow_the_rules(match_count, cap_count, k, monkeypatch):
    monkeypatch.setattr("semgen.evaluate.baselines.candidates._MAX_CHUNK_CELLS", 400)
    clicks, rng = sample_clicks(0), np.random.default_rng(k)
    statistics, rows = build_statistics(clicks), group_by_user(clicks)
    problem = RandomRules.generate(rng, ITEM_COUNT, len(rows), match_count, cap_count)
    history, popularity = build_history(rows), statistics.popularity[7]
    rules = UserRules(problem.rules, problem.match_values)
    builder = ListBuilder(popularity, statistics, problem.rules.allowed, k, rules)
    for blend in BLENDS:
        lists = strip_padding(builder.build_lists(blend, history, history.keep_last(2)))
        for row, eligible, actual in zip(rows, problem.eligible_items, lists, strict=True):
            unseen = set(eligible) - {item for _, item, _ in row[-2:]}
            scores = reference.compute_scores(
                row, blend, popularity.shares, statistics.covisitation.toarray()
            )
            ordered = reference.build_list(scores, popularity.shares, unseen, ITEM_COUNT)
            if cap_count < 2 or blend is BLENDS[0]:
                assert actual == select_in_order(ordered, problem.rules.caps, k)
            else:  # With several caps, the popular items that fill a list are preselected.
                assert actual == [item for item in ordered if item in actual]
                assert is_within_caps(actual, problem.rules.caps)
                assert actual[:1] == ordered[:1]
