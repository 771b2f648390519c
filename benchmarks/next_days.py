"""Recall on the days after a cutoff: the default pool against the tuned baselines, on public logs.

    python -m benchmarks.next_days --data DIRECTORY --out results.jsonl [LOG[:CUTOFF] ...]
    python -m benchmarks.next_days --summary --out results.jsonl

It is `semgen train` and `semgen evaluate`, with recall as the only metric. Each (log, cutoff)
appends one JSON line. An arm named `pool/name` is a baseline under that pool's exclude_seen.
"""

import argparse
import datetime as dt
import json
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.peers.als import evaluate_als
from benchmarks.support.next_days_summary import MAIN, UNSEEN, format_summary
from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.holdout import NEXT_DAYS, open_holdout
from semgen.config import Config
from semgen.config.pools import list_backbone_kinds
from semgen.core.regen.spec import REGEN
from semgen.evaluate.comparison import compare_recall
from semgen.evaluate.evaluator import Evaluator
from semgen.sources.items import has_source_sids
from semgen.sources.tables import open_source
from semgen.spark.columns import USER_ID

CONFIG_DIRECTORY = Path(__file__).parents[1] / "conf"
# No default was chosen on these dates. Develop on others.
TEST_CUTOFFS = {
    "onlineretail": ("2011-10-28", "2011-11-11", "2011-11-25"),
    "deskdrop": ("2016-10-10", "2016-11-21", "2017-02-06"),
    "beauty": ("2014-04-24", "2014-05-24", "2014-06-23"),
    "globo": ("2017-10-06", "2017-10-07", "2017-10-08"),
}
CATEGORY_WEIGHTS = (0.25, 0.5)
PCP_POOLS = {MAIN: {}, UNSEEN: {"exclude_seen": True}}
REGEN_POOLS = {
    "regen": {"decoder": "regen"},
    "regen_uncontrolled": {"decoder": "regen", "strength": 0, "coverage_weight": 0},
}


@dataclass
class Result:
    """One JSON line. The mappings are by arm, apart from `training`."""

    log: str
    cutoff: str
    overrides: list[str]
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    verdicts: dict[str, dict[str, Any]] = field(default_factory=dict)
    training: dict[str, dict[str, Any]] = field(default_factory=dict)
    diversity: dict[str, list[float]] = field(default_factory=dict)  # Recall@10, Diversity@10
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def time_step(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.seconds[name] = round(time.monotonic() - started, 1)


@contextmanager
def open_config(log: str, pools: dict[str, Any], options: argparse.Namespace) -> Iterator[Config]:
    """Yield the config of `log` with `pools`, and with an empty warehouse and registry."""
    settings = yaml.safe_load((CONFIG_DIRECTORY / f"{log}.yaml").read_text())
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, log).symlink_to(options.data.resolve() / log)
        file = Path(directory, "semgen.yaml")
        file.write_text(yaml.safe_dump(settings | {"pools": pools}, sort_keys=False))
        yield api.load_config(file, options.set)


@contextmanager
def open_evaluator(
    spark: SparkSession, config: Config, cutoff: str, max_users: int | None
) -> Iterator[Evaluator]:
    """Yield the evaluator of the models that a run would use on `cutoff`, for `max_users`."""
    kinds = list_backbone_kinds(config.pools.values())
    with (
        open_context(spark, config, cutoff, "evaluate") as context,
        open_holdout(context, kinds, NEXT_DAYS, config.base_directory, has_date=True) as holdout,
    ):
        registered_names = {config.mlflow.get_registered_name(kind) for kind in kinds}
        if holdout.model_versions.keys() != registered_names:
            raise RuntimeError(f"The trained models were not used: {holdout.description}")
        evaluator = holdout.evaluator
        if max_users:
            order = (F.xxhash64(USER_ID, F.lit("benchmark")), USER_ID)
            evaluator.users = context.scope.cache(evaluator.users.orderBy(*order).limit(max_users))
        yield evaluator


def train_models(spark: SparkSession, config: Config, date: str) -> dict[str, dict[str, Any]]:
    """Run `train` for `date`, and return the length of each backbone's training."""
    # The comparison on validation changes no model, and this benchmark makes its own.
    with patch("semgen.commands.train.compute_validation_verdicts", return_value={}):
        results = api.train(spark, config, date)
    return {
        kind: {
            "seconds": result.seconds,
            "steps": result.steps,
            "stopped_by": result.stopped_by,
            "exclude_seen": result.exclude_seen,
        }
        for kind, result in results.items()
    }


def measure_fresh_model(spark: SparkSession, result: Result, options: argparse.Namespace) -> None:
    pools = PCP_POOLS | (REGEN_POOLS if options.regen else {})
    with open_config(result.log, pools, options) as config:
        with result.time_step("train"):
            result.training |= train_models(spark, config, result.cutoff)
        with (
            result.time_step("evaluate"),
            open_evaluator(spark, config, result.cutoff, options.max_users) as evaluator,
        ):
            arms = {name: evaluator.build_arm(pool) for name, pool in config.pools.items()}
            compared_arms = {name: arms.pop(name) for name in PCP_POOLS}
            for pool_name, comparison in compare_recall(evaluator, compared_arms).items():
                result.metrics[pool_name] = comparison.scores.values
                result.verdicts[pool_name] = asdict(comparison.verdict)
                for name, heuristic in comparison.heuristics.items():
                    result.metrics[f"{pool_name}/{name}"] = comparison.baselines[name].values
                    result.settings[f"{pool_name}/{name}"] = heuristic.to_json()
            if options.prior_auto:
                pcp = config.pcp.model_copy(update={"prior_mean": "auto"})
                arms["prior_auto"] = evaluator.build_arm(config.pools[MAIN], pcp)
            if arms:
                scores = evaluator.score(arms, evaluator.users, recall_only=True)
                result.metrics |= {name: entry.values for name, entry in scores.items()}
            if options.regen and evaluator.planner.inputs.has_column("diversity_category"):
                result.diversity = compare_diversity_controls(evaluator)


