from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock, Timeout

from semgen.config.schema import OutputConfig
from semgen.warehouse.store import Store


def test_a_table_on_s3_is_locked_for_the_machines_other_drivers(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with Store(None, OutputConfig(path="s3a://shop/semgen")).lock_table("runs"):
        [file] = tmp_path.rglob("*.lock")
        with ThreadPoolExecutor() as threads, pytest.raises(Timeout):
            threads.submit(FileLock(file, blocking=False).acquire).result()
