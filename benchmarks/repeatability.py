"""Counts the users whose lists change when one model decodes them with another batch size."""

import argparse
import json
import sys
from pathlib import Path

if not __package__:  # Run as a script: `benchmarks` and `semgen` are in the repository root.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.support.workload import Workload
from semgen.core.catalog import PoolPlan
from semgen.core.models.kinds import MASKED
from semgen.core.pcp.spec import PcpSettings
from semgen.core.regen.spec import RegenSettings

SMALL_BATCH_SIZE = 13
TOLERANCE = 1e-4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", type=Path, required=True, help="from capture.py")
    workload = Workload.load(parser.parse_args().workload)
    settings = RegenSettings(k=10) if workload.backbone.kind == MASKED else PcpSettings()
    decoder = workload.build_decoder(PoolPlan(settings, item_filter="main", log_ratio="popularity"))
    default_lists = decoder(workload.build_requests())["main"]
    decoder.batch_size = SMALL_BATCH_SIZE
    small_batch_lists = decoder(workload.build_requests())["main"]
    users = default_lists.users.repeat_interleave(default_lists.lengths)
    score_differences = (default_lists.scores - small_batch_lists.scores).abs()
    result = {
        "users": len(default_lists.users),
        "changed": len(users[score_differences > TOLERANCE].unique()),
        "largest_gap": float(score_differences.max()),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
