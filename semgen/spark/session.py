"""Starts a Spark session with Delta Lake, for callers that have no session."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path
from pyspark import SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from semgen.errors import InputError
from semgen.redaction import register_secrets
from semgen.spark.class_archive import ClassArchive
from semgen.spark.noise import ignore_pandas_warning, redirect_jvm_output
from semgen.spark.settings import ARTIFACT_ISOLATION_SETTING, TASK_GPU_SETTING, is_local_master

log = logging.getLogger(__name__)

MIN_SPARK_VERSION = (4, 2)  # for max_by(column, order, k)
MIN_JAVA_VERSION = 25
_MIN_HEAP_MB, _MAX_HEAP_MB = 512, 16_384

_DELTA_SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
# Delta lists these as dependencies, but Spark bundles them.
_PACKAGES_BUNDLED_WITH_SPARK = (
    "org.apache.hadoop:hadoop-client-runtime,org.apache.hadoop:hadoop-client-api,"
    "org.apache.parquet:parquet-hadoop,org.roaringbitmap:RoaringBitmap,org.slf4j:slf4j-api,"
    "org.apache.logging.log4j:log4j-slf4j2-impl,org.apache.logging.log4j:log4j-api,"
    "org.apache.logging.log4j:log4j-core,com.fasterxml.jackson.core:jackson-databind,"
    "com.fasterxml.jackson.core:jackson-core,com.fasterxml.jackson.core:jackson-annotations"
)
_JVM_OPTIONS = (
    # A small initial heap or metaspace causes a full garbage collection each time it grows.
    "-XX:+UseParallelGC -XX:InitialRAMPercentage=12 -XX:MetaspaceSize=512m "
    # Limit the optimizing compiler to hot loops over rows: it competes with tasks for CPU time.
    "-XX:Tier4InvocationThreshold=100000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=200000 -XX:Tier4BackEdgeThreshold=200000"
)
_LINUX_JVM_OPTIONS = "-XX:+UseTransparentHugePages"
_JVM_LAYOUT_KEYS = {
    f"spark.driver.{name}" for name in ("defaultJavaOptions", "extraJavaOptions", "extraClassPath")
}
# The user's values of these are appended to semgen's, and don't replace them.
_LIST_VALUED_KEYS = ("spark.jars", "spark.jars.packages", "spark.sql.extensions")


def start_session(
    settings: Mapping[str, str] | None = None,
    delta_jars: str | None = None,
    read_only: bool = False,
) -> SparkSession:
    """Start a session with Delta Lake and the Spark `settings`, or return the active session.

    `delta_jars` is a directory of jars. It defaults to SEMGEN_DELTA_JARS, else the jars are fetched
    from Maven Central. With `read_only`, Spark creates nothing in the working directory.
    """
    ignore_pandas_warning()
    settings = dict(settings or {})
    if {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & os.environ.keys():
        if settings:
            log.info("Ignoring `spark` settings: spark-submit or Spark Connect owns the session")
        return SparkSession.builder.getOrCreate()
    if "spark.remote" in settings:
        return SparkSession.builder.config(map=dict(settings)).getOrCreate()

    register_secrets({"spark": settings})
    heap_bytes = _inspect_java()
    jar_directory = delta_jars or os.environ.get("SEMGEN_DELTA_JARS")
    jars = _list_jars(Path(jar_directory) if jar_directory else _fetch_delta_jars())
    defaults = _DELTA_SETTINGS | {"spark.jars": ",".join(jar.as_uri() for jar in jars)}
    if settings.get("spark.master", "local").startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= _build_local_settings(heap_bytes, _prepare_class_archive(settings, jars))
    if read_only:  # Spark would create an empty spark-warehouse in the working directory.
        defaults |= {"spark.sql.warehouse.dir": tempfile.gettempdir()}
    merged_lists = {
        key: f"{defaults[key]},{settings[key]}"
        for key in _LIST_VALUED_KEYS
        if key in defaults and key in settings
    }
    try:
        with redirect_jvm_output():
            return SparkSession.builder.config(
                map={**defaults, **settings, **merged_lists}
            ).getOrCreate()
    except PySparkRuntimeError as error:
        raise InputError(
            "Spark did not start. Check the config's `spark` settings against the output above."
        ) from error


def require_persistent_catalog(spark: SparkSession, schema: str) -> None:
    """Refuse an output `schema` in `spark`'s in-memory catalog, which is lost on exit."""
    catalog = (
        schema.partition(".")[0].strip("`") if "." in schema else spark.catalog.currentCatalog()
    )
    is_in_memory = spark.conf.get("spark.sql.catalogImplementation") == "in-memory"
    if catalog == "spark_catalog" and is_in_memory and not is_remote():
        raise InputError(
            f"The output is the schema {schema}, but Spark's catalog ends with this command.\n"
            "Set output to a directory, or configure a metastore (spark.sql.catalogImplementation)."
        )


