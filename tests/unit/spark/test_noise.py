"""Known library messages are filtered by their exact text, and all others pass."""

import subprocess
import sys
import warnings

from pyspark.sql.pandas.utils import require_minimum_pandas_version

from semgen.spark.noise import ignore_pandas_warning

CHILD_LINES = [
    "WARNING: Using incubator modules: jdk.incubator.vector",
    "WARNING: package sun.security.action not in java.base",
    "Deleted 0 files and directories in a total of 2 directories.",
    "WARNING: Using incubator modules: another.module",
]
PROGRAM = """
import subprocess, sys, threading
from semgen.spark.noise import redirect_jvm_output

with redirect_jvm_output():
    subprocess.run(["sh", "-c", 'echo from stdout; printf "%s\\\\n" "$@" >&2', "sh", *sys.argv[1:]])
print("result")
for thread in set(threading.enumerate()) - {threading.main_thread()}:
    thread.join()
"""


def test_a_childs_output_reaches_stderr_without_known_noise():
    command = [sys.executable, "-c", PROGRAM, *CHILD_LINES]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout == "result\n"
    assert result.stderr.splitlines() == ["from stdout", CHILD_LINES[-1]]


def test_only_pysparks_pandas_warning_is_ignored():
    with warnings.catch_warnings(record=True, action="always") as caught:
        ignore_pandas_warning()
        require_minimum_pandas_version()
        warnings.warn("PySpark has another problem", FutureWarning, stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["PySpark has another problem"]
