"""Times every feature against its peers, and prints one JSON line for each result. Linux only.

The rows from `search` to `adapters` need no Java. See docs/benchmarks.md.
"""

import argparse
import itertools
import json
import os
import platform
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

if not __package__:  # Run as a script: `benchmarks` and `semgen` are in the repository root.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.support.simulation import SHAPES, ShopSize
from benchmarks.support.workload import PCP_POOL, REGEN_POOL, Workload
from semgen.core.catalog import PoolPlan
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED

if TYPE_CHECKING:
    from benchmarks.support.shop import Shop

Results = Iterator[tuple[str, Any]]  # the name of an input, and its measurements

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
SMALL = ShopSize(25_000, 20_000, 200_000)
TRAINING = ShopSize(1_100_000, 40_000, 1_000_000)
MEDIUM = ShopSize(1_100_000, 200_000, 5_000_000)
LARGE = ShopSize(1_100_000, 2_000_000, 50_000_000)
MANY_USERS = ShopSize(25_000, 320_000, 3_200_000)
MANY_ITEMS = ShopSize(10_000_000, 20_000, 1_000_000)


class Runner:
    """Each `run_*` method is a row. It imports its case itself, as Spark may not be installed."""

    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self._options, self._directory = options, directory
        self._device, self._repeats = options.device, options.repeats
        self._user_count = options.users or (4096 if options.device == "cpu" else 65_536)
        self._get_shop, self._seed = cache(self._simulate_shop), secrets.randbits(64)
        self._get_trained_workloads = cache(self._train_workloads)

    def run_search(self) -> Results:
        from benchmarks.cases.search import benchmark_search

        for name, workload in self._simulate_workloads():
            yield name, benchmark_search(workload, self._device, self._repeats)

    def run_decode(self) -> Results:
        from benchmarks.cases.decode import benchmark_decode

        if self._options.workload:
            workload = Workload.load(self._options.workload).limit_users(self._user_count)
            yield "given", benchmark_decode(workload, self._device, self._repeats)
        for name, workload in self._simulate_workloads():
            yield f"{name}, untrained", benchmark_decode(workload, self._device, self._repeats)

    def run_catalog(self) -> Results:
        from benchmarks.cases.catalog import benchmark_catalog_scale

        for shape in self._options.shapes:
            yield shape, benchmark_catalog_scale(shape, self._device, self._repeats)

    def run_pcp(self) -> Results:
        return self._time_trained_backbones(PCP_POOL)

    def run_regen(self) -> Results:
        from benchmarks.cases.backbone import benchmark_backbone

        for name, workload in self._simulate_workloads(MASKED, "counter"):
            arguments = self._device, self._repeats, self._options.release
            yield f"{name}, next_click", benchmark_backbone(workload, REGEN_POOL, *arguments)

    def run_trained_regen(self) -> Results:
        return self._time_trained_backbones(REGEN_POOL)

    def run_regen_paper(self) -> Results:
        for shape in self._options.shapes:
            yield shape, self._run_in_subprocess("regen", "--shape", shape)

    def run_rules(self) -> Results:
        from benchmarks.cases.rules import benchmark_rules

        for name, workload in self._get_trained_workloads(AUTOREGRESSIVE):
            yield name, benchmark_rules(workload, PCP_POOL, self._device, self._repeats)

    def run_bundle(self) -> Results:
        from benchmarks.cases.bundle import benchmark_bundle

        for name, workload in self._get_trained_workloads(AUTOREGRESSIVE):
            yield name, benchmark_bundle(workload)

    def run_udf(self) -> Results:
        from benchmarks.cases.udf import benchmark_udf

        for item_count in self._options.items:
            yield str(item_count), benchmark_udf(Workload.simulate(item_count), self._repeats)

    def run_training(self) -> Results:
        from benchmarks.cases.training import benchmark_training

        yield "", benchmark_training(self._device, self._seed % 2**31)

    def run_adapters(self) -> Results:
        from benchmarks.cases.adapters import benchmark_adapter, read_workload

        beauty = self._options.beauty
        for name, workload in itertools.chain(
            [("beauty", read_workload(beauty))] if beauty else [], self._simulate_workloads()
        ):
            for model_name in self._options.models:
                yield (
                    f"{model_name}, {name}",
                    benchmark_adapter(model_name, workload, self._options),
                )

    def run_startup(self) -> Results:
        from benchmarks.cases.commands import benchmark_startup

        yield "", benchmark_startup(self._directory, max(self._repeats, 5))

    def run_demo(self) -> Results:
        from benchmarks.cases.commands import benchmark_demo

        yield "", benchmark_demo(self._directory, self._repeats)

    def run_load(self) -> Results:
        from benchmarks.cases.load import benchmark_loaders

        for size in (SMALL, MEDIUM):
            for name, result in benchmark_loaders(self._get_shop(size, "skewed"), self._repeats):
                yield f"{name} {size}", result

    def run_tokenize(self) -> Results:
        from benchmarks.cases.tokenize import benchmark_tokenize

        for item_count in self._options.items:
            directory = self._directory / f"embeddings-{item_count}"
            yield from benchmark_tokenize(directory, item_count, self._seed)

    def run_commands(self) -> Results:
        from benchmarks.cases.commands import benchmark_commands
        from benchmarks.support.shop import Shop

        if data_directory := self._options.beauty:
            shop = Shop.from_beauty(self._directory / "beauty", data_directory)
        else:
            shop = self._get_shop(SMALL, "skewed", holdout_days=1)
        return benchmark_commands(shop, self._repeats)

    def run_large_commands(self) -> Results:
        from benchmarks.cases.commands import benchmark_commands

        return benchmark_commands(self._get_shop(MEDIUM, "skewed", holdout_days=1), self._repeats)

    def run_stats(self) -> Results:
        from benchmarks.cases.stats import benchmark_stats

        for shape in self._options.shapes:
            yield shape, benchmark_stats(self._get_shop(LARGE, shape), self._repeats)

    def run_recall(self) -> Results:
        from benchmarks.cases.recall import benchmark_recall

        for shape in self._options.shapes:
            yield shape, benchmark_recall(self._get_shop(MANY_USERS, shape), self._repeats)

    def run_pipeline(self) -> Results:
        return self._train_and_run(MEDIUM, [LARGE])

    def run_large_catalog_pipeline(self) -> Results:
        return self._train_and_run(MANY_ITEMS, [MANY_ITEMS])

    def _train_and_run(self, training_size: ShopSize, run_sizes: list[ShopSize]) -> Results:
        from benchmarks.cases.nightly_run import benchmark_run

        for shape in self._options.shapes:
            for size in run_sizes:
                shops = self._get_shop(size, shape), self._get_shop(training_size, shape)
                yield f"{size} {shape}", benchmark_run(*shops, self._options.release)

    def _time_trained_backbones(self, pool: PoolPlan) -> Results:
        from benchmarks.cases.backbone import benchmark_backbone

        arguments = self._device, self._repeats, self._options.release
        for name, workload in self._get_trained_workloads(pool.decoder.backbone_kind):
            yield name, benchmark_backbone(workload, pool, *arguments)

    def _train_workloads(self, kind: str) -> list[tuple[str, Workload]]:
        from benchmarks.support.trained import train_on_beauty, train_on_simulation

        beauty, workloads = self._options.beauty, {}
        if beauty:
            workloads["beauty"] = train_on_beauty(beauty, kind)
        for item_count, shape in itertools.product(self._options.items, self._options.shapes):
            size = TRAINING._replace(item_count=item_count)
            workloads[f"{item_count} {shape}"] = train_on_simulation(size, shape, kind)
        return [(name, each.limit_users(self._user_count)) for name, each in workloads.items()]

    def _simulate_shop(self, size: ShopSize, shape: str, holdout_days: int = 0) -> "Shop":
        from benchmarks.support.shop import Shop

        directory = self._directory / "-".join(map(str, (shape, *size, holdout_days)))
        return Shop.simulate(directory, size, shape, self._seed, holdout_days)

    def _simulate_workloads(
        self, kind: str = AUTOREGRESSIVE, *extra_shapes: str
    ) -> Iterator[tuple[str, Workload]]:
        shapes = [*self._options.shapes, *extra_shapes]
        for item_count, shape in itertools.product(self._options.items, shapes):
            workload = Workload.simulate(item_count, shape, self._user_count, kind)
            yield f"{item_count} {shape}", workload

    def _run_in_subprocess(self, case: str, *arguments: object) -> Any:
        """Run the module `case` of `benchmarks.cases` with `arguments`, and parse its output."""
        command = [sys.executable, "-m", f"benchmarks.cases.{case}", *arguments]
        command += ["--device", self._device, "--repeats", self._repeats]
        search_paths = filter(None, [str(REPOSITORY_ROOT), os.environ.get("PYTHONPATH")])
        environment = os.environ | {
            "OMP_NUM_THREADS": str(self._options.threads),
            "PYTHONPATH": os.pathsep.join(search_paths),
        }
        return json.loads(subprocess.check_output(list(map(str, command)), env=environment))


