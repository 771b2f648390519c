"""Reads delimited text files, with guards where Spark would lose or misread rows."""

import re
from collections import Counter
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.errors import InputError
from semgen.sources.column_paths import quote_column
from semgen.sources.file_names import escape_glob
from semgen.sources.unreadable_columns import REPEATED_NAME, build_placeholder

SAME_HEADER = "Give every file the same columns in the same order."
CR_HINT = 'If lines end in CR alone, set the option lineSep to "\\r".'

# Spark's defaults shift the columns of quoted text, and of files whose headers differ.
_CSV_OPTIONS = {
    "escape": '"',
    "multiline": "true",
    "enforceschema": "false",
    "ignoreleadingwhitespace": "true",
    "ignoretrailingwhitespace": "true",
}
_DIALECT_OPTIONS = ("sep", "quote", "escape", "ignoreleadingwhitespace", "ignoretrailingwhitespace")
_UNNAMED = re.compile(r"_c\d+")
_UNEVEN_ROW = "_semgen_uneven_row"
_SURPLUS_VALUE_COUNT = 3  # values past the last column; empty ones are ignored
_LISTING_COLUMN_COUNT = 4  # of the binaryFile format; any others come from directory names
_END_MARKER = "semgen-end-of-row"


def read_csv(
    spark: SparkSession, path: str, user_options: dict[str, str], refuse_short_rows: bool
) -> DataFrame:
    """Read `path` as text columns with the reader options `user_options`.

    With `refuse_short_rows`, a row with too few values is an error instead of ending in nulls.
    """
    options = {**_CSV_OPTIONS, **user_options, "columnnameofcorruptrecord": _UNEVEN_ROW}
    if options["multiline"].lower() == "true":
        # CR is then trimmed. Spark would use the first line's ending, and join other rows.
        options.setdefault("linesep", "\n")
    options.pop("timestampformat", None)  # Columns are text, and `parse_click_time` applies it.
    unchecked = spark.read.options(**options).csv(path)
    if not (fields := unchecked.schema.fields):
        return unchecked
    if "\r" in "".join(unchecked.columns).replace("\r\n", ""):
        raise InputError(f"All of {path} reads as one line. {CR_HINT}")
    repeated_names = _find_repeated_names(spark, path, unchecked.columns, options)
    has_header = options["header"].lower() == "true"
    if repeated_names or (has_header and any(map(_UNNAMED.fullmatch, unchecked.columns))):
        # Spark's check of the headers rejects these, and an unnamed column such as pandas' index.
        _require_one_header(spark, unchecked.inputFiles(), options)
        options["enforceschema"] = "true"
    schema = T.StructType([*fields, T.StructField(_UNEVEN_ROW, T.StringType())])
    rows = spark.read.options(**options).csv(path, schema)
    partitions = (
        spark.read.options(**user_options).load(path, "binaryFile").columns[_LISTING_COLUMN_COUNT:]
    )
    names = [name for name in unchecked.columns if name not in partitions]
    texts = [quote_column(name).cast("string") for name in names]
    has_data = F.coalesce(*texts).isNotNull()  # Spreadsheets save empty rows as bare separators.
    errors = [_detect_surplus_value(len(texts), options)]
    if refuse_short_rows:
        while has_header and len(names) > 1 and _UNNAMED.fullmatch(names[-1]):
            names.pop()  # The header ends in separators, which the rows may lack.
        errors.append(F.when(has_data, _detect_missing_value(len(names), options)))
    if "multiline" not in user_options:
        errors.insert(0, _detect_unclosed_quote(texts, options["sep"]))
    if "escape" not in user_options:
        errors.insert(0, _detect_backslash_quote(texts))
    error = F.coalesce(*errors)
    checked = F.when(error.isNull(), has_data).otherwise(F.raise_error(error).isNull())
    valid_rows = rows.where(checked).drop(_UNEVEN_ROW)
    placeholders = [build_placeholder(name, REPEATED_NAME) for name in repeated_names]
    return valid_rows.select("*", *placeholders) if placeholders else valid_rows


