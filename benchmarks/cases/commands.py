"""Measures every command on one shop, through the CLI and through the API in a running session."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.support.processes import Measurements, measure_interleaved, measure_process
from benchmarks.support.sessions import get_session, measure_call
from benchmarks.support.shop import SEMGEN_COMMAND, Shop
from semgen import api

# In dependency order: each command reads only the output of earlier ones.
COMMANDS: dict[str, Callable[..., object]] = {
    "init": api.init,
    "check": api.check,
    "tokenize": api.tokenize,
    "train": api.train,
    "dry_run": api.dry_run,
    "stats": api.stats,
    "recall": api.recall,
    "run": api.run,
    "status": api.status,
    "explain": api.explain,
    "export": api.export,
    "evaluate": api.evaluate,
    "tune": api.tune,
    "maintain": api.maintain,
    "rollback": api.rollback,
}


def benchmark_startup(directory: Path, repeats: int) -> dict[str, Measurements]:
    """Time two invocations that start no Spark session: `--help`, and an invalid config."""
    config_path = directory / "invalid.yaml"
    config_path.write_text("clicks: {sauce: clicks.csv}")
    invalid_run = [*SEMGEN_COMMAND, "run", "--config", config_path]
    jobs = {
        "help": partial(measure_process, [*SEMGEN_COMMAND, "--help"]),
        "config_error": partial(measure_process, invalid_run, expected_exit_code=2),
    }
    results = measure_interleaved(jobs, repeats)
    # They exit before their memory can be sampled.
    return {name: {"seconds": result["seconds"]} for name, result in results.items()}


def benchmark_demo(directory: Path, repeats: int) -> dict[str, Measurements]:
    """Measure `semgen demo`, in a new subdirectory of `directory` for each repeat."""
    demo_directories = (directory / f"demo-{index}" for index in itertools.count())

    def measure_demo() -> Measurements:
        return measure_process([*SEMGEN_COMMAND, "demo", "--dir", next(demo_directories)])

    return measure_interleaved({"cli": measure_demo}, repeats)


def benchmark_commands(shop: Shop, repeats: int) -> Iterator[tuple[str, Any]]:
    """Yield each command's measurements on `shop`.

    Each interface and repeat has separate tables and a separate registry, so none reuses results.
    """
    config, output_indices = api.load_config(shop.config_path), itertools.count()
    user_id = pd.read_parquet(config.clicks.source, columns=["user_id"]).user_id[0]

    def build_options(command: str) -> dict[str, Any]:
        output_path = shop.directory / f"{command}-{next(output_indices)}"
        match command:
            case "init":
                sources = {"clicks": config.clicks.source, "items": config.items.source}
                return {**sources, "out": output_path}
            case "explain":
                return {"user": user_id}
            case "export" | "evaluate" | "tune":
                return {"out": output_path}
        return {}

    def measure_cli(command: str, directory: Path) -> Measurements:
        flags = [f"--{name}={value}" for name, value in build_options(command).items()]
        if command == "init":
            return measure_process([*SEMGEN_COMMAND, command, *flags])
        flags += [f"--set={override}" for override in _build_overrides(command, directory)]
        if command == "dry_run":
            return shop.measure_cli("run", "--dry-run", *flags)
        return shop.measure_cli(command, *flags)

    def measure_api(command: str, directory: Path) -> Measurements:
        command_config = api.load_config(shop.config_path, _build_overrides(command, directory))
        special_arguments: dict[str, list[Any]] = {"init": [], "status": [command_config]}
        arguments = special_arguments.get(command, [command_config, shop.date])
        return measure_call(
            partial(COMMANDS[command], get_session(), *arguments, **build_options(command))
        )

    interfaces = {"cli": measure_cli, "api": measure_api}

    def measure_repeat(interface: str, command: str, repeat_indices: Iterator[int]) -> Measurements:
        directory = shop.directory / f"{interface}-{next(repeat_indices)}"
        directory.mkdir(exist_ok=True)
        return interfaces[interface](command, directory)

    for command in COMMANDS:
        jobs = {
            interface: partial(measure_repeat, interface, command, itertools.count())
            for interface in interfaces
        }
        yield command, measure_interleaved(jobs, repeats)


def _build_overrides(command: str, directory: Path) -> list[str]:
    overrides = [
        f"output={directory}/out",
        f"mlflow.tracking_uri=sqlite:///{directory}/mlflow.db",
        f"mlflow.model_cache={directory}/models",
    ]
    if command == "tokenize":  # It builds SIDs from the clicks, into a separate output.
        overrides += ["items.columns.sid=null", f"output={directory}/tokenized"]
    return overrides
