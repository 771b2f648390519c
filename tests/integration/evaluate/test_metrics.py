"""Each metric that Spark computes, against a case with explicit expected values."""

import pytest

from semgen.evaluate import diagnosis
from semgen.evaluate.exposure import compute_exposure
from semgen.evaluate.splits import split_leave_one_out
from tests.support.frames import create_frame

A, B, C, D, E = range(5)


def test_gini_and_coverage(spark):
    # Of four items, A is shown 3 times and B, on the same SID, once. A is split over two rows.
    rows = [("p", 2, A, 0, [1.0, 0.0]), ("p", 2, A, 0, [0.0, 2.0]), ("p", 2, B, 0, [1.0, 0.0])]
    counts = create_frame(
        spark, rows, "arm string, k long, item long, leaf long, values array<double>"
    )
    result = compute_exposure(counts, group_count=2, item_count=4, node_count=3)
    exposure = {(row.unit, row.omitted_group): row for row in result.collect()}
    assert (exposure["item", 0].gini, exposure["item", 0].coverage) == pytest.approx(
        (10 / 16, 1 / 2)
    )
    assert exposure["item", 0].curve == [[0.75, 0.25], [1, 1]]
    assert (exposure["item", 1].gini, exposure["item", 2].gini) == pytest.approx((3 / 4, 1 / 2))
    assert (exposure["node", 0].gini, exposure["node", 0].coverage) == pytest.approx((2 / 3, 1 / 3))


@pytest.mark.parametrize("partitions", [1, 7])
def test_leave_one_out_with_tied_times(spark, partitions):
    clicks = [
        ("u", C, 5, 9, 0),
        ("u", E, 5, 2, 0),
        ("u", A, 5, 4, 0),
        ("u", C, 5, 9, 0),
        ("v", E, 1, 8, 0),
        ("v", A, 2, 1, 0),
        ("w", B, 9, 0, 0),
    ]
    schema = "user_id string, item int, ts long, tie_order long, event long"
    split = split_leave_one_out(create_frame(spark, clicks, schema).repartition(partitions), "UTC")
    assert dict(split.targets.select("user_id", "targets").collect()) == {"u": [C], "v": [A]}
    known = sorted(split.known.select("user_id", "item").collect())
    assert known == [("u", A), ("u", E), ("v", E), ("w", B)]


def test_sibling_spread(spark):
    rows = [
        (1, [0], 3, 0.9, 0.2),
        (1, [1], 1, 0.1, -0.3),
        (2, [0, 0], 2, 1.0, 0.1),
        (2, [0, 1], 1, 0.7, -0.1),
        (2, [1, 0], 1, 0.1, 0.0),
    ]
    prefixes = create_frame(
        spark, rows, "level int, prefix array<int>, items long, popularity double, log_ratio double"
    )
    finding = diagnosis.diagnose_sibling_spread(prefixes, mean_alpha=2)
    assert [list(row.values()) for row in finding.rows] == [
        pytest.approx([1, 1, 0.8, 0.5]),
        pytest.approx([2, 0.75, 0.3, 0.2]),
    ]
    assert "2.72×, enough" in finding.sentence
