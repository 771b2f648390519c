"""Input files for the loaders."""

import gzip
import json

INTER = {"0": [10, 2, 10], "1": [2]}
INDEX = {"2": ["<a_183>", "<b_70>"], "10": ["<a_5>", "<b_0>"], "11": ["<a_5>", "<b_1>"]}


def write_file(directory, name, content):
    """Write `content` (text, or a JSON value) to `directory / name`, gzipped for a .gz name."""
    text = content if isinstance(content, str) else json.dumps(content)
    (directory / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    return directory / name
