"""Measures `semgen tokenize` on simulated embeddings, and again with 1% more items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.support.processes import measure_process
from benchmarks.support.shop import SEMGEN_COMMAND

_ITEMS_PER_FILE, _EMBEDDING_WIDTH, _CLUSTER_COUNT = 50_000, 128, 2000


def write_items(directory: Path, first_id: int, item_count: int, seed: int) -> None:
    """Write `item_count` embeddings from a Gaussian mixture with Zipf weights to `directory`."""
    shape = (_CLUSTER_COUNT, _EMBEDDING_WIDTH)
    centers = np.random.default_rng(seed).standard_normal(shape, np.float32)
    weights = 1 / np.arange(1, _CLUSTER_COUNT + 1)
    for start in range(first_id, first_id + item_count, _ITEMS_PER_FILE):
        rng = np.random.default_rng([seed, 1, start])
        ids = np.arange(start, min(start + _ITEMS_PER_FILE, first_id + item_count))
        vectors = centers[rng.choice(_CLUSTER_COUNT, len(ids), p=weights / weights.sum())]
        vectors += rng.standard_normal(vectors.shape, np.float32) / 2
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), _EMBEDDING_WIDTH)
        table = pa.table({"item_id": ids, "embedding": column})
        pq.write_table(table, directory / f"{start}.parquet", use_dictionary=False)


def read_stored_sids(directory: Path) -> dict[int, tuple[int, ...]]:
    """Return the SIDs in the output under `directory`, by item ID."""
    table = pq.read_table(
        directory / "out/item_sids", partitioning=None, columns=["item_id", "sid"]
    ).to_pydict()
    sids = dict(zip(table["item_id"], map(tuple, table["sid"]), strict=True))
    assert len(sids) == len(table["item_id"]), "item_sids has a duplicate item_id"
    return sids


def benchmark_tokenize(directory: Path, item_count: int, seed: int) -> Iterator[tuple[str, Any]]:
    """Yield the measurements of the initial fit on `item_count` items, then of the extension."""
    (directory / "items").mkdir(parents=True)
    config_path = directory / "semgen.yaml"
    config_path.write_text("{clicks: {source: unread}, items: {source: ./items}, output: ./out}")
    previous_sids: dict[int, tuple[int, ...]] = {}
    for new_item_count in (item_count, item_count // 100):
        write_items(directory / "items", len(previous_sids), new_item_count, seed)
        result = measure_process([*SEMGEN_COMMAND, "tokenize", "--config", config_path])
        sids = read_stored_sids(directory)
        result |= {
            "items": len(sids),
            "distinct_sids": len(set(sids.values())),
            "changed_sids": sum(sids[item] != sid for item, sid in previous_sids.items()),
        }
        yield f"{new_item_count} new items", result
        previous_sids = sids
