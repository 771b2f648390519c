"""Checks and times everything that runs on a GPU. It needs neither Spark nor Java.

The tests run first, and a failure stops it.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[1]
_TEST_DIRECTORIES = ("core", "training", "adapters")
_BENCHMARKS = (
    "--rows search",
    "--rows pcp regen --shapes skewed --items 1100000 --users 32768",
    "--rows adapters --shapes skewed --items 25000 --models t5 qwen_0.5b --no-generate",
    "--rows training",
)


def main() -> None:
    start_time, environment = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": "1"}
    pytest = [sys.executable, "-m", "pytest", "-q", "--confcutdir=tests/unit", "-k", "cuda or gpu"]
    test_files = [f"tests/unit/{directory}" for directory in _TEST_DIRECTORIES]
    subprocess.run([*pytest, *test_files], cwd=_ROOT, env=environment, check=True)
    for options in _BENCHMARKS:
        command = [sys.executable, "benchmarks/run.py", "--device", "cuda", *options.split()]
        subprocess.run(command, cwd=_ROOT, check=True)
    print(json.dumps({"seconds": time.perf_counter() - start_time}))


if __name__ == "__main__":
    main()
