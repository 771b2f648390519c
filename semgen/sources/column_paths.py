"""Resolves a column name, which may be a dotted path into a nested column."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

_TYPE_SUFFIX = re.compile(r":(token|float)(_seq)?$")  # of RecBole's headers: item_id:token
_ELEMENT = "_semgen_element"


class Step(NamedTuple):
    """One level of a path. An `entry` is an element of an array of `key`, `value` structs."""

    kind: Literal["field", "elements", "key", "entry", "json", "variant"]
    name: str = ""


@dataclass(frozen=True)
class ColumnPath:
    """The steps from a row to a value of `data_type`. The first is a top-level field."""

    steps: tuple[Step, ...]
    data_type: T.DataType

    @property
    def is_repeated(self) -> bool:
        """Whether the path passes through an array, and so selects an array of `data_type`."""
        return Step("elements") in self.steps

    @property
    def is_in_schema(self) -> bool:
        """Whether the schema shows that the path exists. If not, only the rows can."""
        return all(step.kind in ("field", "elements") for step in self.steps)

    def select(self) -> Column:
        """Return the value, or the array of non-null values if the path is repeated."""
        return _apply_steps(quote_column(self.steps[0].name), self.steps[1:])

    def prepend(self, *steps: Step) -> ColumnPath:
        """Return a copy that starts with `steps`."""
        return ColumnPath((*steps, *self.steps), self.data_type)


class AmbiguousNameError(ValueError):
    """Several fields match a name. `args` has their names."""


def quote_column(name: str) -> Column:
    """Return the column `name`, which may contain dots or backticks."""
    return F.col(_quote_name(name))


def _quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def normalize_column_name(name: str) -> str:
    """Return `name` case-folded, without word separators and without a type suffix."""
    return re.sub(r"[\s_.-]", "", _TYPE_SUFFIX.sub("", name)).casefold()


def find_path(data_type: T.DataType, name: str) -> ColumnPath | None:
    """Return the path that the dotted `name` describes in a value of `data_type`, or None."""
    if not name:
        return ColumnPath((), data_type)
    key, _, remainder = name.partition(".")
    path: ColumnPath | None = None
    if isinstance(data_type, T.StructType):
        path = _find_struct_path(data_type, name)
    elif isinstance(data_type, T.ArrayType):
        element = data_type.elementType
        if path := find_path(element, name):
            path = path.prepend(Step("elements"))
        elif isinstance(element, T.StructType) and element.names == ["key", "value"]:
            path = find_path(element["value"].dataType, remainder)
            path = path and path.prepend(Step("entry", key))
    elif isinstance(data_type, T.MapType) and isinstance(data_type.keyType, T.StringType):
        path = find_path(data_type.valueType, remainder)
        path = path and path.prepend(Step("key", key))
    elif isinstance(data_type, T.StringType):
        path = ColumnPath((Step("json", name),), T.StringType())
    elif isinstance(data_type, T.VariantType):
        path = ColumnPath((Step("variant"), Step("json", name)), T.StringType())
    return path


def _find_struct_path(struct: T.StructType, name: str) -> ColumnPath | None:
    """Prefer a field of exactly `name`, then a nested field, then another spelling of `name`."""
    nested_path = None
    for dot in re.finditer(r"\.", name) if name not in struct.names else ():
        parent = _match_field(struct, name[: dot.start()])
        if parent and (path := find_path(parent.dataType, name[dot.end() :])):
            nested_path = path.prepend(Step("field", parent.name))
    if nested_path and nested_path.steps[-1].kind != "json":
        return nested_path
    field = _match_field(struct, name)
    return ColumnPath((Step("field", field.name),), field.dataType) if field else nested_path


def _match_field(struct: T.StructType, name: str) -> T.StructField | None:
    normalized = normalize_column_name(name)
    matches = [field for field in struct if field.name == name] or [
        field for field in struct if normalize_column_name(field.name) == normalized
    ]
    if len(matches) > 1:
        raise AmbiguousNameError(*(field.name for field in matches))
    return matches[0] if matches else None


def _apply_steps(column: Column, steps: Sequence[Step]) -> Column:
    if not steps:
        return column
    step, remaining_steps = steps[0], steps[1:]
    match step.kind:
        case "elements":
            values = F.array_compact(
                F.transform(column, lambda element: _apply_steps(element, remaining_steps))
            )
            return F.flatten(values) if step in remaining_steps else values
        case "entry":
            value = F.get(F.filter(column, lambda entry: entry["key"] == step.name), 0)["value"]
        case "variant":
            value = F.to_json(column)
        case "json":
            keys = "".join(f"['{key}']" for key in step.name.split("."))
            value = F.get_json_object(column, f"${keys}")
        case _:
            value = column[step.name]
    return _apply_steps(value, remaining_steps)


def list_leaf_names(data_type: T.DataType, prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of each field of `data_type` that contains no struct."""
    while isinstance(data_type, T.ArrayType):
        data_type = data_type.elementType
    if not isinstance(data_type, T.StructType):
        yield prefix.removesuffix(".")
        return
    for field in data_type:
        yield from list_leaf_names(field.dataType, f"{prefix}{field.name}.")


def explode_arrays(rows: DataFrame, name: str, keep_empty: bool) -> DataFrame:
    """Give each element of the arrays on the path `name` its own row, in the array's column.

    With `keep_empty`, an empty array gives one row with a null.
    """
    path = find_path(rows.schema, name)
    if path is None or not (path.is_repeated or isinstance(path.data_type, T.ArrayType)):
        return rows
    steps = path.steps[: path.steps.index(Step("elements"))] if path.is_repeated else path.steps
    if any(step.kind != "field" for step in steps):
        return rows
    explode = F.explode_outer if keep_empty else F.explode
    root_name, *field_names = (step.name for step in steps)
    value = F.col(_ELEMENT)
    if field_names:
        value = quote_column(root_name).withField(".".join(map(_quote_name, field_names)), value)
    columns = [
        value.alias(root_name, metadata=field.metadata)
        if field.name == root_name
        else quote_column(field.name)
        for field in rows.schema
    ]
    array = _apply_steps(quote_column(root_name), steps[1:])
    exploded = rows.select("*", explode(array).alias(_ELEMENT)).select(columns)
    return explode_arrays(exploded, name, keep_empty)
