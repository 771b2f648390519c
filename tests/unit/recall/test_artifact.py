"""Executors parse exactly the item IDs that the driver saved in the bundle."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from semgen.core.bundle_format import BundleContents
from semgen.recall.artifact import read_item_ids
from tests.support.problems import build_catalog, generate_problem

ITEM_IDS = {
    "int8": pa.array([-128, 0, 127], pa.int8()),
    "int16": pa.array([-(2**15), 0, 2**15 - 1], pa.int16()),
    "int32": pa.array([-(2**31), 0, 2**31 - 1], pa.int32()),
    "int64": pa.array([-(2**63), -(2**53) - 1, -1, 2**53, 2**53 + 1, 2**63 - 1], pa.int64()),
    "decimal": pa.array(
        [Decimal(value) for value in (1 - 10**38, -1, 0, 1000, 2**53 + 1, 10**38 - 1)],
        pa.decimal128(38, 0),
    ),
    "decimal_with_scale": pa.array(
        [Decimal(text) for text in ("-1.5", "0", "1e-18", "9007199254740993")],
        pa.decimal128(38, 18),
    ),
    "text_with_escapes": pa.array(
        ['"', "'", '"]}', "\\", "\\n", "a\nb", "\r\n", "\t", "\0", "a\0b", "😀", "é\u2028", "%b"]
    ),
    "text_like_other_types": pa.array(["", " ", "007", "7", "1e3", "null", "true", "2026-03-31"]),
    "text_larger_than_a_read_block": pa.array([f"item\n{index:020}" for index in range(50_000)]),
}


@pytest.mark.parametrize("item_ids", ITEM_IDS.values(), ids=ITEM_IDS)
def test_read_item_ids_returns_the_saved_ids(tmp_path, item_ids):
    problem, _ = generate_problem(np.random.default_rng(0), depth=2)
    contents = BundleContents(backbones={}, catalog=build_catalog(problem), pools={})
    contents.save(tmp_path, item_ids.to_pylist(), save_model=None)

    actual = read_item_ids(tmp_path, item_ids.type)

    assert actual.type == item_ids.type
    assert actual.to_pylist() == item_ids.to_pylist()
