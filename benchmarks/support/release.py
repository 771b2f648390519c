"""Runs release 0.1.0 as a peer, in the Python environment that has it installed."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from benchmarks.support.timing import Job
from benchmarks.support.workload import Workload
from semgen.core.catalog import PoolPlan

RELEASE = "release_0_1_0"
_SCRIPT = Path(__file__).parents[1] / "peers" / "release_decoder.py"


@contextmanager
def start_release_jobs(
    python: Path | None,
    workload: Workload,
    pool: PoolPlan,
    external: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Job]]:
    """Yield a job that decodes `workload` as `pool` under `python`, or no job if that is None.

    `external` is the `model` section of a config, which replaces the built-in backbone.
    """
    if python is None:
        yield {}
        return
    settings = pool.settings
    options = {
        "threads": torch.get_num_threads(),
        "decoder": pool.decoder.name,
        "settings": {"k": settings.k, "beam": settings.beam, "exclude_seen": settings.exclude_seen},
        "log_ratio": pool.log_ratio,
        "external": external,
    }
    with tempfile.TemporaryDirectory() as directory:
        workload.save(Path(directory))
        # -I keeps this checkout off the peer's import path.
        command = [python, "-I", _SCRIPT, directory, json.dumps(options)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:

            def decode() -> None:
                print(file=process.stdin, flush=True)
                if process.stdout.readline() != f"{workload.user_count}\n":
                    raise RuntimeError("release 0.1.0 did not decode every user")

            yield {RELEASE: Job(decode, workload.user_count)}


def add_release_ratio(rates: dict[str, float]) -> dict[str, float]:
    """Return `rates`, with semgen's as a multiple of the release's if they include that."""
    return rates | ({"times_release": rates["semgen"] / rates[RELEASE]} if RELEASE in rates else {})
