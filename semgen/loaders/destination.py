"""The output directory of a loader."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from semgen.errors import InputError

CLICKS_FILE, ITEMS_FILE = "clicks.parquet", "items.parquet"


@dataclass(frozen=True)
class LoadResult:
    """The output directory and the row count of each table. The field names are JSON keys."""

    folder: Path
    clicks: int
    items: int


@contextmanager
def create_staging_directory(out: Path) -> Iterator[Path]:
    """Yield a temporary directory for both tables, and move them to `out` on success."""
    if existing := [name for name in (CLICKS_FILE, ITEMS_FILE) if (out / name).exists()]:
        raise InputError(f"{out / existing[0]} exists already. Remove it, or change --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(dir=out.absolute())
    except OSError as error:
        raise InputError(f"Can't write to {out}: {error.strerror}. Change --out.") from None
    with staging as directory:
        yield Path(directory)
        for name in (CLICKS_FILE, ITEMS_FILE):
            Path(directory, name).rename(out / name)
