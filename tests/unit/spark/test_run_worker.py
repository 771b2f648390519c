import threading
from functools import partial

import pyarrow as pa
import pytest

from semgen.spark.udf import run_worker

BATCHES = [pa.record_batch({"id": pa.array(ids, pa.int32())}) for ids in ([0, 1], [], [2], [3])]
SCHEMA = pa.schema({"id": pa.int64()})


@pytest.mark.parametrize("overlap", [False, True])
def test_outputs_keep_their_order_and_take_the_schema(overlap):
    def echo_twice(rows):
        yield rows.append_column("unused", rows["id"])
        yield lambda: rows

    table = pa.Table.from_batches(run_worker(echo_twice, BATCHES, SCHEMA, overlap=overlap))
    assert table.equals(pa.table({"id": [0, 1, 0, 1, 2, 2, 3, 3]}))


def test_a_deferred_output_is_built_while_the_next_batch_runs():
    barrier, worker_threads = threading.Barrier(2, timeout=30), set()

    def build_output(rows):
        if rows["id"][0].as_py() == 0:
            barrier.wait()
        return rows

    def process_batch(rows):
        worker_threads.add(threading.current_thread())
        if rows["id"][0].as_py() == 2:
            barrier.wait()
        yield partial(build_output, rows)

    assert len(list(run_worker(process_batch, BATCHES, SCHEMA, overlap=True))) == 3
    assert worker_threads == {threading.current_thread()}


def test_an_error_in_a_deferred_output_is_raised():
    with pytest.raises(ZeroDivisionError):
        list(run_worker(lambda _: iter([lambda: 1 / 0]), BATCHES, SCHEMA, overlap=True))
