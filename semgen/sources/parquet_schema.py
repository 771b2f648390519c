"""Derives a Spark read schema from a Parquet footer, for files whose schema Spark rejects."""

import base64
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.sources.float16 import decode_float16
from semgen.sources.unreadable_columns import REPEATED_NAME

_MAX_DECIMAL_PRECISION = 38
_SIGNED_TYPES = {8: T.ByteType(), 16: T.ShortType(), 32: T.IntegerType(), 64: T.LongType()}
_PLAIN_TYPES = {
    "BOOLEAN": T.BooleanType(),
    "INT32": T.IntegerType(),
    "INT64": T.LongType(),
    "FLOAT": T.FloatType(),
    "DOUBLE": T.DoubleType(),
    "BYTE_ARRAY": T.BinaryType(),
}


@dataclass(frozen=True)
class ReadType:
    """The type that Spark reads a value as, and the conversion to apply afterwards, if any."""

    data_type: T.DataType
    convert: Callable[[Column], Column] | None = None


@dataclass(frozen=True)
class FooterColumn:
    """How to read a top-level column."""

    read_type: ReadType | None  # None if no part of the column is readable
    unreadable: dict[str, str]  # the reason, by dotted name
    is_zone_unknown: bool  # It has INT96 times that may be UTC or local.


def list_footer_columns(footer: pq.FileMetaData, binary_as_text: bool) -> dict[str, FooterColumn]:
    """Return the columns of `footer` by name. `binary_as_text` is Spark's `binaryAsString`."""
    # Only the stored Arrow schema has the time zone of an INT96 column.
    encoded_schema = (footer.metadata or {}).get(b"ARROW:schema")
    if encoded_schema:
        schema = pa.ipc.read_schema(pa.BufferReader(base64.b64decode(encoded_schema)))
    else:
        schema = footer.schema.to_arrow_schema()
    converter = _TypeConverter(footer, binary_as_text)
    repeated_names = _find_repeated_names(schema)
    columns: dict[str, FooterColumn] = {}
    for field in schema:
        converter.unreadable, converter.has_local_int96 = {}, False
        read_type = converter.convert_field(field, field.name, repeated_names)
        is_zone_unknown = converter.has_local_int96 and not encoded_schema
        columns[field.name] = FooterColumn(read_type, converter.unreadable, is_zone_unknown)
    return columns


def _find_repeated_names(fields: Iterable[pa.Field]) -> set[str]:
    counts = Counter(field.name.lower() for field in fields)
    return {name for name, count in counts.items() if count > 1}


