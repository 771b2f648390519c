"""Reads JSON Lines files."""

from collections.abc import Collection

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.errors import InputError

_MALFORMED_LINE = "_semgen_malformed_line"
_CASE_SENSITIVE = "spark.sql.caseSensitive"


def read_json(
    spark: SparkSession, path: str, user_options: dict[str, str], used_names: Collection[str]
) -> DataFrame:
    """Read `path` with the reader options `user_options`, and refuse a malformed line.

    Of keys that differ only in letter case, the one in `used_names` is read.
    """
    options = {**user_options, "columnnameofcorruptrecord": _MALFORMED_LINE}
    options.pop("timestampformat", None)  # Times are text, and `parse_click_time` applies it.
    previous_value = str(spark.conf.get(_CASE_SENSITIVE))
    spark.conf.set(_CASE_SENSITIVE, "true")  # Otherwise, such keys make the inference fail.
    try:
        schema = spark.read.options(**options).json(path).schema
    finally:
        spark.conf.set(_CASE_SENSITIVE, previous_value)
    schema = _remove_case_variants(schema, used_names)
    if _MALFORMED_LINE not in schema.names:
        return spark.read.options(**options).schema(schema).json(path)

    # Spark rejects a query that reads only the malformed lines.
    rows = spark.read.options(**options).schema(schema.add("_semgen_unused", "string")).json(path)
    row = rows.where(F.col(_MALFORMED_LINE).isNotNull()).head()
    sample = row[_MALFORMED_LINE][:80] if row else ""
    raise InputError(
        f"{path} has a line that is not a JSON object in UTF-8: {sample!r}.\nExport it again with "
        "one object on each line. If the file is one JSON array, set the option multiLine to true."
    )


def _remove_case_variants(struct: T.StructType, used_names: Collection[str]) -> T.StructType:
    """Keep one of the fields that differ only in case: a used one, or else the first."""
    kept_names: dict[str, str] = {}
    for name in struct.names:
        if name in used_names or name.lower() not in kept_names:
            kept_names[name.lower()] = name
    return T.StructType(
        [
            T.StructField(name, _remove_nested_variants(struct[name].dataType, used_names))
            for name in kept_names.values()
        ]
    )


def _remove_nested_variants(data_type: T.DataType, used_names: Collection[str]) -> T.DataType:
    if isinstance(data_type, T.ArrayType):
        return T.ArrayType(_remove_nested_variants(data_type.elementType, used_names))
    if isinstance(data_type, T.StructType):
        return _remove_case_variants(data_type, used_names)
    return data_type
