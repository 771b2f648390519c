"""Converts the config's locations to Hadoop paths."""

import os


def qualify_path(location: str | os.PathLike[str]) -> str:
    """Prefix an absolute `location` with `file:`. Spark would resolve it against `fs.defaultFS`.

    Nothing is percent-encoded, because Hadoop doesn't decode a path.
    """
    path = os.fspath(location)
    return f"file:{path}" if os.path.isabs(path) else path
