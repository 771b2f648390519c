"""Measures `semgen load` on a shop's clicks, in each of the published file formats."""

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.support.processes import Measurements, measure_interleaved, measure_process
from benchmarks.support.sessions import get_session, measure_call
from benchmarks.support.shop import SEMGEN_COMMAND, Shop
from semgen import api
from semgen.loaders.amazon import load_amazon
from semgen.loaders.letter import load_letter


def _write_published_files(shop: Shop) -> tuple[Path, Path, Path]:
    """Return the paths of Amazon's reviews, LETTER's histories and LETTER's SIDs."""
    config = api.load_config(shop.config_path)
    clicks, items = pd.read_parquet(config.clicks.source), pd.read_parquet(config.items.source)
    reviews_path, histories_path, sids_path = (
        shop.directory / name for name in ("reviews.csv", "inter.json", "index.json")
    )
    reviews = clicks.assign(
        parent_asin=clicks.item_id, rating=5.0, timestamp=clicks.ts.dt.as_unit("ms").astype("int64")
    )
    reviews[["user_id", "parent_asin", "rating", "timestamp"]].to_csv(reviews_path, index=False)
    clicks.groupby("user_id").item_id.agg(list).to_json(histories_path)
    tokens = (
        [f"<{level}_{code}>" for level, code in zip("abcd", sid, strict=True)] for sid in items.sid
    )
    sids_path.write_text(json.dumps(dict(zip(items.item_id.tolist(), tokens, strict=True))))
    return reviews_path, histories_path, sids_path


def benchmark_loaders(shop: Shop, repeats: int) -> Iterator[tuple[str, Any]]:
    """Yield each loader's measurements on the data of `shop`."""
    reviews_path, histories_path, sids_path = _write_published_files(shop)
    input_paths = {"amazon": [reviews_path], "letter": [histories_path, sids_path]}
    loaders: dict[str, Callable[[Path], object]] = {
        "amazon": partial(load_amazon, get_session(), [reviews_path]),
        "letter": partial(load_letter, histories_path, sids_path),
    }

    def create_output_path() -> Path:
        return Path(tempfile.mkdtemp(dir=shop.directory), "tables")

    def measure_cli(name: str) -> Measurements:
        return measure_process(
            [*SEMGEN_COMMAND, "load", name, *input_paths[name], "--out", create_output_path()]
        )

    def measure_api(name: str) -> Measurements:
        return measure_call(partial(loaders[name], create_output_path()))

    for name in loaders:
        jobs = {"cli": partial(measure_cli, name), "api": partial(measure_api, name)}
        yield f"load {name}", measure_interleaved(jobs, repeats)
