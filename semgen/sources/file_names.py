"""File name patterns of the source formats."""

import re

CSV_NAME = re.compile(r"\.(csv|tsv|txt)(\.\w+)?$", re.I)
JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.(gz|bz2|zst|deflate|lz4|snappy))?$", re.I)


def escape_glob(path: str) -> str:
    """Escape `path`, because Spark reads it as a glob pattern."""
    return re.sub(r"([][{}*?\\])", r"\\\1", path)