def _find_repeated_names(
    spark: SparkSession, path: str, columns: list[str], options: dict[str, str]
) -> list[str]:
    """Return the names that the header repeats. In `columns`, Spark has appended their indexes."""
    stems = Counter(
        name.removesuffix(str(index)).lower()
        for index, name in enumerate(columns)
        if name.endswith(str(index)) and not _UNNAMED.fullmatch(name)
    )
    if max(stems.values(), default=0) < 2:
        return []
    schema = ", ".join(f"c{index} string" for index in range(len(columns)))
    header = spark.read.options(**{**options, "header": "false"}).csv(path, schema).head() or ()
    counts = Counter(name.lower() for name in header if name)
    return [name for name, count in counts.items() if count > 1]


def _require_one_header(spark: SparkSession, files: list[str], options: dict[str, str]) -> None:
    first_header: list[str] = []
    for file in sorted(files) if len(files) > 1 else ():
        names = spark.read.options(**options).csv(escape_glob(unquote(file))).columns
        first_header = first_header or names
        if names and names != first_header:
            raise InputError(
                f"{file} has the columns {', '.join(names)}, but another file has "
                f"{', '.join(first_header)}.\n{SAME_HEADER}"
            )


def _detect_backslash_quote(texts: list[Column]) -> Column:
    """Return an error message for a backslash before a quote, or null.

    Spark's writer escapes a quote that way, whereas spreadsheets double it.
    """
    samples = [
        F.when(text.contains('\\"'), F.regexp_extract(text, r'.{0,30}\\"', 0)) for text in texts
    ]
    remedy = ". Set the option escape to '\\' if Spark wrote the file, and otherwise to '\"'."
    return F.concat(F.lit("A quote follows a backslash, at: "), F.coalesce(*samples), F.lit(remedy))


def _detect_unclosed_quote(texts: list[Column], separator: str) -> Column:
    """Return an error message for an unclosed quote, which absorbs the next lines, or null."""
    separator = separator if separator == r"\t" else re.escape(separator)
    value, end = rf"[^\r\n{separator}]*", r"[\r\n]+"
    line = rf"{value}({separator}{value}){{{len(texts) - 1}}}"
    samples = [
        F.when(
            (text.contains("\n") | text.contains("\r"))
            & text.rlike(rf"{end}{line}{end}({line}({end}|\z)|\z)"),
            F.regexp_extract(text, r"^[^\r\n]{0,40}", 0),
        )
        for text in texts
    ]
    remedy = ". If the value does span lines, set the option multiLine to true."
    return F.concat(F.lit("A quote is never closed, at: "), F.coalesce(*samples), F.lit(remedy))


def _detect_surplus_value(column_count: int, options: dict[str, str]) -> Column:
    """Return an error message for a row with more than `column_count` values, or null.

    A separator in an unquoted value shifts the rest of the row, and Spark drops the last value.
    """
    row = _get_uneven_row()
    values = _split_row(row, column_count + _SURPLUS_VALUE_COUNT, options)
    surplus = F.coalesce(
        *(values[f"c{column_count + index}"] for index in range(_SURPLUS_VALUE_COUNT))
    )
    cause = F.lit(f"A row has more than {column_count} values: ")
    remedy = F.lit(". Put quotes around a value that holds the separator.")
    return F.when(
        row.isNotNull() & surplus.isNotNull(), F.concat(cause, F.left(row, F.lit(80)), remedy)
    )


def _detect_missing_value(column_count: int, options: dict[str, str]) -> Column:
    """Return an error message for a row with fewer than `column_count` values, or null.

    Missing and empty values are both null, so an appended marker shows where the row ends.
    """
    row, separator = _get_uneven_row(), options["sep"].replace(r"\t", "\t")
    values = _split_row(F.concat(row, F.lit(separator + _END_MARKER)), column_count, options)
    is_short = values.cast("string").contains(_END_MARKER)
    cause = F.lit(f"A row has fewer than {column_count} values: ")
    remedy = F.lit(". If the file is truncated, export it again; otherwise add the separators.")
    return F.when(row.isNotNull() & is_short, F.concat(cause, F.left(row, F.lit(80)), remedy))


def _get_uneven_row() -> Column:
    """Return the text of a row whose value count is not the header's, or null."""
    return F.btrim(F.col(_UNEVEN_ROW), F.lit("\r\n"))


def _split_row(row: Column, value_count: int, options: dict[str, str]) -> Column:
    schema = ", ".join(f"c{index} string" for index in range(value_count))
    dialect = {name: value for name, value in options.items() if name in _DIALECT_OPTIONS}
    return F.from_csv(row, F.lit(schema), dialect)
