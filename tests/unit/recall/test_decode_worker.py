import pyarrow as pa
import torch

from semgen.core.bundle_format import BundleContents
from semgen.core.catalog import PoolPlan
from semgen.core.pcp.spec import PcpSettings
from semgen.core.search.protocol import CandidateLists
from semgen.recall.decode import DecodeWorker
from semgen.spark.columns import format_match_column
from semgen.spark.udf import complete_output
from tests.support.problems import build_catalog, build_problem


def test_a_worker_flags_bad_lists_and_accepts_another_pools_match_column():
    catalog = build_catalog(build_problem([[0], [1], [2]]))
    contents = BundleContents({}, catalog, {"main": PoolPlan(PcpSettings(k=2))})
    users, lengths, items = map(torch.tensor, ([1, 0], [2, 1], [2, 0, 1]))
    lists = CandidateLists(users, lengths, items, torch.zeros(3), None, None)
    rows = {
        "user_id": ["ann", "bob"],
        "history": [[], [2]],
        "seen": [[], [2]],
        "last_click": [None, 5],
        "alphas": [[0.5], [0.25]],
        format_match_column("store"): ["7", None],
    }
    worker = DecodeWorker(lambda _: {"main": lists}, contents, pa.array(["a", "b", "c"]))
    [table] = map(complete_output, worker(pa.table(rows)))
    assert table.drop_columns(["pool", "scores"]).to_pydict() == {
        "user_id": ["bob", "ann"],
        "item_ids": [["c", "a"], ["b"]],
        "alpha": [0.25, 0.5],
        "is_cold": [False, True],
        "last_click": [5, None],
        "is_valid": [False, True],
        "is_full": [True, False],
        "match_values": [None, None],
    }