def compare_diversity_controls(evaluator: Evaluator) -> dict[str, list[float]]:
    """Score uncalibrated top tens of ReGen and of PCP with MMR, at each of CATEGORY_WEIGHTS."""
    regen = evaluator.build_arm(evaluator.config.pools["regen"])
    pcp = evaluator.build_arm(evaluator.config.pools[MAIN]).apply_changes({"k": 10, "gamma": 0})
    arms = {"regen_uncontrolled": regen.apply_changes(REGEN.without_diversity), "mmr_0": pcp}
    for weight in CATEGORY_WEIGHTS:
        arms[f"regen_{weight}"] = regen.apply_changes({"coverage_weight": weight})
        arms[f"mmr_{weight}"] = pcp.apply_changes({"mmr": weight})
    return {
        name: [scores.values["recall_at_10"], scores.values["diversity_at_10"]]
        for name, scores in evaluator.score(arms, evaluator.users, groups=1).items()
    }


def measure_stale_model(spark: SparkSession, result: Result, options: argparse.Namespace) -> None:
    name = f"stale_{options.stale_days}_days"
    training_date = dt.date.fromisoformat(result.cutoff) - dt.timedelta(days=options.stale_days)
    with result.time_step(name), open_config(result.log, {MAIN: {}}, options) as config:
        [result.training[name]] = train_models(spark, config, str(training_date)).values()
        if not has_source_sids(open_source(spark, config.items, "items"), config.items.columns):
            api.tokenize(spark, config, result.cutoff)
        with open_evaluator(spark, config, result.cutoff, options.max_users) as evaluator:
            arms = {name: evaluator.build_arm(config.pools[MAIN])}
            scores = evaluator.score(arms, evaluator.users, recall_only=True)
            result.metrics[name] = scores[name].values


def measure_als(spark: SparkSession, result: Result, options: argparse.Namespace) -> None:
    with (
        result.time_step("als"),
        open_config(result.log, {MAIN: {}}, options) as config,
        open_context(spark, config, result.cutoff, "evaluate") as context,
    ):
        als_results = evaluate_als(context, options.als_rank)
    for name, exclude_seen in ((f"{MAIN}/als", "auto"), (f"{UNSEEN}/als", True)):
        result.metrics[name] = als_results[exclude_seen].metrics
        result.settings[name] = als_results[exclude_seen].settings


def parse_cases(text: str) -> list[tuple[str, str]]:
    """Parse LOG:CUTOFF, or LOG for its test cutoffs."""
    log, _, cutoff = text.partition(":")
    if not (CONFIG_DIRECTORY / f"{log}.yaml").exists() or not (cutoff or log in TEST_CUTOFFS):
        raise argparse.ArgumentTypeError(f"give LOG:CUTOFF, or one of {', '.join(TEST_CUTOFFS)}")
    cutoffs = [str(dt.date.fromisoformat(cutoff))] if cutoff else TEST_CUTOFFS[log]
    return [(log, date) for date in cutoffs]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("cases", nargs="*", type=parse_cases, help="default: every log at its test cutoffs")
    add("--data", type=Path, help="has a directory for each log, as conf/LOG.yaml names it")
    add("--out", type=Path, required=True, help="the JSON Lines file to append to")
    add("--summary", action="store_true", help="only print the means of --out as Markdown")
    add("--set", action="append", default=[], help="a config override, as KEY=VALUE")
    add("--max-users", type=int, help="score a hashed sample of the users; not for ALS")
    add("--regen", action="store_true", help="add default and uncontrolled ReGen")
    add("--prior-auto", action="store_true", help="add pcp.prior_mean: auto")
    add("--stale-days", type=int, help="add a model trained this many days before the cutoff")
    add("--als", action="store_true", help="add Spark ALS")
    add("--als-rank", type=int, default=64)
    add("--no-fresh-model", action="store_true", help="run only --stale-days and --als")
    options = parser.parse_args()
    if not (options.summary or options.data):
        parser.error("give --data or --summary")
    return options


def run_cases(options: argparse.Namespace) -> None:
    steps = {
        measure_fresh_model: not options.no_fresh_model,
        measure_stale_model: options.stale_days,
        measure_als: options.als,
    }
    spark = api.start_session()
    for cases in options.cases or map(parse_cases, TEST_CUTOFFS):
        for log, cutoff in cases:
            result = Result(log, cutoff, options.set)
            for measure, is_selected in steps.items():
                if is_selected:
                    measure(spark, result, options)
            with options.out.open("a") as file:
                print(json.dumps(asdict(result)), file=file)


def main() -> None:
    options = parse_options()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("semgen").setLevel(logging.INFO)
    if not options.summary:
        run_cases(options)
    print(format_summary([json.loads(line) for line in options.out.read_text().splitlines()]))


if __name__ == "__main__":
    main()
