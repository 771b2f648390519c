"""Measures what scoring an earlier date adds to `semgen run`.

    python -m benchmarks.cases.outcomes CONFIG DATE

CONFIG has a registered model and a local output directory, in which one date is due at DATE.
"""

import argparse
import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.support.processes import Measurements, measure_interleaved, measure_process
from benchmarks.support.shop import SEMGEN_COMMAND
from semgen import api


def benchmark_scoring(config_path: Path, date: str, repeats: int) -> dict[str, object]:
    """Time the run for `date` with and without scoring, on copies of `config_path`'s output."""
    source = str(api.load_config(config_path).output.path)

    def measure_run(*options: str) -> Measurements:
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory, "output")
            shutil.copytree(source, output)
            arguments = ("--config", config_path, "--date", date, f"--set=output={output}")
            measurements = measure_process([*SEMGEN_COMMAND, "run", *arguments, *options])
            return measurements | {"metric_files": len(list(output.glob("pool_metrics/run_*/*")))}

    jobs = {"scoring": measure_run, "nothing_due": partial(measure_run, "--set=evaluate.days=3650")}
    results = measure_interleaved(jobs, repeats)
    added_share = results["scoring"]["seconds"] / results["nothing_due"]["seconds"] - 1
    return {**results, "added_share": added_share}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("date")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(json.dumps(benchmark_scoring(options.config, options.date, options.repeats)))
