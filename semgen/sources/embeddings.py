"""Reads and checks the item table's embedding column."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.errors import InputError
from semgen.sources.labels import to_text
from semgen.sources.tables import TEXT, SourceTable, translate_read_errors
from semgen.spark.columns import ITEM_ID

_MAX_MAGNITUDE = 1e15  # so that sums of squares stay finite in float32
_VECTOR_FIELDS = {"type", "size", "indices", "values"}  # of a Spark ML vector
_SPARSE_TYPE = 0
_MAX_SPARSE_WIDTH = 8192  # The driver holds up to tokenize.max_sample_items dense vectors.


def parse_embedding(table: SourceTable, name: str) -> Column:
    """Parse column `name` of `table` as an array of floats.

    An element that can't be parsed is null. The array is null if the item has no embedding.
    """
    column, data_type = table.require_column(name, "items.columns.embedding")
    if isinstance(data_type, T.UserDefinedType):
        column, data_type = F.unwrap_udt(column), data_type.sqlType()
    if isinstance(data_type, T.StructType) and set(data_type.names) == _VECTOR_FIELDS:
        column = _densify_vector(column)
    elif isinstance(data_type, TEXT):
        text = to_text(F.regexp_replace(column, r"^\s*[\[({]\s*|\s*[\])}]\s*$", ""))
        column = F.split(text, r"\s*,\s*|\s+")
    elif not (
        isinstance(data_type, T.ArrayType)
        and isinstance(data_type.elementType, T.NumericType | TEXT)
    ):
        raise InputError(
            f"Column '{name}' of the items table is {data_type.simpleString()}. Set "
            "items.columns.embedding to an array of numbers, a Spark ML vector, or text such as "
            "[0.1, -0.2]."
        )
    return F.when(F.size(column) > 0, column.try_cast("array<float>"))


def _densify_vector(vector: Column) -> Column:
    """Return the elements of `vector`, the struct of a dense or sparse Spark ML vector.

    `vector_to_array` rejects the plain struct, which is what every writer but Spark leaves.
    """
    values, size = vector["values"].try_cast("array<double>"), vector["size"].cast("int")

    def get_element(_: Column, index: Column) -> Column:
        position = F.array_position(vector["indices"].cast("array<int>"), index).cast("int")
        return F.when(position > 0, F.get(values, position - 1)).otherwise(0.0)

    too_wide = F.raise_error(
        f"A sparse vector has over {_MAX_SPARSE_WIDTH:,} dimensions. Reduce them, as with PCA."
    )
    return (
        F.when(vector["type"] != _SPARSE_TYPE, values)
        .when(size > _MAX_SPARSE_WIDTH, too_wide)
        .otherwise(F.transform(F.array_repeat(F.lit(0), size), get_element))
    )


def validate_embeddings(vectors: DataFrame) -> int:
    """Validate `vectors` (`item_id`, `vector`), and return their common dimension."""
    is_valid = F.forall("vector", lambda value: value.isNotNull() & (F.abs(value) < _MAX_MAGNITUDE))
    by_width = F.struct(F.size("vector").alias("width"), ITEM_ID)
    with translate_read_errors("items"):
        [(invalid_item_id, shortest, longest)] = vectors.agg(
            F.min(F.when(~is_valid, F.col(ITEM_ID))), F.min(by_width), F.max(by_width)
        ).collect()
    if invalid_item_id is not None:
        raise InputError(
            f"The embedding of item '{invalid_item_id}' holds something other than finite numbers "
            "below 1e15. Fix it, or set it to null."
        )
    if shortest.width != longest.width:
        raise InputError(
            f"The embeddings are of mixed length: item '{shortest.item_id}' has {shortest.width} "
            f"numbers and item '{longest.item_id}' has {longest.width}. Make them with one model."
        )
    return longest.width
