"""Builds the masks of `match`: for each value of an item column, one bit for each item.

The executors pack each item's values into bits, so no (value, item) pair is shuffled or collected.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.errors import InputError
from semgen.sources.labels import format_match_value
from semgen.sources.tables import translate_read_errors
from semgen.spark.columns import ITEM

MAX_MATCH_VALUES = 100_000
MAX_MATCH_CELLS = 2_500_000_000  # values × items; a worker holds three bits for each
_MAX_CHUNK_CELLS = 1 << 24


def build_match_mask(rows: DataFrame, item_count: int, key: str) -> tuple[list[str], np.ndarray]:
    """Return the distinct values in `rows` as sorted text, and their rows of a match mask.

    `rows` is a result of `ItemAttributes.read_value_lists`. `key` is the config key, for errors.
    """
    max_count = min(MAX_MATCH_VALUES, MAX_MATCH_CELLS // item_count)
    # Only the distinct values are converted to text.
    distinct = rows.select(F.explode("values").alias("value")).distinct()
    text = format_match_value(F.col("value"), distinct.schema["value"].dataType).alias("text")
    with translate_read_errors("items"):
        spellings = distinct.select("value", text).dropna().limit(max_count + 1).toArrow()
    if len(spellings) > max_count:
        raise InputError(
            f"The item column of {key} has over {max_count:,} distinct values, the limit for "
            f"{item_count:,} items: at most {MAX_MATCH_VALUES:,} values, and {MAX_MATCH_CELLS:,} "
            "values × items.\nMatch a coarser column, such as a group of stores. If a text has "
            "several values, such as 'a|b', store them as an array."
        )
    if not len(spellings):
        raise InputError(f"No item has a value in the item column of {key}. Check that column.")
    values = pc.unique(spellings["text"]).sort()
    pack_batches = partial(
        _pack_batches,
        spellings=spellings["value"].combine_chunks(),
        value_indices=pc.index_in(spellings["text"], values).to_numpy(),
    )
    with translate_read_errors("items"):
        packed = rows.mapInArrow(pack_batches, f"{ITEM} int, bits binary").toArrow()
    item_bits = np.zeros((-(-item_count // 8) * 8, -(-len(values) // 8)), np.uint8)
    for batch in packed.to_batches():
        if len(batch):
            data = batch["bits"].cast(pa.binary(item_bits.shape[1]))
            item_bits[batch[ITEM].to_numpy()] = np.frombuffer(
                data.buffers()[1], np.uint8, len(batch) * item_bits.shape[1]
            ).reshape(len(batch), -1)
    return values.to_pylist(), transpose_bits(item_bits)[: len(values)]


def pack_value_lists(lists: pa.Array, spellings: pa.Array, value_indices: np.ndarray) -> np.ndarray:
    """Return uint8 [len(`lists`), ⌈values / 8⌉]: each list's values, as little-endian bits.

    `value_indices` has the bit of each of `spellings`. Any other element of a list is skipped.
    """
    value_count = int(value_indices.max()) + 1
    columns = np.append(value_indices, value_count)  # the last one collects the other elements
    chunks, step = [], max(_MAX_CHUNK_CELLS // value_count, 1)
    for start in range(0, len(lists), step):
        chunk = lists.slice(start, step)
        indices = pc.index_in(chunk.flatten(), spellings).fill_null(len(spellings)).to_numpy()
        lengths = pc.list_value_length(chunk).fill_null(0).to_numpy()
        has_value = np.zeros((len(chunk), value_count + 1), bool)
        has_value[np.repeat(np.arange(len(chunk)), lengths), columns[indices]] = True
        chunks.append(np.packbits(has_value[:, :-1], axis=1, bitorder="little"))
    return np.concatenate(chunks)


def transpose_bits(rows: np.ndarray) -> np.ndarray:
    """Transpose the matrix of little-endian bits `rows`: uint8 [8 m, n] -> [8 n, m]."""
    blocks = rows.reshape(-1, 8, rows.shape[1])
    result = np.empty((8 * rows.shape[1], len(blocks)), np.uint8)
    for bit in range(8):
        plane = np.zeros_like(blocks[:, 0])
        for row in range(8):
            plane |= (blocks[:, row] >> bit & 1) << row
        result[bit::8] = plane.T
    return result


def _pack_batches(
    batches: Iterator[pa.RecordBatch], spellings: pa.Array, value_indices: np.ndarray
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if len(batch):
            bits = pack_value_lists(batch["values"], spellings, value_indices)
            data = pa.Array.from_buffers(
                pa.binary(bits.shape[1]), len(bits), [None, pa.py_buffer(bits)]
            )
            yield pa.record_batch({ITEM: batch[ITEM], "bits": data.cast(pa.binary())})
