import numpy as np
import pytest

from semgen.core.ragged import Ragged
from semgen.recall.rules import ItemRules
from semgen.recall.validity import ListValidator
from tests.support.rules import RandomRules, is_within_caps, select_in_order


def test_lists_are_validated():
    cases = [  # listed, seen, valid, full
        ([0, 1, 2], [], True, True),
        ([0, 1], [2, 3, 3, 4], True, True),
        ([], [0, 1, 2, 3], True, True),
        ([0, 1], [2, 4], True, False),
        ([0, 1, 0], [], False, True),
        ([0, 1, 4], [], False, True),
        ([0, 1, 2], [1], False, True),
        ([0, 1, 2, 3], [], False, True),
        ([3, 2, 1], [], False, True),  # its last score is NaN
    ]
    listed, seen, valid, full = map(list, zip(*cases, strict=True))
    lists = Ragged.from_lists(listed)
    scores = np.append(np.zeros(len(lists.values) - 1), np.nan)
    validator = ListValidator(ItemRules(np.array([True] * 4 + [False])), k=3)
    results = validator.validate(lists, scores, Ragged.from_lists(seen), np.empty((len(cases), 0)))
    assert [flags.tolist() for flags in results] == [valid, full]


@pytest.mark.parametrize("k", [4, 30])
@pytest.mark.parametrize("cap_count", [0, 1, 3])
@pytest.mark.parametrize("match_count", [0, 1, 2])
def test_validity_and_fullness_match_the_reference(match_count, cap_count, k):
    rng, item_count, user_count = np.random.default_rng([match_count, cap_count, k]), 37, 200
    problem = RandomRules.generate(rng, item_count, user_count, match_count, cap_count)
    lists, seen, expected = [], [], []
    for user, eligible in enumerate(problem.eligible_items):
        seen.append(rng.integers(item_count, size=rng.integers(12)).tolist())
        unseen = [item for item in rng.permutation(eligible).tolist() if item not in seen[user]]
        items = select_in_order(unseen, problem.rules.caps, k)
        if user % 3:  # Remove the last item, or replace it with any item.
            items = items[:-1] + rng.integers(item_count, size=user % 3 - 1).tolist()
        lists.append(items)
        is_valid = len(set(items) & set(unseen)) == len(items) and is_within_caps(
            items, problem.rules.caps
        )
        can_grow = any(
            is_within_caps([*items, item], problem.rules.caps) for item in set(unseen) - set(items)
        )
        expected.append((is_valid, is_valid and (len(items) == k or not can_grow)))
    rows = Ragged.from_lists(lists)
    is_valid, is_full = ListValidator(problem.rules, k).validate(
        rows, np.zeros(len(rows.values)), Ragged.from_lists(seen), problem.match_values
    )
    assert list(zip(is_valid, is_valid & is_full, strict=True)) == expected
    assert len(set(expected)) == 3
