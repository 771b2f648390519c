"""Times Spark ALS's `recommendForUserSubset` on a shop's clicks, without the time to fit it."""

from pyspark.ml.recommendation import ALS
from pyspark.sql import functions as F

from benchmarks.support.sessions import get_session
from benchmarks.support.shop import Shop
from benchmarks.support.timing import measure_seconds

_RANK, _K = 32, 100
_USER_COUNT = 4096  # ALS's block size


def measure_als_recall(shop: Shop) -> dict[str, float]:
    """Return the users per second of top-100 lists over every item of `shop`, on all cores.

    The time doesn't depend on the factors' values, so ALS is fitted to one click of each item.
    """
    spark = get_session()
    item_count = spark.read.parquet(str(shop.directory / "items.parquet")).count()
    ratings = spark.range(item_count).select(
        (F.col("id") % _USER_COUNT).alias("user"),
        F.col("id").alias("item"),
        F.lit(1).alias("rating"),
    )
    cores = spark.sparkContext.defaultParallelism
    model = ALS(
        rank=_RANK, maxIter=1, implicitPrefs=True, numUserBlocks=1, numItemBlocks=cores
    ).fit(ratings)
    lists = model.recommendForUserSubset(spark.range(_USER_COUNT).toDF("user"), _K)
    seconds = measure_seconds(lists.write.format("noop").mode("overwrite").save)
    return {"rank": _RANK, "users": _USER_COUNT, "users_per_second": _USER_COUNT / seconds}
