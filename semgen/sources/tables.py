"""Opens a catalog table, or a Delta, Parquet, CSV or JSON Lines location."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.sources import AnySource
from semgen.config.values import is_table_name
from semgen.errors import InputError
from semgen.sources.column_paths import (
    AmbiguousNameError,
    ColumnPath,
    explode_arrays,
    find_path,
    list_leaf_names,
    normalize_column_name,
)
from semgen.sources.csv_files import CR_HINT, SAME_HEADER
from semgen.sources.file_names import CSV_NAME, JSON_NAME
from semgen.sources.files import read_files
from semgen.sources.unreadable_columns import UNREADABLE, describe_unreadable_column
from semgen.spark.delta import DeltaTable
from semgen.spark.paths import qualify_path
from semgen.spark.scope import get_scoped_session

TEXT = T.StringType | T.VarcharType | T.CharType
UNDECODED = "\N{REPLACEMENT CHARACTER}"  # what Spark reads for bytes of another encoding
_DATA_ERROR = re.compile(
    r"\[(FAILED_READ_FILE|CANNOT_READ_FILE|CAST_|DIVIDE_BY|INVALID_|MALFORMED|USER_RAISED|INCONSISTENT_"
    r"|CANNOT_MERGE_)"
)
TEXT_HINT = "CSV columns are text, so compare numbers as in double(price) > 10."
_SPACE_SEPARATED = re.compile(r"\d+ \d|user\S* \S+ ", re.I)  # unlike a title, or "User ID"
_LEADING_ID = re.compile(r"(\d|\w*\d\d)[\w-]*::")  # unlike a qualified column name: meta::id
# The config keys whose column may hold a list for each row.
_LIST_KEYS = {
    f"items.columns.{role}"
    for role in ("sid", "embedding", "category", "diversity_category", "text")
}


@contextmanager
def translate_spark_errors(subject: str, remedy: str) -> Iterator[None]:
    """Convert Spark errors caused by the user's SQL or files to a short `InputError`.

    The message starts with `subject`, and ends with `remedy` unless a more specific one is known.
    """
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        text = str(error)
        data_error = _DATA_ERROR.search(text)
        if not (data_error or isinstance(error, AnalysisException)):
            raise
        lines = [text[data_error.start() if data_error else 0 :].strip().partition("\n")[0]]
        lines += re.findall(r"Caused by: [\w.$]+: (.*)", text)[-1:] if data_error else []
        reason = " ".join(dict.fromkeys(line.split(" SQLSTATE")[0][:400] for line in lines))
        if headers := re.search(r"Header: (.*)\s+Schema: (.*)", text):
            reason += f" The file has {headers[1][:300]}; expected: {headers[2][:300]}."
            remedy = SAME_HEADER
        elif "DATA_TYPE_MISMATCH" in text or "CANNOT_MERGE_" in text:
            remedy = "The files differ in a column's type or time unit. Write them with one schema."
        elif "Index 20480 out of bounds" in text:  # the CSV parser's limit
            reason, remedy = "A line has too many values.", CR_HINT
        raise InputError(f"{subject}: {reason}\n{remedy}") from error


def apply_predicate(frame: DataFrame, predicate: str | None, key: str) -> DataFrame:
    """Filter `frame` by the SQL `predicate`, if any. `key` is its config key."""
    if predicate is None:
        return frame
    with translate_spark_errors(
        f"{key} can't be used", f"It is a SQL predicate over {', '.join(frame.columns)}."
    ):
        rows = frame.where(F.expr(predicate))
        _ = rows.select(F.lit(1)).schema  # Spark Connect analyses only new columns, when asked.
    return rows


@dataclass(frozen=True)
class SourceTable:
    """An opened source table, with its original columns. Their names may be dotted paths."""

    key: str  # the config section: clicks, items or users
    rows: DataFrame
    format: str
    version: int | None  # of a Delta table
    # For paths that the schema doesn't show, such as map keys: whether any row has a value.
    _has_values: dict[ColumnPath, bool] = field(default_factory=dict, compare=False)

    @property
    def leaf_names(self) -> list[str]:
        """The dotted names of the columns and nested fields that are not structs."""
        return list(list_leaf_names(self.rows.schema))

    @property
    def listed_columns(self) -> str:
        return _format_names(self.rows.columns)

    @property
    def likely_separator(self) -> str | None:
        """The separator in the header, if a CSV file was read with the wrong one."""
        names = self.rows.columns
        if self.format != "csv" or not names:
            return None
        # Other values of the line may contain commas.
        separators = ["\t", "::"] if _LEADING_ID.match(names[0]) else ["\t"]
        if len(names) == 1:
            separators += [";", "|", ",", "::"]
            if _SPACE_SEPARATED.match(names[0]):
                separators.append(" ")
        return next((separator for separator in separators if separator in names[0]), None)

    def find_field(self, name: str) -> T.StructField | None:
        """Return the field `name`, or else one that differs only in case and word separators.

        A nested field has the metadata of its top-level column.
        """
        if (path := self._find_path(name)) is None:
            return None
        metadata = self.rows.schema[path.steps[0].name].metadata
        return T.StructField(name, path.data_type, metadata=metadata)

    def require_column(
        self, name: str, key: str, *, allow_list: bool = False
    ) -> tuple[Column, T.DataType]:
        """Return column `name` and its type, or raise an error that names the config `key`.

        A field in an array is a list if `key` takes one or `allow_list`, and otherwise must have
        one value.
        """
        path = self._find_path(name)
        if reason := self._find_unreadable_reason(name, path):
            raise InputError(
                f"Can't read the {self.key} table. {describe_unreadable_column(name, reason)}\n"
                f"Or set {key} to another column."
            )
        if path is None:
            self.require_readable_header()
            raise self._build_missing_column_error(name, key)
        if not path.is_repeated:
            return path.select(), path.data_type
        if (allow_list or key in _LIST_KEYS) and not isinstance(path.data_type, T.ArrayType):
            return path.select(), T.ArrayType(path.data_type)
        values = F.array_distinct(path.select())
        error = F.concat(
            F.lit(f"Column '{name}' has several values in one row: "),
            F.left(values.cast("string"), F.lit(80)),
            F.lit(f". Set {key} to a column with one."),
        )
        value = F.when(F.size(values) > 1, F.raise_error(error)).otherwise(F.get(values, 0))
        return value, path.data_type

    def has_value(self, name: str) -> Column:
        """Return whether a row has a non-blank value in column `name`, which may be repeated."""
        path = self._find_path(name)
        if path is None or self._find_unreadable_reason(name, path):
            return F.lit(False)
        return _is_filled(path)

    def is_repeated(self, name: str) -> bool:
        """Return whether column `name` is a field in an array."""
        path = self._find_path(name)
        return path is not None and path.is_repeated

    def explode_ids(self, name: str) -> SourceTable:
        """Return a copy with one row for each element of the arrays that contain the IDs `name`."""
        with suppress(AmbiguousNameError):  # `require_column` reports it.
            # An event without items is counted as a dropped click.
            return replace(self, rows=explode_arrays(self.rows, name, self.key == "clicks"))
        return self

    def _find_path(self, name: str) -> ColumnPath | None:
        try:
            path = find_path(self.rows.schema, name)
        except AmbiguousNameError as error:
            raise InputError(
                f"Both '{error.args[0]}' and '{error.args[1]}' of the {self.key} table "
                f"could be the column '{name}'. Give the exact name in {self.key}.columns."
            ) from None
        if path is None or path.is_in_schema or self._find_unreadable_reason(name, path):
            return path
        if path not in self._has_values:
            with translate_read_errors(self.key):
                self._has_values[path] = not self.rows.where(_is_filled(path)).isEmpty()
        return path if self._has_values[path] else None

    def _find_unreadable_reason(self, name: str, path: ColumnPath | None) -> str | None:
        reasons: dict[str, str] = {}
        for column in self.rows.schema:
            reasons |= column.metadata.get(UNREADABLE, {})
        if path:
            return reasons.get(path.steps[0].name)
        normalized = {normalize_column_name(dotted): text for dotted, text in reasons.items()}
        return normalized.get(normalize_column_name(name))

    def require_readable_header(self) -> None:
        """Raise `InputError` if the table has no columns, or their names can't be decoded."""
        if not self.rows.columns:
            raise InputError(f"The {self.key} table is empty. Check {self.key}.source.")
        if undecoded := [name for name in self.rows.columns if UNDECODED in name or "\0" in name]:
            raise build_encoding_error(self.key, undecoded[0][:60].replace("\0", ""))

    def _build_missing_column_error(self, name: str, key: str) -> InputError:
        remedy = f"Set {key}."
        if separator := self.likely_separator:
            remedy = f"Set {self.key}.options.sep to {json.dumps(separator)}."
        elif self.format == "csv":
            remedy += (
                " The header must be the first line; for a file with none, set "
                f"{self.key}.column_names."
            )
        parent = name.partition(".")[0].casefold() + "."
        fields = [leaf for leaf in self.leaf_names if leaf.casefold().startswith(parent)]
        return InputError(
            f"The {self.key} table has no column '{name}'. Its columns are: "
            f"{_format_names(list(dict.fromkeys(fields + self.rows.columns)))}.\n{remedy}"
        )

    def require_id_column(self, name: str, role: str) -> Column:
        """Return column `name`, which has the IDs of `role`. Blank IDs become null."""
        column, data_type = self.require_column(name, f"{self.key}.columns.{role}")
        if isinstance(data_type, TEXT):
            return F.when(F.trim(column) != "", column)
        if isinstance(data_type, T.IntegralType | T.DecimalType):
            return column
        raise InputError(
            f"Column '{name}' of the {self.key} table is {data_type.simpleString()}, "
            "which can't hold IDs exactly. Store the IDs as text or integers."
        )


