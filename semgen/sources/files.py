"""Lists the files of a source location, and reads them with the reader of their format."""

import os

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from semgen.config.sources import AnySource
from semgen.errors import InputError
from semgen.sources.csv_files import read_csv
from semgen.sources.file_names import CSV_NAME, JSON_NAME, escape_glob
from semgen.sources.json_files import read_json
from semgen.sources.parquet_files import read_parquet
from semgen.spark.paths import qualify_path


class UnknownFormatError(InputError):
    """The source has no `format`, its file names show none, and it is not Parquet."""


def read_files(spark: SparkSession, source: AnySource, key: str) -> tuple[DataFrame, str]:
    """Return the rows of `source` and their format. `key` is its config section.

    The format is inferred from the file names, unless `source.format` is set.
    """
    path = escape_glob(source.source) if os.path.exists(source.source) else source.source
    path = qualify_path(path)
    options = source.reader_options
    files = _list_files(spark, path, source, key)
    file_format = source.format or _infer_format(files)
    if file_format == "json":
        return read_json(spark, path, options, source.referenced_names), file_format
    if file_format == "csv":
        sep = options.get("delimiter", "\t" if ".tsv" in files[0].lower()[-8:] else ",")
        header = "false" if source.column_names else "true"
        options = {"sep": sep, "header": header, **options}
        # A truncated click is dropped and counted, but a truncated item would look unavailable.
        return read_csv(spark, path, options, refuse_short_rows=key == "items"), file_format
    # Spark would use one file's schema, and miss an `available` column in other files.
    merge_options = {"mergeschema": "true"} if key == "items" else {}
    try:
        return read_parquet(spark, path, merge_options | options), file_format
    except (PySparkException, Py4JJavaError) as error:
        is_declared = source.format or any(file.lower().endswith(".parquet") for file in files)
        if is_declared or "is not a Parquet file" not in str(error):
            raise
        raise UnknownFormatError(
            f"The {key} table at {source.source} is not Parquet, and its file names show no other "
            f"format.\nSet {key}.format to csv for delimited text, or to json for JSON Lines."
        ) from error


def _list_files(spark: SparkSession, path: str, source: AnySource, key: str) -> list[str]:
    """List the files under `path`, and raise `InputError` if Spark would skip some of them."""
    options = source.reader_options
    listing = spark.read.options(**{**options, "recursivefilelookup": "true"})
    all_files = listing.load(path, "binaryFile").inputFiles()
    if not all_files:
        raise InputError(f"The {key} table has no files at {source.source}. Check {key}.source.")
    if len(all_files) > 1 and "recursivefilelookup" not in options:
        listed_files = spark.read.options(**options).load(path, "binaryFile").inputFiles()
        if skipped := set(all_files) - set(listed_files):
            raise InputError(
                f"Spark would skip {min(skipped)}, which is in a subdirectory.\nSet "
                f"{key}.options.recursiveFileLookup to true to read such files, or false not to."
            )
    return all_files


def _infer_format(files: list[str]) -> str:
    if all(map(JSON_NAME.search, files)):
        return "json"
    return "csv" if any(map(CSV_NAME.search, files)) else "parquet"
