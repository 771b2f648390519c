"""The requests and the lists of pools with `seed: item`.

Between the two, an item's ID is in the column user_id, so the decoding stage is that of users.
"""

from collections.abc import Mapping

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.recall.requests import Arm, get_list_types
from semgen.spark.columns import (
    ALPHAS,
    AVAILABLE,
    FEATURE_PREFIX,
    HISTORY,
    ITEM,
    ITEM_ID,
    LAST_CLICK,
    SEEN,
    SID,
    TS,
    USER_ID,
)


def build_seed_requests(items: DataFrame, arms: Mapping[str, Arm], cutoff_micros: int) -> DataFrame:
    """Return a request in all `arms` for each available one of `items`.

    Its history is one click on the item, just before `cutoff_micros`.
    """
    time, no_s_niche = F.lit(cutoff_micros - 1).cast("long"), F.lit(None).cast("double")
    values = {HISTORY: F.col(ITEM), SEEN: F.col(ITEM), FEATURE_PREFIX + TS: time}
    return items.where(F.col(AVAILABLE) & F.col(SID).isNotNull()).select(
        F.col(ITEM_ID).alias(USER_ID),
        *(
            F.array(values.get(name, F.lit(0))).cast(sql_type).alias(name)
            for name, sql_type in get_list_types().items()
        ),
        time.alias(LAST_CLICK),
        F.array([arm.compute_alpha(no_s_niche) for arm in arms.values()]).alias(ALPHAS),
    )


def convert_to_item_lists(lists: DataFrame) -> DataFrame:
    """Return the `lists` that were decoded from seed requests, with the seed in item_id."""
    return lists.withColumnRenamed(USER_ID, ITEM_ID)


def build_empty_user_lists(lists: DataFrame, users: DataFrame) -> DataFrame:
    """Return no rows, with the columns of the decoded `lists` and the user_id type of `users`."""
    return lists.limit(0).withColumn(USER_ID, F.lit(None).cast(users.schema[USER_ID].dataType))