def _format_names(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:30])


def _is_filled(path: ColumnPath) -> Column:
    if path.is_repeated:
        return F.size(path.select()) > 0
    return F.trim(path.select().cast("string")) != ""


def build_row_error(kind: str, value: Column) -> Column:
    """Build a struct of the error `kind` and the first 80 characters of the invalid `value`."""
    sample = F.left(value.cast("string"), F.lit(80))
    return F.struct(F.lit(kind).alias("kind"), sample.alias("value"))


def build_encoding_error(key: str, sample: str) -> InputError:
    """Build the error for the undecodable text `sample` in the source table `key`."""
    return InputError(
        f"The {key} table has text that is not UTF-8, such as '{sample}'. "
        f"Save it as UTF-8, or set {key}.options.encoding (cp1252, UTF-16, GBK, ...)."
    )


def translate_read_errors(key: str, where: str | None = None) -> AbstractContextManager[None]:
    """Translate Spark errors from reading the source table `key` with the predicate `where`."""
    remedy = f"Check {key}.source, its format and options."
    return translate_spark_errors(
        f"Can't read the {key} table",
        f"Check {key}.where. {TEXT_HINT}\n{remedy}" if where else remedy,
    )


def open_source(spark: SparkSession, source: AnySource, key: str) -> SourceTable:
    """Open `source`, whose config section is `key`.

    A Delta table is pinned to its current version, so later commits are not read. If the IDs are
    in an array, each element becomes a row.
    """
    spark = get_scoped_session(spark)
    with translate_read_errors(key):
        is_in_catalog, options = is_table_name(source.source), source.reader_options
        source_format = _read_provider(spark, source.source) if is_in_catalog else source.format
        version = None
        is_text_file = CSV_NAME.search(source.source) or JSON_NAME.search(source.source)
        if source_format == "delta" or (source_format is None and not is_text_file):
            version = _read_delta_version(spark, source.source, options)
        if version is not None:
            source_format = "delta"
            if "timestampasof" in options:
                version = None
            else:
                version = _parse_version(options.setdefault("versionasof", str(version)), key)

        reader = spark.read.options(**options)
        if is_in_catalog:
            rows = reader.table(source.source)
        elif source_format == "delta":
            rows = reader.load(qualify_path(source.source), "delta")
        else:
            rows, source_format = read_files(spark, source, key)
        rows = _rename_columns(rows, source.column_names, key)
        return SourceTable(key, rows, str(source_format), version).explode_ids(source.id_column)


