"""The statistics, as native Spark expressions: DataFrame in, DataFrame out."""
