"""Compares `semgen stats` with plain PySpark and DuckDB, and requires equal results."""

import shutil
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.support.processes import Measurements, measure_interleaved, measure_process
from benchmarks.support.sessions import PEERS_DIRECTORY, get_session, measure_call, submit_peer
from benchmarks.support.shop import Shop
from semgen import api

_KEY_AND_VALUE_COLUMNS = {
    "item_popularity": ("item_id", "popularity"),
    "prefix_popularity": ("prefix_key", "log_ratio"),
    "user_alpha": ("user_id", "alpha"),
}


def require_same_tables(shop: Shop, peer_directory: Path, *, has_same_sample: bool) -> None:
    """Require that the tables in `peer_directory` equal the output of `shop`.

    The co-visits are compared only if the peer `has_same_sample` of users.
    """

    def read_values(table: str, key: str, value: str) -> list[pa.ChunkedArray]:
        semgen_rows, peer_rows = (
            pq.read_table(path, columns=[key, value], partitioning=None).sort_by(key)
            for path in (shop.output_directory / table, next(peer_directory.glob(f"{table}*")))
        )
        np.testing.assert_array_equal(semgen_rows[key], peer_rows[key])
        return [semgen_rows[value], peer_rows[value]]

    for table, columns in _KEY_AND_VALUE_COLUMNS.items():
        np.testing.assert_allclose(*read_values(table, *columns), rtol=0, atol=1e-9)
    for column in ("decayed_clicks", "similarities") if has_same_sample else ("decayed_clicks",):
        values = map(pc.list_flatten, read_values("item_trends", "item_id", column))
        np.testing.assert_allclose(*values, rtol=1e-5, atol=1e-30)


def benchmark_stats(shop: Shop, repeats: int) -> dict[str, Any]:
    """Return the measurements of semgen and its peers on `shop`, and Spark's time ratios."""
    peer_directory = shop.directory / "peer"
    sources = (shop.directory / "clicks", shop.directory / "items.parquet")
    arguments = (*sources, shop.date, peer_directory)

    def measure_cli() -> Measurements:
        shop.delete_output()
        return shop.measure_cli("stats")

    def measure_api() -> Measurements:
        shop.delete_output()
        return measure_call(partial(api.stats, get_session(), shop.config_path, shop.date))

    def verify_peer(measurements: Measurements, has_same_sample: bool = True) -> Measurements:
        require_same_tables(shop, peer_directory, has_same_sample=has_same_sample)
        shutil.rmtree(peer_directory)
        return measurements

    jobs = {
        "cli": measure_cli,
        "plain_spark": lambda: verify_peer(submit_peer("plain_stats.py", *arguments)),
        "same_heap": lambda: verify_peer(submit_peer("plain_stats.py", *arguments, same_heap=True)),
        "api": measure_api,
    }
    if find_spec("duckdb"):
        command = [sys.executable, PEERS_DIRECTORY / "duckdb_stats.py", *arguments]
        jobs["duckdb"] = lambda: verify_peer(measure_process(command), has_same_sample=False)
    results = measure_interleaved(jobs, repeats)
    ratios = {
        peer: results[peer]["seconds"] / results["cli"]["seconds"]
        for peer in ("plain_spark", "same_heap")
    }
    return {**results, "ratios": ratios}