class _TypeConverter:
    """Visits Arrow fields depth first, which is the order of the footer's leaf columns."""

    def __init__(self, footer: pq.FileMetaData, binary_as_text: bool) -> None:
        self._leaves = iter(footer.schema)
        self._is_from_spark = b"org.apache.spark.version" in (footer.metadata or {})
        self._binary_as_text = binary_as_text
        self.unreadable: dict[str, str] = {}
        self.has_local_int96 = False

    def convert_field(
        self, field: pa.Field, path: str, repeated_names: set[str]
    ) -> ReadType | None:
        """Return how to read `field`, whose dotted name is `path`, or None if it is unreadable."""
        read_type = self._convert_type(field.type, path)
        if field.name.lower() in repeated_names:
            self.unreadable[path] = REPEATED_NAME
            return None
        if read_type is None:
            self.unreadable.setdefault(path, next(reversed(self.unreadable.values())))
        return read_type

    def _convert_type(self, arrow_type: pa.DataType, path: str) -> ReadType | None:
        if isinstance(arrow_type, pa.BaseExtensionType):
            arrow_type = arrow_type.storage_type
        if pa.types.is_struct(arrow_type):
            return self._convert_struct(arrow_type, path)
        if pa.types.is_map(arrow_type):
            key = self._convert_type(arrow_type.key_type, path)
            value = self._convert_type(arrow_type.item_type, path)
            return _build_map_type(key, value) if key and value else None
        if arrow_type.num_fields:  # any kind of list
            element = self._convert_type(arrow_type.value_type, path)
            return _build_array_type(element) if element else None
        leaf = next(self._leaves)
        if (read_type := self._convert_leaf(leaf, arrow_type)) is None:
            type_name = (
                leaf.physical_type if leaf.logical_type.type == "NONE" else leaf.logical_type
            )
            self.unreadable[path] = (
                f"Spark doesn't support its Parquet type, {type_name}. Write it as text, "
                "integers, floats or timestamps."
            )
        return read_type

    def _convert_struct(self, struct: pa.StructType, path: str) -> ReadType | None:
        repeated_names = _find_repeated_names(struct)
        children = {
            field.name: read_type
            for field in struct
            if (read_type := self.convert_field(field, f"{path}.{field.name}", repeated_names))
        }
        if not children:
            return None

        def convert(column: Column) -> Column:
            values = (
                (child.convert(column[name]) if child.convert else column[name]).alias(name)
                for name, child in children.items()
            )
            return F.when(column.isNotNull(), F.struct(*values))

        fields = [T.StructField(name, child.data_type) for name, child in children.items()]
        has_conversion = any(child.convert for child in children.values())
        return ReadType(T.StructType(fields), convert if has_conversion else None)

    def _convert_leaf(self, leaf: pq.ColumnSchema, arrow_type: pa.DataType) -> ReadType | None:
        match leaf.physical_type, json.loads(leaf.logical_type.to_json()):
            case "INT96", _ if self._is_from_spark or getattr(arrow_type, "tz", None):
                return ReadType(T.TimestampType())
            case "INT96", _:
                self.has_local_int96 = True
                return ReadType(T.TimestampType(), lambda time: _to_local_time(F.unix_micros(time)))
            case _, {"Type": "Timestamp", "timeUnit": "nanoseconds", "isAdjustedToUTC": is_utc}:
                to_time = F.timestamp_micros if is_utc else _to_local_time
                return ReadType(T.LongType(), lambda nanos: to_time(_to_micros(nanos)))
            case _, {"Type": "Timestamp", "isAdjustedToUTC": is_utc}:
                return ReadType(T.TimestampType() if is_utc else T.TimestampNTZType())
            case _, {"Type": "Date"}:
                return ReadType(T.DateType())
            case _, {"Type": "Decimal"} if leaf.precision <= _MAX_DECIMAL_PRECISION:
                return ReadType(T.DecimalType(leaf.precision, leaf.scale))
            case _, {"Type": "Int", "bitWidth": bit_width, "isSigned": is_signed}:
                signed_width = bit_width if is_signed else 2 * bit_width
                return ReadType(_SIGNED_TYPES.get(signed_width, T.DecimalType(20, 0)))
            case _, {"Type": "String" | "Enum" | "JSON"}:
                return ReadType(T.StringType())
            case _, {"Type": "UUID"}:
                return ReadType(T.BinaryType(), _format_uuid)
            case _, {"Type": "Float16"}:
                return ReadType(T.BinaryType(), decode_float16)
            case "BYTE_ARRAY", {"Type": "None"} if self._binary_as_text:
                return ReadType(T.StringType())
            case physical_type, {"Type": "None" | "Null"} if physical_type in _PLAIN_TYPES:
                return ReadType(_PLAIN_TYPES[physical_type])
        return None


def _build_array_type(element: ReadType) -> ReadType:
    data_type = T.ArrayType(element.data_type)
    if (convert := element.convert) is None:
        return ReadType(data_type)
    return ReadType(data_type, lambda array: F.transform(array, convert))


def _build_map_type(key: ReadType, value: ReadType) -> ReadType:
    data_type = T.MapType(key.data_type, value.data_type)
    if (convert := value.convert) is None:
        return ReadType(data_type)
    return ReadType(data_type, lambda pairs: F.transform_values(pairs, lambda _, v: convert(v)))


def _format_uuid(value: Column) -> Column:
    return F.regexp_replace(F.lower(F.hex(value)), r"^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


def _to_micros(nanos: Column) -> Column:
    # Other files in the directory may store the column in a coarser unit.
    return (
        F.when(F.abs(nanos / 1e17) >= 1, F.call_function("div", nanos, F.lit(1000)))
        .when(F.abs(nanos / 1e14) >= 1, nanos)
        .otherwise(nanos * 1000)
    )


def _to_local_time(micros: Column) -> Column:
    return F.timestamp_add("MICROSECOND", micros, F.expr("TIMESTAMP_NTZ'1970-01-01'"))
