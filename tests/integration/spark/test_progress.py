"""Counting the rows that a UDF has processed, on real executors."""

import pytest

from semgen.spark import progress


@pytest.mark.parametrize("master", ["local[2]", "yarn"], ids=["file", "accumulator"])
def test_each_processed_row_is_counted_once(spark, monkeypatch, master):
    # Only the choice of the counter reads this attribute; the tasks still run locally.
    monkeypatch.setattr(spark.sparkContext, "master", master)
    with progress.open_row_counter(spark) as (report_rows, get_count):
        with progress._row_reporter.set(report_rows):
            udf = progress.count_processed_rows(lambda batches: batches)
        rows = spark.range(25_000, numPartitions=2).mapInArrow(udf, "id long")
        assert get_count() == 0
        assert rows.count() == get_count() == 25_000
    assert rows.count() == 25_000  # Recomputing a partition after the block is no error.
