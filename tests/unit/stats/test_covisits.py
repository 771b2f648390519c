"""The task of `compute_covisits`, on the Arrow batches that Spark gives it."""

import subprocess
import sys

import pyarrow as pa
import pytest

from semgen.stats.covisits import iterate_covisits
from tests.reference.next_days import compute_similarities

IDS = ["a", "b", "é", "never clicked"]
CUTOFF = 10**15


def run_task(histories, ids, id_type):
    """Return the rows for `histories` of (time, item), from interleaved batches of three rows."""
    rows = [{"item": item, "item_id": item_id} for item, item_id in enumerate(ids)][::-1]
    for index, history in enumerate(histories):
        times, items = zip(*history, strict=True)
        rows.insert(2 * index, {"history": items, "history_ts": times})
    lists = {"history": pa.list_(pa.int32()), "history_ts": pa.list_(pa.int64())}
    table = pa.Table.from_pylist(rows, pa.schema(lists | {"item": pa.int32(), "item_id": id_type}))
    result = pa.Table.from_batches(iterate_covisits(iter(table.to_batches(3)), CUTOFF))
    assert result.schema.types == [pa.int32(), pa.list_(id_type), pa.list_(pa.float32())]
    return result.to_pylist()


@pytest.mark.parametrize(
    ("ids", "id_type"), [(IDS, pa.string()), ([2**53 + n for n in range(4)], pa.int64())]
)
def test_the_rows_name_the_references_items_by_id(ids, id_type):
    clicks = [[(300, 0), (20, 1)], [(90, 2), (5, 0), (1, 1)], [(2, 2)]]  # (age in days, item)
    histories = [[(CUTOFF - age * 86_400_000_000, item) for age, item in row] for row in clicks]
    actual = {
        row["item"]: dict(zip(row["covisited_item_ids"], row["similarities"], strict=True))
        for row in run_task(histories, ids, id_type)
    }
    assert actual == {
        item: pytest.approx({ids[other]: value for other, value in others.items()})
        for item, others in compute_similarities(histories, CUTOFF).items()
    }


def test_items_without_clicks_give_no_rows():
    assert run_task([], IDS, pa.string()) == []


def test_the_task_does_not_import_torch():
    code = "import sys, semgen.stats.covisits, semgen.stats.covisit_kernel; print(*sys.modules)"
    assert b"torch" not in subprocess.check_output([sys.executable, "-c", code]).split()
