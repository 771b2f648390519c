"""Embeddings as ML tools store them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql import types as T

from semgen.config import Config
from semgen.errors import InputError
from semgen.sources.embeddings import parse_embedding, validate_embeddings
from semgen.sources.float16 import decode_float16
from semgen.sources.tables import SourceTable, open_source
from semgen.spark.scope import SparkScope

VECTORS = [[0.5, 0.0, -2.25], None, [0.0, 0.0, 3.0]]


def read_vectors(spark, path, names):
    """Return the parsed values of each of the columns `names`, in item order."""
    config = Config(clicks={"source": "c"}, items={"source": str(path)}, output="o")
    with SparkScope(spark, config):
        table = open_source(spark, config.items, "items")
        vectors = [parse_embedding(table, name).alias(name) for name in names]
        rows = table.rows.select("item_id", *vectors).toArrow().sort_by("item_id")
    return rows.select(names).to_pydict()


@pytest.mark.parametrize("float_type", [pa.float16(), pa.float32(), pa.float64()], ids=str)
def test_lists_and_tensors_of_any_float_width(spark, tmp_path, float_type):
    lists = pa.array(VECTORS).cast(pa.list_(float_type))
    fixed_size = lists.cast(pa.list_(float_type, 3))
    columns = {
        "list": lists,
        "large_list": lists.cast(pa.large_list(float_type)),
        "fixed_size": fixed_size,
        "tensor": pa.ExtensionArray.from_storage(
            pa.fixed_shape_tensor(float_type, [3]), fixed_size
        ),
    }
    pq.write_table(pa.table({"item_id": [1, 2, 3], **columns}), tmp_path / "items.parquet")
    vectors = read_vectors(spark, tmp_path / "items.parquet", list(columns))
    assert vectors == dict.fromkeys(columns, VECTORS)


def test_every_float16_value_is_decoded_exactly(spark):
    halves = np.arange(1 << 16, dtype="<u2").view("<f2")
    rows = spark.createDataFrame(pa.table({"bytes": [*(half.tobytes() for half in halves), None]}))
    [decoded] = rows.select(decode_float16(F.col("bytes"))).toArrow().columns
    np.testing.assert_array_equal(decoded[:-1].to_numpy(), halves.astype(np.float32))
    assert decoded[-1].as_py() is None


def test_dense_and_sparse_spark_ml_vectors(spark, tmp_path):
    schema = T.StructType().add("item_id", T.LongType()).add("ml", VectorUDT())
    values = [Vectors.dense(VECTORS[0]), None, Vectors.sparse(3, {2: 3.0})]
    spark.createDataFrame(list(enumerate(values)), schema).write.parquet(str(tmp_path / "spark"))
    # Another tool keeps the struct, and drops Spark's type.
    table = pq.read_table(tmp_path / "spark").replace_schema_metadata()
    pq.write_table(table, tmp_path / "arrow.parquet")
    for name in ("spark", "arrow.parquet"):
        assert read_vectors(spark, tmp_path / name, ["ml"]) == {"ml": VECTORS}

    rows = spark.createDataFrame([(1, Vectors.sparse(1 << 18, {7: 1.0}))], schema)
    vector = parse_embedding(SourceTable("items", rows, "view", None), "ml").alias("vector")
    with pytest.raises(InputError, match="sparse vector has over 8,192 dimensions"):
        validate_embeddings(rows.select("item_id", vector))
