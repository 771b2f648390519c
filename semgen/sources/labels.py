"""Parses the source tables' optional columns, such as categories and titles."""

import re
import unicodedata

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.sources import ClickColumns, ItemColumns
from semgen.core.match_columns import INTEGER_WITH_FRACTION
from semgen.errors import InputError
from semgen.sources.tables import TEXT, SourceTable, translate_read_errors

SCALAR_TYPE = T.AtomicType | T.NullType
_TRIM_OPTIONS = {"ignoreLeadingWhiteSpace": "true"}
_BRACKETED = r"^\[[^\]]*\]$|^\{[^}]*\}$"  # Spark and Postgres write lists without quotes.
_PATH_SEPARATORS = (" > ", ">", "|", "::", "/", "\\")


def find_optional_column(
    table: SourceTable, names: ClickColumns | ItemColumns, role: str
) -> tuple[Column, T.DataType] | None:
    """Return the column of `table` for `role` and its type, or None if there is none.

    A column that `names` sets explicitly must exist.
    """
    name = dict(names)[role]
    if name is None or (role not in names.model_fields_set and table.find_field(name) is None):
        return None
    return table.require_column(name, f"{table.key}.columns.{role}")


def to_text(column: Column) -> Column:
    """Cast `column` to trimmed text. A blank value becomes null."""
    return F.nullif(F.trim(column.cast("string")), F.lit(""))


def format_scalar(column: Column, data_type: T.DataType) -> Column:
    """Return `to_text(column)`. If `data_type` is a float, 1.0 becomes '1' and NaN becomes null."""
    if isinstance(data_type, T.FloatType | T.DoubleType):  # pandas' type for integers with a null
        integer_text = F.when(column % 1 == 0, column.try_cast("long").cast("string"))
        return F.coalesce(integer_text, to_text(F.nanvl(column, F.lit(None))))
    return to_text(column)


def format_match_value(column: Column, data_type: T.DataType) -> Column:
    """Return `format_scalar(column, data_type)`, in which the text '7.0' is '7' too."""
    return F.regexp_replace(format_scalar(column, data_type), INTEGER_WITH_FRACTION, "$1")


def parse_value_list(text: Column) -> Column:
    """Return the elements of `text` if it is a serialized list, and otherwise an array of it."""
    elements = F.split(F.regexp_extract(text, r"^.(.*).$", 1), ",")
    return F.coalesce(
        _parse_quoted_list(text),
        F.when(
            text.rlike(_BRACKETED), F.transform(elements, lambda part: F.btrim(part, F.lit(' "')))
        ),
        F.array(text),
    )


def parse_label(table: SourceTable, names: ItemColumns, role: str) -> Column:
    """Return the column of `table` that `names` has for `role` as text, or null if it is absent."""
    typed_column = find_optional_column(table, names, role)
    if typed_column is None:
        return F.lit(None).cast("string")
    column, data_type = typed_column
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, SCALAR_TYPE):
        path = column.cast("array<string>")
        return _extract_second_level(table, path) if role == "category" else _join_path(path)
    if not isinstance(data_type, SCALAR_TYPE):
        raise InputError(
            f"Column '{dict(names)[role]}' of the items table is {data_type.simpleString()}. "
            f"Set items.columns.{role} to a column with one value, or one path, for each item."
        )
    if role in ("text", "title") or not isinstance(data_type, TEXT):
        return format_scalar(column, data_type)
    categories = collect_distinct_texts(table, column)
    text = _normalize_spellings(to_text(column), categories)
    return _parse_path_text(table, names, text, categories) if role == "category" else text


def collect_distinct_texts(table: SourceTable, column: Column) -> list[str]:
    """Return the distinct non-blank values of `column` in `table`, sorted."""
    texts = F.collect_set(to_text(F.col("text")))
    with translate_read_errors(table.key):
        return sorted(table.rows.select(column.alias("text")).distinct().agg(texts).collect()[0][0])


def detect_path_separator(categories: list[str]) -> tuple[str, str] | None:
    """Return a separator that most `categories` contain and a sample path, or None."""
    for separator in _PATH_SEPARATORS:
        paths = [
            text for text in categories if separator in text and not text.startswith(("[", "{"))
        ]
        if len(paths) > len(categories) / 2:
            return separator, max(paths, key=len)[:80]
    return None


def _normalize_spellings(text: Column, categories: list[str]) -> Column:
    """Merge NFKC-equivalent `categories`: combining accents, no-break spaces, full-width forms."""
    known, pairs = set(categories), []
    for category in categories:
        normalized = unicodedata.normalize("NFKC", category)
        if normalized != category and normalized in known:
            pairs += [F.lit(category), F.lit(normalized)]
    return F.coalesce(F.try_element_at(F.create_map(*pairs), text), text) if pairs else text


def _parse_path_text(
    table: SourceTable, names: ItemColumns, text: Column, categories: list[str]
) -> Column:
    if (separator := names.category_separator) is None:
        return text
    detected, sample = detect_path_separator(categories) or (separator, "")
    if detected != separator and "category_separator" not in names.model_fields_set:
        raise InputError(
            f"Column '{names.category}' of the items table seems to hold paths, such as "
            f"'{sample}'.\nSet items.columns.category_separator to '{detected}' to take the "
            "second level, or to null to keep the whole text."
        )
    if not any(separator in category or category.startswith(("[", "{")) for category in categories):
        return text
    unquoted = F.from_csv(
        F.regexp_extract(text, r"^.(.*).$", 1), "a string, b string", _TRIM_OPTIONS
    )
    serialized_array = F.coalesce(
        _parse_quoted_list(text),
        F.when(text.rlike(_BRACKETED), F.array(unquoted["a"], unquoted["b"])),
    )
    return _extract_second_level(
        table, F.coalesce(serialized_array, F.split(text, re.escape(separator)))
    )


def _parse_quoted_list(text: Column) -> Column:
    """Parse `text` as a list of JSON, Python or NumPy (no commas); null if it is not one."""
    with_commas = F.regexp_replace(text, r"""(['"])\s+(['"])""", "$1, $2")
    return F.when(text.startswith("["), F.from_json(with_commas, "array<string>"))


def _extract_second_level(table: SourceTable, path: Column) -> Column:
    """Return the second level of `path`, or the first if it has only one.

    A name that occurs under several parents is qualified with its parent.
    """
    levels = F.array_compact(F.transform(path, to_text))
    top, second = F.get(levels, 0), F.get(levels, 1)
    pairs = table.rows.select(top.alias("top"), second.alias("second")).dropna().distinct()
    with translate_read_errors("items"):
        ambiguous_names = [
            row.second for row in pairs.groupBy("second").count().where("count > 1").collect()
        ]
    qualified = F.when(second.isin(ambiguous_names), _join_path(F.array(top, second)))
    return F.coalesce(qualified, second, top)


def _join_path(path: Column) -> Column:
    return to_text(F.array_join(path, " > "))
