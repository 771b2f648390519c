"""Finds the items co-clicked with a new item, from which click-based codebooks encode it."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from semgen.sources.clicks import ClickLog
from semgen.spark.columns import ITEM, SID, USER_ID
from semgen.stats.histories import list_order_columns

MAX_CLICK_DISTANCE = 15  # between two clicks of one user that count as neighbours
MAX_NEIGHBOURS = 50
MAX_OUTLIER_CLICKS = 10_000  # above which only an outlier's first click on each item is read


def select_neighbour_clicks(clicks: ClickLog) -> DataFrame:
    """Return the rows of `clicks` for `find_neighbours`. An item's only click may be an outlier's.

    One task sorts all rows of a user, so those of an outlier are limited to `MAX_OUTLIER_CLICKS`
    or the number of items.
    """
    columns = [USER_ID, *list_order_columns()]
    if not clicks.outliers:
        return clicks.rows.select(columns)
    rows = clicks.all_rows.where(F.col(USER_ID).isin([user.user_id for user in clicks.outliers]))
    counts = rows.groupBy(USER_ID).count()
    heavy_users = F.broadcast(counts.where(F.col("count") > MAX_OUTLIER_CLICKS))
    first_clicks = (
        rows.join(heavy_users, USER_ID, "left_semi")
        .groupBy(USER_ID, ITEM)
        .agg(F.min(F.struct(*list_order_columns())).alias("first"))
        .select(USER_ID, "first.*")
    )
    complete_histories = rows.join(heavy_users, USER_ID, "left_anti").select(columns)
    return clicks.rows.select(columns).union(complete_histories).union(first_clicks)


def find_neighbours(clicks: DataFrame, items: DataFrame, sids: DataFrame) -> DataFrame:
    """Return a row for each of `items` that has a neighbour in `clicks` with a SID in `sids`.

    The columns are item, sids (those of its top neighbours by weight, concatenated) and weights.
    """
    items = F.broadcast(items.select(ITEM))
    users = clicks.join(items, ITEM, "left_semi").select(USER_ID)
    # A window spills to disk, so it can cover every click of even the heaviest user.
    history = Window.partitionBy(USER_ID).orderBy(*list_order_columns())
    neighbours = [
        F.struct(
            shift(ITEM, distance).over(history).alias("neighbour"),
            F.lit(1 / distance).alias("weight"),
        )
        for distance in range(1, MAX_CLICK_DISTANCE + 1)
        for shift in (F.lag, F.lead)
    ]
    pairs = (
        clicks.join(users, USER_ID, "left_semi")
        .select(USER_ID, ITEM, F.array(neighbours).alias("neighbours"))
        .join(items, ITEM, "left_semi")
        .select(USER_ID, ITEM, F.inline("neighbours"))
        .groupBy(USER_ID, ITEM, "neighbour")
        # Each user counts once for a pair, so that a bot can't determine an item's SID.
        .agg(F.max("weight").alias("weight"))
        .groupBy(ITEM, "neighbour")
        # Rounding makes equal sums tie, whatever the summation order.
        .agg(F.round(F.sum("weight"), 6).alias("weight"))
        .join(sids.select(F.col(ITEM).alias("neighbour"), SID), "neighbour", "inner")
    )
    top = F.max_by(F.struct(SID, "weight"), F.struct("weight", "neighbour"), MAX_NEIGHBOURS)
    return (
        pairs.groupBy(ITEM)
        .agg(top.alias("top"))
        .select(ITEM, F.flatten("top.sid").alias("sids"), F.col("top.weight").alias("weights"))
    )
