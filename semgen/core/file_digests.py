"""SHA-256 digests of the files of a stored model or bundle."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

DIGESTS_FILE = "digests.json"


class CorruptFileError(ValueError):
    """A stored file is missing, or differs from the one that was written."""


def compute_file_digest(file: Path) -> str:
    """Return the SHA-256 of `file`, in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_digests(directory: Path) -> dict[str, str]:
    """Return the digest of each file below `directory`, by relative path."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return {file.relative_to(directory).as_posix(): compute_file_digest(file) for file in files}


def verify_digests(directory: Path, digests: Mapping[str, str]) -> None:
    """Raise `CorruptFileError` unless the files in `directory` have these `digests`."""
    for name, expected in digests.items():
        if not (directory / name).is_file():
            raise CorruptFileError(f"{name} is missing")
        if compute_file_digest(directory / name) != expected:
            raise CorruptFileError(f"{name} is corrupt: its SHA-256 differs from the stored one")


def write_digests_file(directory: Path) -> str:
    """Write `DIGESTS_FILE` for the files in `directory`, and return that file's own digest."""
    (directory / DIGESTS_FILE).write_text(json.dumps(compute_digests(directory), indent=2))
    return compute_file_digest(directory / DIGESTS_FILE)


def read_digests_file(directory: Path) -> dict[str, str]:
    """Return what `write_digests_file` stored in `directory`; empty for a release 0.1.0 one."""
    file = directory / DIGESTS_FILE
    return json.loads(file.read_text()) if file.exists() else {}
