import numpy as np
import pyarrow as pa
import pytest

from semgen.spark.arrow import IdLookup, to_ragged


@pytest.mark.parametrize(
    "ids",
    [
        ["a", "日本語 ", "007"],
        ["ab", "cd", "ef"],
        ["a\0", "a\0b", "a"],
        ["a" * 99, "b", "c"],
        [5, 2**62, 7],
    ],
)
@pytest.mark.parametrize("indices", [[2, 0, 1, 1], []])
def test_id_lookup_returns_the_ids_unchanged(ids, indices):
    array = pa.array([ids[0], *ids]).slice(1)
    result = IdLookup(array).take(np.array(indices, np.int64))
    assert (result.type, result.to_pylist()) == (array.type, [ids[index] for index in indices])


def test_to_ragged_reads_a_slice_with_a_null():
    assert to_ragged(pa.array([[9], [1, 2], None, [3]]).slice(1)).to_lists() == [[1, 2], [], [3]]
