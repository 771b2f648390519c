"""How much of what returning users click they have clicked before."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import ITEM, TS, USER_ID


def compute_repeat_share(clicks: DataFrame, start_micros: int) -> float | None:
    """Return the mean share of a user's distinct items from `start_micros` on that are repeats.

    The mean is over users with `clicks` on both sides of `start_micros`; None if there are none.
    """
    pairs = clicks.groupBy(USER_ID, ITEM).agg(
        (F.min(TS) < start_micros).alias("is_seen"), (F.max(TS) >= start_micros).alias("is_target")
    )
    repeat_count = F.count_if(F.col("is_seen") & F.col("is_target"))
    users = pairs.groupBy(USER_ID).agg(
        F.bool_or("is_seen").alias("is_returning"),
        F.try_divide(repeat_count, F.count_if("is_target")).alias("share"),
    )
    return users.where("is_returning").agg(F.avg("share")).collect()[0][0]
