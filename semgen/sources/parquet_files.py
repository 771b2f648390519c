"""Reads Parquet files, including those with types or names that Spark rejects or misreads."""

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import types as T

from semgen.errors import InputError
from semgen.sources.column_paths import quote_column
from semgen.sources.parquet_footer import read_footer
from semgen.sources.parquet_schema import FooterColumn, list_footer_columns
from semgen.sources.unreadable_columns import UNREADABLE, build_placeholder
from semgen.spark.reader_settings import INT96_AS_TIME, NANOS_AS_LONG

ZONE_UNKNOWN = "semgen.zone_unknown"  # metadata of times that may be UTC or local


def read_parquet(spark: SparkSession, path: str, options: dict[str, str]) -> DataFrame:
    """Read `path` with the reader `options`. An unreadable column is an error only if it is used.

    Times have the types of the footer; Spark would read nanoseconds as integers, and INT96 as UTC.
    """
    if _is_schema_supported(spark, path, options):
        return spark.read.options(**options).parquet(path)
    columns = _read_columns(spark, path, options)
    fields = [
        T.StructField(name, column.read_type.data_type)
        for name, column in columns.items()
        if column.read_type
    ]
    rows = spark.read.options(**options).schema(T.StructType(fields)).parquet(path)
    partitions = [name for name in rows.columns if name not in columns]
    return rows.select(
        *(_select_column(name, column) for name, column in columns.items()),
        *map(quote_column, partitions),
    )


def _is_schema_supported(spark: SparkSession, path: str, options: dict[str, str]) -> bool:
    """Return whether Spark infers a schema for `path` without nanosecond or INT96 times.

    Files written by Spark pass, because their footer has a Spark schema.
    """
    for setting in (NANOS_AS_LONG, INT96_AS_TIME):
        spark.conf.set(setting, "false")
    try:
        _ = spark.read.options(**options).parquet(path).schema
        return True
    except (PySparkException, Py4JJavaError) as error:
        if "CANNOT_READ_FILE_FOOTER" in str(error):
            raise
        return False
    finally:
        for setting in (NANOS_AS_LONG, INT96_AS_TIME):
            spark.conf.set(setting, "true")


def _read_columns(
    spark: SparkSession, path: str, options: dict[str, str]
) -> dict[str, FooterColumn]:
    """Return the columns of the first file, or with `mergeschema` those of all files."""
    uris = sorted(spark.read.options(**options).load(path, "binaryFile").inputFiles())
    binary_as_text = spark.conf.get("spark.sql.parquet.binaryAsString") == "true"
    columns: dict[str, tuple[str, FooterColumn]] = {}  # by lowercase name, as Spark matches them
    for uri in uris if options.get("mergeschema", "").lower() == "true" else uris[:1]:
        try:
            footer = read_footer(spark, uri, options)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Can't read the footer of {uri}: {error}\nWrite it again.") from None
        for name, column in list_footer_columns(footer, binary_as_text).items():
            columns.setdefault(name.lower(), (name, column))
    return dict(columns.values())


def _select_column(name: str, column: FooterColumn) -> Column:
    if column.read_type is None:
        return build_placeholder(name, column.unreadable[name])
    value, convert = quote_column(name), column.read_type.convert
    if not (convert or column.unreadable):
        return value
    metadata = {ZONE_UNKNOWN: column.is_zone_unknown, UNREADABLE: column.unreadable}
    return (convert(value) if convert else value).alias(name, metadata=metadata)
