"""Reads the log of a Delta table on the local file system. Spark would run jobs for it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LOG_DIRECTORY = "_delta_log"
_COMMIT_FILE = re.compile(r"\d{20}\.json")
# The latest commits of a table that a catalog coordinates may be only in these directories.
_STAGING_DIRECTORIES = {"_staged_commits", "_commits"}


@dataclass(frozen=True)
class LocalLog:
    """The commits that a log directory had when it was listed."""

    commit_files: tuple[Path, ...]  # newest first; none if there is no table

    @classmethod
    def find(cls, location: str) -> LocalLog | None:
        """List the log of the table at `location`, or return None if only Spark can read it."""
        path = Path(re.sub("^file:/+", "/", location))
        if not path.is_absolute():
            return None
        try:
            files = list((path / _LOG_DIRECTORY).iterdir())
        except FileNotFoundError, NotADirectoryError:
            is_partition = any((parent / _LOG_DIRECTORY).exists() for parent in path.parents)
            return None if is_partition else cls(())
        except OSError:
            return None
        commit_files = [file for file in files if _COMMIT_FILE.fullmatch(file.name)]
        is_staged = any(file.name in _STAGING_DIRECTORIES and any(file.iterdir()) for file in files)
        if is_staged or not commit_files:
            return None
        return cls(tuple(sorted(commit_files, reverse=True)))

    @property
    def version(self) -> int | None:
        """The latest version, or None if there is no table."""
        return int(self.commit_files[0].stem) if self.commit_files else None

    def read_history(self, limit: int) -> Iterator[dict[str, Any]]:
        """Yield the version and the commitInfo of the latest `limit` commits, newest first."""
        for file in self.commit_files[:limit]:
            try:
                with file.open("rb") as lines:
                    actions = map(json.loads, filter(bytes.strip, lines))
                    infos = (action["commitInfo"] for action in actions if "commitInfo" in action)
                    info: dict[str, Any] = next(infos, {})
            except FileNotFoundError:  # Delta has expired it since, with all earlier ones.
                return
            yield info | {"version": int(file.stem)}
