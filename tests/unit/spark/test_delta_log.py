import pyarrow as pa
import pytest
from deltalake import CommitProperties, DeltaTable, write_deltalake

from semgen.spark.delta_log import LocalLog


@pytest.fixture
def table_path(tmp_path):
    for index in range(12):
        properties = CommitProperties(custom_metadata={"userMetadata": f"run {index}"})
        rows = pa.table({"id": [index]})
        write_deltalake(tmp_path / "table", rows, mode="append", commit_properties=properties)
    DeltaTable(tmp_path / "table").create_checkpoint()
    return tmp_path / "table"


@pytest.mark.parametrize("scheme", ["", "file:", "file://"])
def test_history_equals_that_of_another_reader(table_path, scheme):
    log, table = LocalLog.find(f"{scheme}{table_path}"), DeltaTable(table_path)
    assert log.version == table.version() == 11
    actual, expected = (
        [(commit["version"], commit["userMetadata"]) for commit in history]
        for history in (log.read_history(3), table.history(3))
    )
    assert actual == expected


def test_history_ends_at_a_commit_that_has_expired_since_the_listing(table_path):
    log = LocalLog.find(str(table_path))
    log.commit_files[2].unlink()
    assert [commit["version"] for commit in log.read_history(100)] == [11, 10]


def test_a_path_without_a_log_has_no_version(tmp_path):
    (tmp_path / "clicks.parquet").touch()
    for name in ("", "missing", "clicks.parquet"):
        assert LocalLog.find(str(tmp_path / name)).version is None


def test_other_locations_are_left_to_spark(table_path, tmp_path):
    (tmp_path / "empty/_delta_log").mkdir(parents=True)
    (table_path / "_delta_log/_staged_commits").mkdir()
    assert LocalLog.find(str(table_path)).version == 11
    (table_path / "_delta_log/_staged_commits/00000000000000000012.a.json").touch()
    for location in ("s3a://shop/runs", table_path, table_path / "day=1", tmp_path / "empty"):
        assert LocalLog.find(str(location)) is None