def require_spark_version(version: str) -> None:
    """Refuse a session whose Spark `version` lacks functions that semgen calls."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_SPARK_VERSION:
        required = ".".join(map(str, MIN_SPARK_VERSION))
        raise InputError(
            f"semgen requires Spark {required} or newer, but this session runs Spark {version}.\n"
            "Upgrade the cluster, or run semgen without spark-submit to use its own Spark locally."
        )


def require_schedulable_tasks(settings: Mapping[str, str]) -> None:
    """Refuse a session whose `settings` request a GPU in local mode: no task would ever start."""
    key = TASK_GPU_SETTING
    if is_local_master(settings.get("spark.master", "")) and float(settings.get(key, 0)):
        raise InputError(
            f"{key} is set, but Spark runs in local mode, which never assigns a GPU to a task.\n"
            "Give spark-submit a cluster's --master, or remove the spark.*.resource.gpu settings; "
            "recall.device=auto then uses this machine's GPUs."
        )


def _find_java() -> str | None:
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None)


def _prepare_class_archive(settings: Mapping[str, str], jars: Sequence[Path]) -> list[str]:
    """Return the JVM options for the class archive, unless `settings` may be incompatible."""
    if SparkContext._gateway or _JVM_LAYOUT_KEYS & settings.keys():
        return []
    cache_directory = user_cache_path("semgen") / "classes"
    if re.search(r"""[\s'"\\%:]""", str(cache_directory)):  # The launcher or JVM would split it.
        return []
    java, spark_home = Path(str(_find_java())), Path(_find_spark_home())
    return ClassArchive.locate(cache_directory, java, spark_home, jars).prepare_jvm_options()


def _inspect_java() -> int:
    """Refuse an old or missing Java, and return its default maximum heap size in bytes.

    That is a quarter of the machine's memory, or of the container's limit.
    """
    home, java, output = os.environ.get("JAVA_HOME"), _find_java(), ""
    if java:
        command = [java, "-XX:+PrintFlagsFinal", "-version"]
        result = subprocess.run(command, capture_output=True, text=True)
        output = result.stderr + result.stdout
    version_match = re.search(r'version "(\d+)', output)
    if not version_match or int(version_match[1]) < MIN_JAVA_VERSION:
        installed = f"Java {version_match[1]}" if version_match else "none"
        location = f"JAVA_HOME ({home})" if home else "the PATH"
        raise InputError(
            f"Java {MIN_JAVA_VERSION} or newer is required, but {location} has "
            f"{installed}. Install it, or set JAVA_HOME."
        )
    heap_match = re.search(r"\bMaxHeapSize\s+= (\d+)", output)
    return int(heap_match[1]) if heap_match else _MIN_HEAP_MB << 20


def _build_local_settings(heap_bytes: int, archive_options: Sequence[str] = ()) -> dict[str, str]:
    core_count = os.process_cpu_count() or 1
    log_config = Path(__file__).with_name("log4j2.properties").as_uri()
    jvm_options = [f"-Dlog4j2.configurationFile={log_config}", _JVM_OPTIONS, *archive_options]
    if sys.platform == "linux":
        jvm_options.append(_LINUX_JVM_OPTIONS)
    return {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{min(max(heap_bytes >> 20, _MIN_HEAP_MB), _MAX_HEAP_MB)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": " ".join(jvm_options),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",  # JVM calls for each expression
        "spark.sql.codegen.cache.maxEntries": "4000",  # One run compiles several hundred classes.
        # With isolation, each command's clone starts Python workers and compiles queries again.
        ARTIFACT_ISOLATION_SETTING: "false",
        **build_partition_settings(core_count),
    }


def build_partition_settings(core_count: int) -> dict[str, str]:
    """Size partitions for `core_count` local cores. Spark's defaults create hundreds of tasks."""
    return {
        "spark.sql.shuffle.partitions": str(core_count),
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(core_count),
        "spark.databricks.delta.snapshotPartitions": "1",
    }


def _list_jars(directory: Path) -> list[Path]:
    jars = sorted(directory.absolute().glob("*.jar"))
    if not any("delta-spark" in jar.name for jar in jars):
        raise InputError(
            f"{directory} holds no delta-spark jar. Put {_get_delta_package()} and its "
            "dependencies there, or unset delta_jars and SEMGEN_DELTA_JARS to fetch them from "
            "Maven Central."
        )
    return jars


def _get_delta_package() -> str:
    spark_version = ".".join(version("pyspark").split(".")[:2])
    return f"io.delta:delta-spark_{spark_version}_2.13:{version('delta-spark')}"


def _fetch_delta_jars() -> Path:
    """Resolve Delta's jars into a cache once, so that later starts need no network or Ivy log."""
    directory = user_cache_path("semgen") / _get_delta_package().replace(":", "-")
    if not (directory / "complete").exists():
        log.info("Fetching %s from Maven Central, once", _get_delta_package())
        directory.mkdir(parents=True, exist_ok=True)
        marker = directory / "mark_complete.py"
        marker.write_text("import pathlib; pathlib.Path(__file__).with_name('complete').touch()\n")
        result = subprocess.run(
            [
                *(os.path.join(_find_spark_home(), "bin", "spark-submit"), "--master", "local"),
                *("--packages", _get_delta_package()),
                *("--exclude-packages", _PACKAGES_BUNDLED_WITH_SPARK),
                *("--conf", f"spark.jars.ivy={directory}", str(marker)),
            ],
            env={**os.environ, "PYSPARK_PYTHON": sys.executable, "SPARK_HOME": _find_spark_home()},
            capture_output=True,
        )
        if result.returncode:
            log_file = directory / "fetch.log"
            log_file.write_bytes(result.stdout + result.stderr)
            raise InputError(
                f"Can't fetch {_get_delta_package()} from Maven Central; see {log_file}. "
                "To work offline, set delta_jars or SEMGEN_DELTA_JARS to a directory of jars."
            )
    return directory / "jars"