ROWS: dict[str, Callable[[Runner], Results]] = {
    "search": Runner.run_search,
    "decode": Runner.run_decode,
    "catalogue": Runner.run_catalog,
    "pcp": Runner.run_pcp,
    "regen": Runner.run_regen,
    "trained_regen": Runner.run_trained_regen,
    "regen_paper": Runner.run_regen_paper,
    "rules": Runner.run_rules,
    "bundle": Runner.run_bundle,
    "udf": Runner.run_udf,
    "training": Runner.run_training,
    "adapters": Runner.run_adapters,
    "startup": Runner.run_startup,
    "demo": Runner.run_demo,
    "load": Runner.run_load,
    "tokenize": Runner.run_tokenize,
    "commands": Runner.run_commands,
    "large_commands": Runner.run_large_commands,
    "stats": Runner.run_stats,
    "recall": Runner.run_recall,
    "night": Runner.run_pipeline,
    "catalogue_night": Runner.run_large_catalog_pipeline,
}


def describe_hardware(device: str) -> dict[str, Any]:
    cpu_model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu_model[1] if cpu_model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gb": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9,
        "device": "cpu" if device == "cpu" else torch.cuda.get_device_name(device),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "precision": "float32, unless a result says otherwise",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--items", nargs="*", type=int, default=[25_000, 1_100_000])
    parser.add_argument("--users", type=int, help="for the rows that need no Spark")
    parser.add_argument("--beauty", type=Path, help="with items.parquet and clicks.parquet")
    parser.add_argument("--workload", type=Path, help="with a trained model, from capture.py")
    parser.add_argument("--release", type=Path, help="a Python that has release 0.1.0 installed")
    parser.add_argument("--models", nargs="+", default=["t5", "qwen"], help="for the row adapters")
    parser.add_argument("--precision", default="float32", help="for the row adapters")
    parser.add_argument("--generate", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for semgen and peers alike")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(json.dumps(describe_hardware(options.device)), flush=True)
    with tempfile.TemporaryDirectory() as directory:
        runner = Runner(options, Path(directory))
        for row in options.rows:
            for name, result in ROWS[row](runner):
                print(json.dumps({"row": row, "input": name, **result}), flush=True)


if __name__ == "__main__":
    main()
