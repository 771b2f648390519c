import pyarrow as pa


def create_frame(spark, rows, schema):
    """Create a DataFrame of `rows` with the DDL `schema` through Arrow, without a Python worker."""
    struct_type = (
        spark.range(0).selectExpr(f"cast(null as struct<{schema}>) as row").schema[0].dataType
    )
    columns = {name: [row[index] for row in rows] for index, name in enumerate(struct_type.names)}
    return spark.createDataFrame(pa.table(columns), struct_type)
