# /// script
# requires-python = "==3.14.*"  # ranx depends on lz4, which has no wheel for Python 3.15.
# dependencies = ["ranx>=0.3.21"]
# ///
"""Reads `targets`, `scores` and `metrics` as JSON from stdin, and prints ranx's values as JSON."""

import json
import sys

import ranx


def main() -> None:
    request = json.load(sys.stdin)
    targets, scores = ranx.Qrels(request["targets"]), ranx.Run(request["scores"])
    json.dump(ranx.evaluate(targets, scores, request["metrics"]), sys.stdout)


if __name__ == "__main__":
    main()