def _read_delta_version(spark: SparkSession, source: str, options: dict[str, str]) -> int | None:
    """Return the current version of `source`, or None if it is not a Delta table."""
    table = DeltaTable(spark, source, is_table_name(source))
    if os.path.exists(source) and (log := table.find_local_log()):
        return log.version
    try:
        return table.read_version(options)
    except AnalysisException as error:
        if error.getCondition() != "DELTA_TABLE_ONLY_OPERATION":
            raise
        return None


def _parse_version(text: str, key: str) -> int:
    if not text.isdecimal():
        raise InputError(f"{key}.options.versionAsOf is '{text}'. Give a version number.")
    return int(text)


def _rename_columns(rows: DataFrame, names: tuple[str, ...], key: str) -> DataFrame:
    """Assign `names` to the first columns, so partition columns keep theirs."""
    source_names = rows.columns
    if len(names) > len(source_names):
        raise InputError(
            f"{key}.column_names has {len(names)} names, but the table has "
            f"{len(source_names)} columns. Check the names and {key}.options.sep."
        )
    return rows.toDF(*names, *source_names[len(names) :]) if names else rows


def _read_provider(spark: SparkSession, name: str) -> str:
    details = spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()  # `name` is an identifier
    providers = [row.data_type.lower() for row in details if row.col_name == "Provider"]
    return providers[-1] if providers else "view"
