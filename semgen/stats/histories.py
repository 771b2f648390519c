"""Each user's latest clicks and seen items, for training and for recall."""

from collections.abc import Collection

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from semgen.core.history_schema import EVENT_FEATURES, encode_event
from semgen.spark.columns import (
    EVENT,
    EVENT_BITS,
    FEATURE_PREFIX,
    HISTORY,
    ID_ORDERED_HISTORY,
    ITEM,
    LAST_CLICK,
    SEEN,
    SEEN_EVENTS,
    SID,
    TIE_ORDER,
    TS,
    USER_ID,
)
from semgen.stats.windows import exclude_users

_RANK, _ID_ORDERED_RANK = "rank", "id_ordered_rank"


def list_order_columns(*, by_item_id: bool = False) -> list[str]:
    """Return the columns that order a user's clicks, oldest first.

    `by_item_id` selects the order of a model whose properties have `orders_ties_by_item_id`.
    """
    return [TS, ITEM] if by_item_id else [TS, TIE_ORDER, ITEM]


def build_histories(
    clicks: DataFrame,
    items: DataFrame,
    length: int,
    *,
    id_ordered_length: int = 0,
    event_types: Collection[str] = (),
    outlier_ids: Collection[object] = (),
) -> DataFrame:
    """Aggregate `clicks` on `items` that have a SID into one row for each user.

    The columns are user_id, those of `group_histories` for `length`, seen (the distinct items) and
    last_click (the latest ts).

    `id_ordered_length` is the length of a history with ties in item ID order. It replaces the
    history if `length` is 0, and otherwise is the column id_ordered_history. `event_types` adds
    seen_events: the distinct (item, event) pairs, packed, with event 0 for any other type.
    `outlier_ids` are users with too many clicks for one task. They don't change the result.
    """
    aggregates = [F.collect_set(ITEM).alias(SEEN), F.max(TS).alias(LAST_CLICK)]
    clicks = filter_clicks_with_sid(clicks, items)
    if outlier_ids:
        clicks = _reduce_outlier_clicks(clicks, outlier_ids, max(length, id_ordered_length))
    if length and id_ordered_length:
        clicks = clicks.withColumn(_ID_ORDERED_RANK, _rank_clicks(by_item_id=True))
        events = _collect_latest_events(_ID_ORDERED_RANK, id_ordered_length)
        aggregates.append(events[ITEM].alias(ID_ORDERED_HISTORY))
    if event_types:
        is_named = F.col(EVENT).isin(*sorted(map(encode_event, event_types)))
        event = F.when(is_named, F.col(EVENT)).otherwise(0)
        pair = F.shiftleft(F.col(ITEM).cast("long"), EVENT_BITS) + event
        aggregates.append(F.collect_set(pair).alias(SEEN_EVENTS))
    return group_histories(clicks, length or id_ordered_length, *aggregates, by_item_id=not length)


def filter_clicks_with_sid(clicks: DataFrame, items: DataFrame) -> DataFrame:
    """Drop the `clicks` on those `items` whose SID is null."""
    without_sid = F.broadcast(items.where(F.col(SID).isNull()).select(ITEM))
    return clicks.join(without_sid, ITEM, "left_anti")


def group_histories(
    clicks: DataFrame, length: int, *aggregates: Column, by_item_id: bool = False
) -> DataFrame:
    """Return each user_id of `clicks` with its latest `length` clicks, and with `aggregates`.

    The clicks are aligned arrays, oldest first, in the columns of `get_history_types`.
    `by_item_id` is as in `list_order_columns`.

    The ranking spills to disk, so a user with millions of clicks can't exhaust memory. `max_by`
    is bounded too, but it copies `length` values for each user, however few clicks they have.
    """
    events = _collect_latest_events(_RANK, length)  # Spark computes it once for all columns.
    columns = [
        events[source].cast(sql_type).alias(name)
        for source, (name, sql_type) in zip(
            _list_event_columns(), get_history_types().items(), strict=True
        )
    ]
    ranked = clicks.withColumn(_RANK, _rank_clicks(by_item_id=by_item_id))
    return ranked.groupBy(USER_ID).agg(*columns, *aggregates)


def _reduce_outlier_clicks(
    clicks: DataFrame, outlier_ids: Collection[object], length: int
) -> DataFrame:
    """Keep the latest `length` clicks of `outlier_ids`, and their seen items as rows without ts.

    Spark applies both reductions before the shuffle.
    """
    rows = clicks.where(F.col(USER_ID).isin(*outlier_ids))
    rank = F.rank().over(Window.partitionBy(USER_ID).orderBy(F.desc(TS)))  # It keeps all ties.
    latest = rows.withColumn(_RANK, rank).where(F.col(_RANK) <= length).drop(_RANK)
    seen = rows.select(USER_ID, ITEM, EVENT).distinct()
    reduced = latest.unionByName(seen, allowMissingColumns=True)
    return exclude_users(clicks, outlier_ids).unionByName(reduced)


def _list_event_columns() -> list[str]:
    return [ITEM, *(feature.name for feature in EVENT_FEATURES)]


def _rank_clicks(*, by_item_id: bool) -> Column:
    """Number each user's clicks from the latest. The features order those on one item at a time."""
    order = dict.fromkeys([*list_order_columns(by_item_id=by_item_id), *_list_event_columns()])
    return F.row_number().over(Window.partitionBy(USER_ID).orderBy(*map(F.desc, order)))


def _collect_latest_events(rank: str, length: int) -> Column:
    is_kept = (F.col(rank) <= length) & F.isnotnull(TS)
    event = F.when(is_kept, F.struct(rank, *_list_event_columns()))
    return F.sort_array(F.collect_list(event), asc=False)


def get_history_types() -> dict[str, str]:
    """Return the Spark type of each history column, by name."""
    features = {
        FEATURE_PREFIX + feature.name: f"array<{feature.sql_type}>" for feature in EVENT_FEATURES
    }
    return {HISTORY: "array<int>", **features}
