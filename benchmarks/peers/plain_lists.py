"""The minimal Spark work of `semgen recall`: a read of the clicks and a Delta write of the lists.

spark-submit runs this file, so it imports nothing from the repository.
"""

import sys
import time
from pathlib import Path

from pyspark.sql import SparkSession

LOADING_SECONDS_FILE = "loading_seconds"


def read_clicks_and_write_lists(
    spark: SparkSession, clicks_path: str, lists_path: str, output_directory: str
) -> None:
    """Also write the time taken to cache the lists to `output_directory`, to be subtracted."""
    spark.read.parquet(clicks_path).write.format("noop").mode("overwrite").save()
    lists = spark.read.parquet(lists_path).cache()
    started = time.perf_counter()
    lists.count()
    loading_seconds = time.perf_counter() - started
    lists.write.format("delta").save(f"{output_directory}/lists")
    lists.unpersist()
    Path(output_directory, LOADING_SECONDS_FILE).write_text(str(loading_seconds))


if __name__ == "__main__":
    read_clicks_and_write_lists(SparkSession.builder.getOrCreate(), *sys.argv[1:])
