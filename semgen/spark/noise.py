"""Filters library messages that the user can't act on, each by its exact text."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

from semgen.redaction import redact_text

_PANDAS_WARNING = (
    "PySpark does not yet fully support pandas >= 3.0.0. Some features may not work correctly. "
    "It is recommended to use pandas < 3.0.0 for now."
)
# Spark's launcher hard-codes the JVM options that cause these, and no option disables them.
_JVM_WARNINGS = (
    b"WARNING: Using incubator modules: jdk.incubator.vector\n",
    b"WARNING: package sun.security.action not in java.base\n",
)
# Delta prints this after each VACUUM.
_VACUUM_SUMMARY = re.compile(
    rb"Deleted \d+ files and directories in a total of \d+ directories\.\n"
)
_STDOUT, _STDERR = 1, 2


def ignore_pandas_warning() -> None:
    """Ignore pyspark's warning about pandas 3, on which semgen is tested."""
    warnings.filterwarnings("ignore", re.escape(_PANDAS_WARNING) + "$", FutureWarning)


@contextmanager
def redirect_jvm_output() -> Iterator[None]:
    """Forward the output of a JVM that starts in this block to stderr, without noise or secrets.

    Its stdout is forwarded too: anything that it prints there would corrupt a command's JSON.
    """
    read_end, write_end = os.pipe()
    Thread(target=_forward_lines, args=(read_end, os.dup(_STDERR)), daemon=True).start()
    originals = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT, _STDERR)}
    for descriptor in originals:
        os.dup2(write_end, descriptor)
    os.close(write_end)
    try:
        yield
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


def _forward_lines(source: int, destination: int) -> None:
    with open(source, "rb") as lines, open(destination, "wb", buffering=0) as output:
        for line in lines:
            if line not in _JVM_WARNINGS and not _VACUUM_SUMMARY.fullmatch(line):
                text = redact_text(line.decode(errors="surrogateescape"))
                output.write(text.encode(errors="surrogateescape"))
