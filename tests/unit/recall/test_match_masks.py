import numpy as np
import pyarrow as pa

from semgen.recall.match_masks import pack_value_lists, transpose_bits


def test_packed_and_transposed_lists_have_a_bit_for_each_pair(monkeypatch):
    monkeypatch.setattr("semgen.recall.match_masks._MAX_CHUNK_CELLS", 50)
    rng = np.random.default_rng(0)
    # Two spellings share a bit. The element 99 has no bit.
    spellings, value_indices = pa.array(range(12)), np.array([*range(11), 3])
    lists = [rng.choice([*range(12), 99], rng.integers(6)).tolist() for _ in range(22)]
    lists += [None, [None, 11]]
    mask = transpose_bits(pack_value_lists(pa.array(lists), spellings, value_indices))
    expected = {
        (value_indices[value], item)
        for item, values in enumerate(lists)
        for value in values or []
        if value in range(12)
    }
    assert set(map(tuple, np.argwhere(np.unpackbits(mask, axis=1, bitorder="little")))) == expected
