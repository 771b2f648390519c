from collections import Counter

import pytest

from semgen.core.tie_order import compute_tie_hash

START_MICROS, MICROS_PER_DAY = 1_774_915_200_000_000, 86_400_000_000


@pytest.mark.parametrize("item_ids", [(1, 2, 3), ("sku-0010", "sku-0011", "sku-0012")])
@pytest.mark.parametrize("step", [1, MICROS_PER_DAY])
def test_every_order_of_a_basket_is_equally_likely(item_ids, step):
    def sort_basket(micros):
        return tuple(sorted(item_ids, key=lambda item_id: compute_tie_hash(micros, item_id)))

    counts = Counter(sort_basket(START_MICROS + step * index) for index in range(3000))
    assert len(counts) == 6
    assert all(abs(count - 500) < 80 for count in counts.values())  # 4 standard deviations
