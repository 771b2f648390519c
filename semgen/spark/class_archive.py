"""Keeps an archive of Spark's parsed and verified classes, which a new JVM maps into memory.

The first session that commits to a table lists its classes, and the next one builds the archive.
So a container that starts only one session never pays for it. This is Java's class data sharing,
which needs no separate training run.
"""

import atexit
import hashlib
import logging
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

log = logging.getLogger(__name__)

_COMMIT_CLASS = b"org/apache/spark/sql/delta/files/DelayedCommitProtocol "
_BUILD_TIMEOUT_SECONDS = 300
_UNUSED_SECONDS = 14 * 86_400  # after which the archive of another installation is deleted
# The JVM validates the archive, and starts without it if it doesn't match.
_USE_OPTIONS = ("-Xshare:auto", "-XX:+VerifySharedSpaces", "-Xlog:cds=off", "-Xlog:aot=off")


@dataclass(frozen=True)
class ClassArchive:
    """The files in `directory` for the Spark installation at `spark_home`."""

    directory: Path
    spark_home: Path

    @classmethod
    def locate(
        cls, cache_directory: Path, java: Path, spark_home: Path, jars: Sequence[Path]
    ) -> ClassArchive:
        """Return the archive for `java`, `spark_home` and other `jars`; an upgrade changes it."""
        files = [java.resolve(), *sorted((spark_home / "jars").glob("*.jar")), *jars]
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
        return cls(cache_directory / key, spark_home)

    def prepare_jvm_options(self) -> list[str]:
        """Return the options that use the archive or list its classes, building it if it is due.

        There are none if the directory is read-only, or while another process builds it.
        """
        archive, class_list = self.directory / "classes.jsa", self.directory / "classes.txt"
        with suppress(OSError):  # filelock's Timeout is one too.
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.touch()
            if not class_list.exists():
                return [self._record_classes(class_list)]
            if not archive.exists():
                with FileLock(self.directory / "build.lock", blocking=False):
                    self._build(class_list, archive)
        if not os.access(archive, os.R_OK):
            return []
        return [f"-XX:SharedArchiveFile={archive}", *_USE_OPTIONS]

    def _name_pending_file(self) -> Path:
        """Return a unique path: the JVM of a killed process may still be writing its own."""
        return self.directory / f"{uuid.uuid4().hex}.tmp"

    def _record_classes(self, class_list: Path) -> str:
        pending_list = self._name_pending_file()
        pending_list.touch()

        def keep_complete_list() -> None:
            with suppress(OSError):
                text = pending_list.read_bytes()
                pending_list.unlink()
                if _COMMIT_CLASS in text:  # The JVM may still be writing the last line.
                    copy = self._name_pending_file()
                    copy.write_bytes(text[: text.rindex(b"\n") + 1])
                    copy.replace(class_list)

        atexit.register(keep_complete_list)
        return f"-XX:DumpLoadedClassList={pending_list}"

    def _build(self, class_list: Path, archive: Path) -> None:
        failure_log, pending_archive = self.directory / "failure.log", self._name_pending_file()
        if archive.exists() or failure_log.exists():
            return
        log.info("Archiving Spark's classes in %s for faster starts, once", self.directory)
        self._delete_unused_files()
        # The class path must be the one that Spark's launcher builds.
        options = f"-XX:SharedClassListFile={class_list} -XX:SharedArchiveFile={pending_archive}"
        command = [
            *(str(self.spark_home / "bin" / "spark-submit"), "--master", "local"),
            *("--driver-java-options", f"-Xshare:dump {options}", "pyspark-shell"),
        ]
        try:
            subprocess.run(
                command,
                capture_output=True,
                check=True,
                cwd=self.directory,
                env={**os.environ, "SPARK_HOME": str(self.spark_home)},
                timeout=_BUILD_TIMEOUT_SECONDS,
            )
            pending_archive.replace(archive)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            pending_archive.unlink(missing_ok=True)
            failure_log.write_bytes((error.stdout or b"") + (error.stderr or b""))
            log.info("Continuing without the archive; see %s", failure_log)

    def _delete_unused_files(self) -> None:
        for pending_file in self.directory.glob("*.tmp"):  # of processes that were killed
            pending_file.unlink(missing_ok=True)
        for directory in self.directory.parent.iterdir():
            if directory.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)
