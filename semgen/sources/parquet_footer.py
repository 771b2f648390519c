"""Reads the footer of a Parquet file, with the file system settings of the Spark session."""

import os
from contextlib import closing
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from semgen.sources.file_names import escape_glob

_TRAILER_BYTES = 8  # the footer's length, then "PAR1"
_MAX_FOOTER_BYTES = 16 << 20


def read_footer(spark: SparkSession, uri: str, options: dict[str, str]) -> pq.FileMetaData:
    """Return the footer of the file at `uri`. `options` are those of Spark's reader."""
    local_path = unquote(urlsplit(uri).path)
    if uri.startswith("file:") and os.path.exists(local_path):
        return pq.read_metadata(local_path)
    read_tail = _read_tail_on_executor if is_remote() else _read_tail_with_seek
    return pq.read_metadata(pa.BufferReader(read_tail(spark, uri, options)))


def _read_tail_with_seek(spark: Any, uri: str, options: dict[str, str]) -> bytes:
    hadoop_settings = spark._jsparkSession.sessionState().newHadoopConf()
    for name, value in options.items():
        hadoop_settings.set(name, value)
    path = spark._jvm.org.apache.hadoop.fs.Path(spark._jvm.java.net.URI(uri))
    file_system = path.getFileSystem(hadoop_settings)
    file_size = file_system.getFileStatus(path).getLen()
    with closing(file_system.open(path)) as stream:

        def read_last_bytes(count: int) -> bytes:
            stream.seek(max(file_size - count, 0))
            return bytes(stream.readNBytes(count))

        footer_size = int.from_bytes(read_last_bytes(_TRAILER_BYTES)[:4], "little")
        return read_last_bytes(min(footer_size, _MAX_FOOTER_BYTES) + _TRAILER_BYTES)


def _read_tail_on_executor(spark: SparkSession, uri: str, options: dict[str, str]) -> bytes:
    """Spark Connect has no file system API, so one executor loads the whole file."""
    file = spark.read.options(**options).load(escape_glob(unquote(uri)), "binaryFile")
    tail = F.substring("content", -_MAX_FOOTER_BYTES, _MAX_FOOTER_BYTES)
    return bytes(file.select(tail).collect()[0][0])
