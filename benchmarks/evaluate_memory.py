"""Measures the driver's peak memory while `evaluate` scores `--users` simulated users."""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from semgen import api
from semgen.demo import tour

OVERRIDES = [
    "train.max_steps=50",
    "pools={main: {k: 10, beam: 10}}",
    "evaluate.gammas=[]",
]


def build_clicks(spark: SparkSession, demo_directory: str, user_count: int) -> DataFrame:
    """Copy the demo's users who have a held-out click under new IDs, to reach `user_count`."""
    clicks = spark.read.parquet(f"{demo_directory}/simulated_clicks.parquet")
    is_held_out = F.col("ts") >= F.lit(f"{tour.DATE}T00:00:00Z")
    users = clicks.where(is_held_out).select("user_id").distinct()
    copies = spark.range(-(-user_count // users.count())).withColumnRenamed("id", "copy")
    items = spark.read.parquet(f"{demo_directory}/simulated_items.parquet")
    item_ids = items.toPandas().item_id.tolist()
    random_item = F.element_at(F.lit(item_ids), (F.rand() * len(item_ids)).cast("int") + 1)
    return (
        copies.crossJoin(F.broadcast(clicks.join(users, "user_id")))
        .withColumn("user_id", F.xxhash64("user_id", "copy"))
        # A third of the clicks get a random item, so that the histories are distinct.
        .withColumn("item_id", F.when(F.rand() < 1 / 3, random_item).otherwise(F.col("item_id")))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, required=True)
    parser.add_argument("--heap", default="2g", help="of the JVM, which also runs the executor")
    options = parser.parse_args()
    spark = api.start_session({"spark.driver.memory": options.heap})
    with tempfile.TemporaryDirectory() as directory:
        config_path = tour.create_demo(Path(directory))
        api.train(spark, api.load_config(config_path, OVERRIDES), tour.DATE)
        build_clicks(spark, directory, options.users).write.parquet(f"{directory}/copied_clicks")
        config = api.load_config(config_path, [*OVERRIDES, "clicks.source=copied_clicks"])
        started = time.perf_counter()
        evaluation = api.evaluate(spark, config, tour.DATE, out=Path(directory, "out"))
    result = {
        "users": evaluation.metrics["main"]["users"],
        "python_peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "seconds": round(time.perf_counter() - started),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
