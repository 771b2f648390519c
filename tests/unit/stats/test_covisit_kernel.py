import numpy as np
import pytest

from semgen.core import trend_schema as schema
from semgen.stats import covisit_kernel
from tests.reference.next_days import compute_similarities


def select_similar(histories, item_count):
    """Return {item: [(other, similarity)]} for `histories` of (time, item), at the cutoff 0."""
    times, items = np.array([click for row in histories for click in row], int).reshape(-1, 2).T
    weights = 0.5 ** (-times / schema.MICROS_PER_DAY / schema.COVISIT_HALF_LIFE_DAYS) * 2**30
    lengths = np.array([len(history) for history in histories], int)
    blocks = list(
        covisit_kernel.select_similar_items(items, weights.astype(np.int64), lengths, item_count)
    )
    assert blocks
    return {
        item: list(zip(block.others[start:stop], block.similarities[start:stop], strict=True))
        for block in blocks
        for item, start, stop in zip(block.items, block.offsets, block.offsets[1:], strict=False)
    }


def test_similar_items_equal_the_reference_in_every_block(monkeypatch):
    monkeypatch.setattr(covisit_kernel, "_ITEMS_PER_BLOCK", 16)
    rng = np.random.default_rng(0)
    histories = [
        sorted(zip(-rng.integers(1, 10**13, size), rng.zipf(1.2, size) % 150, strict=True))
        for size in rng.integers(1, 30, 60)
    ]
    actual, expected = select_similar(histories, 200), compute_similarities(histories, 0)
    assert actual.keys() == expected.keys()
    assert max(map(len, expected.values())) > schema.COVISITS_PER_ITEM
    for item, pairs in actual.items():
        others, similarities = zip(*pairs, strict=True)
        top = sorted(expected[item].values(), reverse=True)[: schema.COVISITS_PER_ITEM]
        np.testing.assert_allclose(similarities, top, 1e-6)
        np.testing.assert_allclose(similarities, [expected[item][other] for other in others], 1e-6)
        assert len(set(others)) == len(others)


def test_equally_similar_items_are_kept_by_lowest_index():
    histories = [[(-1, 0), (-1, other)] for other in np.random.default_rng(0).permutation(60) + 1]
    others = [other for other, _ in select_similar(histories, 61)[0]]
    assert others == list(range(1, schema.COVISITS_PER_ITEM + 1))


@pytest.mark.parametrize(
    "histories",
    [[], [[(-1, 0)], [(-1, 1)]], [[(-2, 0), (-1, 0)]], [[(-(10**15), 0), (-(10**15), 1)]]],
    ids=["no clicks", "two users", "one item", "weight rounds to zero"],
)
def test_clicks_without_a_pair_give_no_rows(histories):
    assert select_similar(histories, 2) == {}
