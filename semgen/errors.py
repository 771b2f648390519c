"""Errors that the user can act on. Each message names the cause, then the remedy."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# The texts of ENOSPC and EDQUOT, and those of SQLite and HDFS.
_FULL_DISK = re.compile(
    r"No space left on device|Disk quota exceeded|database or disk is full"
    r"|DiskSpace quota of \S+ is exceeded"
)


class SemgenError(Exception):
    """The base class of expected errors. The CLI exits with `exit_code`."""

    exit_code = 1


class InputError(SemgenError):
    """The config, the input tables or the environment is invalid."""

    exit_code = 2


class RefusedError(SemgenError):
    """A check failed, so continuing would publish invalid output."""

    exit_code = 3


class FullDiskError(SemgenError):
    """A write failed for lack of space."""


@contextmanager
def translate_full_disk() -> Iterator[None]:
    """Convert any error that a full disk has caused, in Python or Spark, to a `FullDiskError`."""
    try:
        yield
    except FullDiskError:
        raise
    except Exception as error:
        lines = "".join(traceback.format_exception(error)).splitlines()
        if not (causes := [line for line in lines if _FULL_DISK.search(line)]):
            raise
        raise FullDiskError(
            f"A disk is full: {min(causes, key=len).strip().removeprefix('Caused by: ')[:300]}\n"
            "Free space for the output, Spark's spark.local.dir, TMPDIR and MLflow's files, "
            "then run again."
        ) from error
