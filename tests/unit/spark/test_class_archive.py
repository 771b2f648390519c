"""The life cycle of the archive's files. A shell script stands in for Spark's launcher."""

import os
from pathlib import Path

import pytest
from filelock import FileLock

from semgen.spark.class_archive import ClassArchive

COMMIT_LINE = "org/apache/spark/sql/delta/files/DelayedCommitProtocol id: 7\n"
LAUNCHER = """#!/bin/sh
echo started >> "$SPARK_HOME/starts"
echo archive > "${4##*SharedArchiveFile=}"
test ! -e "$SPARK_HOME/fail"
"""


@pytest.fixture
def archive(tmp_path):
    for name in ("bin/spark-submit", "jars/spark.jar", "java"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(LAUNCHER)
    (tmp_path / "bin/spark-submit").chmod(0o755)
    return locate_archive(tmp_path)


def locate_archive(directory):
    return ClassArchive.locate(directory / "cache", directory / "java", directory, [])


def record_classes(archive, text):
    """Run a session whose JVM lists `text`, until its process exits."""
    exit_handlers = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("atexit.register", exit_handlers.append)
        [option] = archive.prepare_jvm_options()
    Path(option.removeprefix("-XX:DumpLoadedClassList=")).write_text(text)
    exit_handlers[0]()


def test_the_start_after_a_commit_builds_the_archive_once(archive, tmp_path):
    record_classes(archive, "java/lang/Object id: 0\n")
    assert not list(archive.directory.iterdir())
    record_classes(archive, COMMIT_LINE + "java/la")
    assert (archive.directory / "classes.txt").read_text() == COMMIT_LINE
    for _ in range(2):
        option = archive.prepare_jvm_options()[0]
        assert Path(option.removeprefix("-XX:SharedArchiveFile=")).read_text() == "archive\n"
    assert (tmp_path / "starts").read_text() == "started\n"


def test_a_start_does_not_wait_for_another_processes_build(archive):
    record_classes(archive, COMMIT_LINE)
    with FileLock(archive.directory / "build.lock"):
        assert archive.prepare_jvm_options() == []


def test_a_failed_build_is_neither_used_nor_repeated(archive, tmp_path):
    record_classes(archive, COMMIT_LINE)
    (tmp_path / "fail").touch()
    assert archive.prepare_jvm_options() == archive.prepare_jvm_options() == []
    assert (tmp_path / "starts").read_text() == "started\n"


def test_an_unusable_cache_directory_gives_no_options(archive, tmp_path):
    (tmp_path / "cache").touch()
    assert archive.prepare_jvm_options() == []


@pytest.mark.parametrize("upgraded_file", ["java", "jars/spark.jar"])
def test_an_upgrade_replaces_the_unused_archive(archive, tmp_path, upgraded_file):
    record_classes(archive, COMMIT_LINE)
    os.utime(archive.directory, (0, 0))
    (tmp_path / upgraded_file).write_text("newer")
    upgraded = locate_archive(tmp_path)
    record_classes(upgraded, COMMIT_LINE)
    assert upgraded.prepare_jvm_options()
    assert list((tmp_path / "cache").iterdir()) == [upgraded.directory]
