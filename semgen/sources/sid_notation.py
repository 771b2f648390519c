"""Parses the SID columns of the item table, in the notations of common tokenizers."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config.sources import ItemColumns
from semgen.errors import InputError
from semgen.sources.labels import find_optional_column, to_text
from semgen.sources.tables import SourceTable
from semgen.spark.columns import SID

_MAX_TEXT_LENGTH = 1000  # Java's regex engine overflows its stack on long repetitions.
_MAX_PAIR_SUFFIX = 2  # of two colliding items, numbered from 0 or 1
_GAP = r"[,\s]*"
_DELIMITER = r"<\|?[A-Za-z_/]+\|?>"  # <|sid_begin|>, </sid>
_PREFIX = r"[A-Za-z]+(?:_[A-Za-z]+)*(?:_?\d+[_-]|[_-])?"  # a_, s_a_, sid_0_, L1-, a
_TOKEN = rf"(?:<\|?(?:{_PREFIX})?\d+\|?>|{_PREFIX}\d+\b)"
_TOKENS = rf"(?:{_TOKEN}{_GAP})+"
_TOKEN_SID = rf"^(?:{_TOKENS}|{_DELIMITER}{_GAP}{_TOKENS}{_DELIMITER})$"
_TOKEN_CODE = r"\d+(?=[|>,\s<]|$)"  # not the level number of <sid_0_12>
# Spreadsheets convert 1-5-3 to a date, so '/', '.' and zero-padded ISO dates are not SIDs.
_NUMERIC_SID = r"^(?!(19|20)\d\d-(0\d-\d\d|\d\d-0\d)$)\d+((\s*[-,_|;]\s*|\s+)\d+)*$"
_BRACKETS = r"(?s)^(?:\[(.*)\]|\((.*)\)|\{(.*)\})$"


def parse_sid(table: SourceTable, names: ItemColumns) -> tuple[Column, Column]:
    """Return the codes (null if invalid) and the raw value (null if absent) of `names.sid`."""
    if isinstance(names.sid, tuple):
        return _parse_sid_levels(table, names.sid)
    typed_column = find_optional_column(table, names, "sid")
    column, data_type = typed_column or (F.lit(None), T.NullType())
    if isinstance(data_type, T.StructType):
        raise InputError(
            f"Column '{names.sid}' of the items table is {data_type.simpleString()}. Set "
            "items.columns.sid to its field, or to a list of its fields in the order of the "
            f"levels, such as [{', '.join(f'{names.sid}.{name}' for name in data_type.names)}]."
        )
    if isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.IntegralType):
        codes = F.when(F.size(column) > 0, column)
        return codes, codes
    text = F.nullif(to_text(column), F.lit("[]"))
    return _parse_sid_text(text), text


def _parse_sid_text(text: Column) -> Column:
    unquoted = F.regexp_replace(text, r"""\.0+\b|['"]""", "")  # lists of floats, or of tokens
    body = F.trim(F.regexp_replace(unquoted, _BRACKETS, "$1$2$3"))
    code_pattern = (
        F.when(F.length(text) > _MAX_TEXT_LENGTH, None)
        .when(body.rlike(_NUMERIC_SID), r"\d+")
        .when(body.rlike(_TOKEN_SID), _TOKEN_CODE)
    )
    return F.regexp_extract_all(body, code_pattern, 0).try_cast("array<long>")


def _parse_sid_levels(table: SourceTable, names: tuple[str, ...]) -> tuple[Column, Column]:
    columns = [
        table.require_column(name, f"items.columns.sid[{level}]")[0]
        for level, name in enumerate(names)
    ]
    # pandas stores an integer column with nulls as floats, and the nulls as NaN.
    texts = F.array([F.nullif(to_text(column), F.lit("NaN")) for column in columns])
    # The last level may be a collision suffix, which only some items have.
    depth = F.when(F.get(texts, len(names) - 1).isNull(), len(names) - 1).otherwise(len(names))
    code_lists = F.transform(F.slice(texts, 1, depth), _parse_sid_text)
    codes = F.transform(code_lists, lambda codes: F.when(F.size(codes) == 1, F.get(codes, 0)))
    has_codes = F.size(F.array_compact(texts)) > 0
    return F.when(has_codes, codes), F.when(has_codes, texts.cast("string"))


def has_collision_suffixes(items: DataFrame, depth: int) -> bool:
    """Return whether the last of `depth` codes only distinguishes `items` whose other codes match.

    If not, the shorter SIDs are truncated, or come from another tokenizer.
    """
    suffix = F.get(SID, depth - 1)
    groups = (
        items.where(F.col(SID).isNotNull())
        .groupBy(F.slice(SID, 1, depth - 1))
        .agg(
            F.count(suffix).alias("long"),
            F.count_if(suffix.isNull()).alias("short"),
            F.min(suffix).alias("first_suffix"),
        )
    )
    long, short, first_suffix = F.col("long"), F.col("short"), F.col("first_suffix")
    is_collision, is_lone = (long > 0) & (long + short > 1), (long == 1) & (short == 0)
    [summary] = groups.agg(
        F.sum(short).alias("short_count"),
        F.count_if(is_collision).alias("collision_count"),
        F.count_if(is_collision & (short == 0)).alias("fully_suffixed_count"),
        F.count_if(is_collision & (short == 1)).alias("all_but_first_count"),
        F.count_if(is_lone).alias("lone_count"),
        F.count_if(is_lone & (first_suffix > _MAX_PAIR_SUFFIX)).alias("large_lone_count"),
        F.min(F.when(is_collision, first_suffix)).alias("min_suffix"),
        F.min(F.when(short == 1, first_suffix)).alias("min_all_but_first_suffix"),
    ).collect()
    # Tokenizers give the suffix either to all items of each collision, or to all but the first.
    # Removing items leaves a lone suffix or, in the second notation, a fully suffixed collision.
    incomplete_count = summary.lone_count
    if summary.fully_suffixed_count < summary.collision_count:
        incomplete_count += summary.fully_suffixed_count
        is_majority = 2 * summary.all_but_first_count >= summary.collision_count
        if not is_majority or summary.min_all_but_first_suffix > summary.min_suffix:
            return False
    # A large last code with no collision is more likely a level of the codebooks than a counter.
    has_counters = summary.large_lone_count <= summary.collision_count
    return bool(has_counters and incomplete_count < summary.short_count)


def append_missing_suffixes(items: DataFrame, depth: int) -> DataFrame:
    """Extend the shorter SIDs of `items` to `depth` codes, with 0.

    The result may collide with a source SID. An unused code would change as items are added.
    """
    is_short = F.size(SID) < depth
    return items.withColumn(SID, F.when(is_short, F.array_append(SID, 0)).otherwise(F.col(SID)))
