"""Leave-one-out Recall@10 and NDCG@10 of the uncalibrated search, with seen items removed and kept.

It is `semgen evaluate` without the baselines, for several seeds.
"""

import argparse
import json
import logging
import tempfile
import time
from pathlib import Path
from statistics import mean

from pyspark.sql import SparkSession

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.holdout import LEAVE_ONE_OUT, open_holdout
from semgen.config import Config
from semgen.config.pools import PoolConfig

METRICS = ("recall_at_10", "ndcg_at_10")
UNCONTROLLED = {"pcp": {"gamma": 0}, "regen": {"strength": 0, "coverage_weight": 0}}


def measure_accuracy(spark: SparkSession, config: Config, decoder: str) -> dict[str, float]:
    """Train a model for `decoder`, and return the training time and the leave-one-out metrics."""
    pools = {
        name: PoolConfig.model_validate(
            {"decoder": decoder, "k": 10, "exclude_seen": exclude_seen, **UNCONTROLLED[decoder]}
        )
        for name, exclude_seen in (("seen_removed", True), ("seen_kept", False))
    }
    kinds = [pools["seen_kept"].backbone_kind]
    started, cpu_started = time.monotonic(), time.process_time()
    with (
        tempfile.TemporaryDirectory() as directory,
        open_context(spark, config, None, "evaluate") as context,
        open_holdout(context, kinds, LEAVE_ONE_OUT, Path(directory), has_date=False) as holdout,
    ):
        # This covers reading, any tokenization, and training. CPU time excludes the JVM's.
        result = {
            "seconds": time.monotonic() - started,
            "cpu_seconds": time.process_time() - cpu_started,
        }
        evaluator = holdout.evaluator
        arms = {name: evaluator.build_arm(pool) for name, pool in pools.items()}
        for name, scores in evaluator.score(arms, evaluator.users, groups=1).items():
            result |= {f"{name}.{metric}": scores.values[metric] for metric in METRICS}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--decoder", choices=UNCONTROLLED, default="pcp")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("semgen").setLevel(logging.INFO)
    runs = []
    for seed in options.seeds:
        config = api.load_config(options.config, [*options.set, f"train.seed={seed}"])
        spark = api.start_session(config.spark, config.delta_jars)
        runs.append(measure_accuracy(spark, config, options.decoder))
        print(json.dumps({"seed": seed, **runs[-1]}), flush=True)
    means = {name: mean(run[name] for run in runs) for name in runs[0]}
    print(json.dumps({"seed": "mean", **means}))


if __name__ == "__main__":
    main()
