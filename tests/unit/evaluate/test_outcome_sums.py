"""The sums of batches of published lists, against explicit expected values."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from semgen.evaluate.outcomes.sums import IMPRESSIONS, BatchScorer, PoolCutoffs


@pytest.mark.parametrize("ids", [["7", "007", "é", ""], [2**53 + 1, 2**53, -5, 0]])
def test_batches_with_empty_lists_and_users_without_targets(ids):
    item_ids, targets_type = pa.array(ids[:3]), pa.list_(pa.int32())

    def build_batch(pool, lists, targets):
        listed_ids = [[ids[item] for item in items] for items in lists]
        return pa.record_batch(
            {
                "pool": [pool] * len(lists),
                "item_ids": pa.array(listed_ids, pa.list_(item_ids.type)),
                "bucket": range(len(lists)),
                "targets": pa.array(targets, targets_type),
                "target_events": pa.array(targets, targets_type),
                "seen": pa.nulls(len(lists), targets_type),
            }
        )

    batches = [
        build_batch("main", [[1, 0], [3, 1], [1]], [[0, 2], [1], None]),  # Item 3 is unknown.
        build_batch("main", [[]], [[2]]),
        build_batch("main", [[0]], [None]),
        build_batch("unlisted", [[0]], [[0]]),
    ]
    scorer = BatchScorer(
        item_ids, np.ones(3, np.int8), {"main": PoolCutoffs([2], np.array([2]))}, {}
    )
    sums = Counter()
    for row in pa.Table.from_batches(scorer(batches)).to_pylist():
        sums[row["name"], row["index"]] += row["value"]
    assert [sums[IMPRESSIONS, item] for item in range(3)] == [2, 3, 0]
    assert (sums["recall", 0], sums["recall", 1]) == (0.5 + 1 + 0, 3)
    assert (sums["hit_rate", 0], sums["default_list_recall", 0]) == (2, 0.5 + 0 + 1)
    assert [sums["bucket_users", bucket] for bucket in range(3)] == [2, 1, 0]
