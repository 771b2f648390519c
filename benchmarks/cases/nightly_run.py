"""Measures `semgen run` through the CLI, beside release 0.1.0 and Spark's ALS."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.peers.als_recall import measure_als_recall
from benchmarks.support.release import RELEASE
from benchmarks.support.shop import Shop


def benchmark_run(shop: Shop, training_shop: Shop, release: Path | None) -> dict[str, Any]:
    """Measure one run on `shop`, with a model trained on `training_shop`, which has the same items.

    `release` is 0.1.0's interpreter. Nothing is repeated, because it takes long.
    """
    results = {"semgen": _train_and_run(shop, training_shop, "mlflow.db")}
    seconds = results["semgen"]["seconds"]
    if release:
        program = (release, "-I", "-m", "semgen")
        shops = (replace(each, program=program) for each in (shop, training_shop))
        results[RELEASE] = _train_and_run(*shops, "release.db")
        results["share_of_release_time"] = seconds / results[RELEASE]["seconds"]
    results["als"] = als = measure_als_recall(shop)
    users_per_second = results["semgen"]["rows"]["candidates"] / seconds
    return results | {"times_als": users_per_second / als["users_per_second"]}


def _train_and_run(shop: Shop, training_shop: Shop, database_name: str) -> dict[str, Any]:
    database = training_shop.directory / database_name
    options = [
        f"--set=mlflow.tracking_uri=sqlite:///{database}",
        f"--set=output={shop.output_directory}",  # A model belongs to one output.
    ]
    shop.delete_output()
    training = training_shop.measure_cli("train", *options)
    measurements = shop.measure_cli("run", *options)
    # The directory also has the files of the row's earlier states.
    run_files = (shop.output_directory / "runs").glob("run_date=*/*.parquet")
    runs = pd.concat(map(pd.read_parquet, run_files))
    run = runs.query("command == 'run' and status != 'running'").iloc[0]
    candidate_files = (shop.output_directory / "candidates").rglob("*.parquet")
    database.unlink()
    return {
        **measurements,
        "steps": dict(run.timings),
        "rows": dict(run.row_counts),
        "candidates_gb": sum(file.stat().st_size for file in candidate_files) / 1e9,
        "train": training,
    }
