"""Compares the time of one γ sweep on Spark with the same decoding without Spark or metrics."""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import torch

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.holdout import open_holdout
from semgen.core.bundle_format import BundleContents
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.evaluate.tuning.sweep import Sweep
from semgen.recall.requests import build_request_rows, parse_requests


def measure_decoder_alone(bundle: BundleContents, rows: pa.Table) -> tuple[float, float]:
    """Time the request `rows` on one core: each pool separately, then with shared encodings."""
    torch.set_num_threads(1)
    requests, _ = parse_requests(rows, list(bundle.pools))
    single_pools = [{name: pool} for name, pool in bundle.pools.items()]
    seconds = []
    for pools in [single_pools[0], *single_pools, bundle.pools]:  # The first is a warm-up.
        decoder = BatchDecoder(bundle.backbones, bundle.catalog, pools)
        started = time.perf_counter()
        decoder(requests)
        seconds.append(time.perf_counter() - started)
    return sum(seconds[1:-1]), seconds[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--date")
    parser.add_argument("--split", default="leave-one-out")
    options = parser.parse_args()
    config, core_count = api.load_config(options.config), os.cpu_count() or 1
    spark = api.start_session(config.spark, config.delta_jars)
    sweep = Sweep.from_options(config, "main", "gamma")
    has_date = options.date is not None
    with (
        tempfile.TemporaryDirectory() as directory,
        open_context(spark, config, options.date, "evaluate") as context,
        open_holdout(
            context, [AUTOREGRESSIVE], options.split, Path(directory), has_date=has_date
        ) as holdout,
    ):
        evaluator = holdout.evaluator
        arms = {
            str(setting): evaluator.build_arm(*sweep.apply_setting(setting))
            for setting in [(("gamma", 0),), *sweep.initial_settings]
        }
        users, sweep_seconds = evaluator.split_users()[0], {}
        # The first sweep also builds the statistics and histories, and starts the Python workers.
        for label in ("first_sweep", "later_sweep"):
            started = time.perf_counter()
            evaluator.score(arms, users, groups=1)
            sweep_seconds[label] = time.perf_counter() - started
        bundle = evaluator.planner.build_bundle(arms)
        rows = build_request_rows(users, arms, "left").toArrow()
    partitions = [(bundle, rows[index::core_count]) for index in range(core_count)]
    with multiprocessing.get_context("spawn").Pool(core_count) as workers:
        seconds_by_core = workers.starmap(measure_decoder_alone, partitions)
    separate_seconds, shared_seconds = map(max, zip(*seconds_by_core, strict=True))
    result = {
        "settings": len(arms),
        "users": len(rows),
        "bare_seconds": separate_seconds,
        "bare_seconds_sharing_encodings": shared_seconds,
        **{
            label: {"seconds": seconds, "ratio": seconds / separate_seconds}
            for label, seconds in sweep_seconds.items()
        },
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
