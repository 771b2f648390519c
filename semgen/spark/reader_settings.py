"""The Spark settings that the results of the file readers depend on."""

NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
INT96_AS_TIME = "spark.sql.parquet.int96AsTimestamp"
READER_SETTINGS = {
    NANOS_AS_LONG: "true",
    INT96_AS_TIME: "true",
    # Only the vectorized reader reads float16 as bytes.
    "spark.sql.parquet.enableVectorizedReader": "true",
    "spark.sql.parquet.enableNestedColumnVectorizedReader": "true",
    "spark.sql.csv.filterPushdown.enabled": "false",  # so that every row is validated
    "spark.sql.legacy.javaCharsets": "true",  # cp1252, GBK and the like
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.variable.substitute": "false",  # so that ${...} in a path is not expanded
}
