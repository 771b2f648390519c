"""Converts between Spark's Arrow columns and the flat tensors that `core` uses."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyspark.sql import DataFrame

from semgen.core.ragged import Ragged, compute_offsets
from semgen.spark.columns import AVAILABLE, FEATURE_PREFIX, HISTORY, ITEM, ITEM_ID, SID

_MAX_PADDED_WIDTH, _MAX_PADDED_BYTES = 64, 1 << 30


def to_tensor(column: pa.Array | pa.ChunkedArray) -> torch.Tensor:
    """Copy the numeric `column` into a tensor."""
    return torch.tensor(column.to_numpy(zero_copy_only=False))


def to_ragged(lists: pa.Array | pa.ChunkedArray) -> Ragged:
    """Convert the integer `lists` to a `Ragged`. A null list becomes an empty row."""
    lengths = pc.list_value_length(lists).fill_null(0)
    values = pc.list_flatten(lists).to_numpy(zero_copy_only=False).astype(np.int64)
    return Ragged.from_lengths(torch.from_numpy(values), to_tensor(lengths))


def to_list_array(values: pa.Array | torch.Tensor, lengths: torch.Tensor) -> pa.ListArray:
    """Split the flat `values` into consecutive lists of `lengths`."""
    flat = pa.array(values.numpy()) if isinstance(values, torch.Tensor) else values
    return pa.ListArray.from_arrays(compute_offsets(lengths).int().numpy(), flat)


def to_matrix(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Convert `lists` of equal length to an array [non-null rows, length]."""
    flat = np.array(pc.list_flatten(lists).to_numpy(zero_copy_only=False))
    return flat.reshape(len(lists) - lists.null_count, -1)


class IdLookup:
    """Gathers from the non-null `ids` by index.

    Short texts are stored at a fixed width, so that each costs one cache miss instead of two.
    """

    def __init__(self, ids: pa.Array) -> None:
        self._ids, self._padded = ids, None
        if ids.type == pa.string() and not pc.any(pc.match_substring(ids, "\0")).as_py():
            # NumPy has fast loops for rows of 16 and 32 bytes.
            width = -(-pc.max(pc.binary_length(ids)).as_py() // 16) * 16
            if 0 < width <= _MAX_PADDED_WIDTH and width * len(ids) <= _MAX_PADDED_BYTES:
                data = pc.ascii_rpad(ids, width, "\0").buffers()[2]
                self._padded = np.frombuffer(data, np.uint8, width * len(ids)).reshape(-1, width)

    def take(self, indices: np.ndarray) -> pa.Array:
        """Return the ID at each of `indices`."""
        if self._padded is None or len(indices) * self._padded.shape[1] > _MAX_PADDED_BYTES:
            return self._ids.take(indices)
        data = self._padded.take(indices, axis=0)
        offsets = np.arange(0, data.size + 1, data.shape[1], dtype=np.int32)
        texts = pa.StringArray.from_buffers(len(data), pa.py_buffer(offsets), pa.py_buffer(data))
        return pc.ascii_rtrim(texts, "\0")


def collect_item_values(rows: DataFrame, item_count: int) -> np.ndarray:
    """Collect `rows` of (item, number) into an array [item_count]; 0 where an item has no value."""
    item_column, value_column = rows.toArrow().columns
    values = np.zeros(item_count)
    values[item_column.to_numpy()] = value_column.fill_null(0).to_numpy()
    return values


def collect_label_indices(rows: DataFrame, item_count: int) -> np.ndarray:
    """Collect `rows` of (item, label) into an array [item_count] of dense label indices.

    An item without a label gets -1.
    """
    item_column, label_column = rows.dropna().toArrow().columns
    indices = np.full(item_count, -1, np.int32)
    indices[item_column.to_numpy()] = pc.rank(label_column, tiebreaker="dense").to_numpy() - 1
    return indices


@dataclass(frozen=True)
class ItemArrays:
    """The item table on the driver, as arrays indexed by `item`."""

    ids: pa.Array
    sids: np.ndarray  # [items, depth]; zeros for an item without a SID
    has_sid: np.ndarray
    available: np.ndarray  # False for an item without a SID

    @classmethod
    def collect(cls, items: DataFrame) -> ItemArrays:
        """Collect the IDs, SIDs and availability of `items` to the driver."""
        table = items.select(ITEM, ITEM_ID, SID, AVAILABLE).toArrow().sort_by(ITEM)
        has_sid = table[SID].is_valid().to_numpy()
        non_null_sids = to_matrix(table[SID])
        sids = np.zeros((len(table), non_null_sids.shape[1]), np.int32)
        sids[has_sid] = non_null_sids
        available = has_sid & table[AVAILABLE].to_numpy()
        return cls(table[ITEM_ID].combine_chunks(), sids, has_sid, available)


def convert_table_to_history(rows: pa.Table) -> Ragged:
    """Return the history column of `rows`, with the per-event features that `rows` has."""
    features = {
        column.removeprefix(FEATURE_PREFIX): to_tensor(pc.list_flatten(rows[column]))
        for column in rows.column_names
        if column.startswith(FEATURE_PREFIX)
    }
    return replace(to_ragged(rows[HISTORY]), features=features)
