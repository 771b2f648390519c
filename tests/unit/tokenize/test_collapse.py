"""The decision that codes have collapsed, and the exemption of provisional SIDs."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from semgen.core.models.backbone import ItemFeatures
from semgen.registry.model import KnownItems
from semgen.spark.arrow import ItemArrays
from semgen.tokenize.collapse import find_collapsed_rows


@pytest.mark.parametrize(
    ("equal_count", "other_count", "codebook_size", "max_share", "expected"),
    [
        (22, 2, 256, 0.5, 22),
        (101, 100, 256, 0.5, 101),
        (100, 100, 256, 0.5, 0),
        (10, 0, 256, 0.5, 0),  # the variants of one product
        (22, 0, 256, 1, 0),
        (70, 30, 2, 0.5, 0),  # Two codes can't do much better.
    ],
)
def test_collapse(equal_count, other_count, codebook_size, max_share, expected):
    others = 1 + np.arange(other_count) % (codebook_size - 1)
    codes = np.concatenate([np.zeros(equal_count, int), others])[:, None]
    rows = find_collapsed_rows(codes, codebook_size, max_share, max_variants=10)
    assert rows.tolist() == list(range(expected))


def test_a_stored_model_accepts_a_changed_sid_only_if_it_was_provisional(tmp_path):
    ids, features = pa.array(["a", "b"]), ItemFeatures(torch.tensor([[0], [1]]), torch.arange(2))
    KnownItems(ids, features, np.array([False, True])).save(tmp_path / "items.parquet")
    known_items, everything = KnownItems.load(tmp_path / "items.parquet"), np.ones(2, bool)

    def find_conflict(sids):
        return known_items.find_conflict(ItemArrays(ids, np.array(sids), everything, everything))

    assert find_conflict([[0], [2]]) is None
    assert "1 items, such as 'a'" in find_conflict([[3], [2]])
