"""Infers the role of each source column from common column names."""

import re

from pyspark.sql import types as T

from semgen.sources.column_paths import normalize_column_name
from semgen.sources.tables import SourceTable

_COMMON_NAMES = {  # in order of preference
    "user_id": "user_id uid user customer_id member_id visitor_id buyer_id account_id client_id "
    "reviewer_id person_id query_id user_pseudo_id anonymous_id domain_userid distinct_id "
    "device_id network_userid session_id user_session",
    "item_id": "item_id product_id sku_id sku item product goods_id article_id listing_id "
    "parent_asin asin movie_id video_id content_id iid business_id book_id track_id stock_code",
    "ts": "ts timestamp event_time event_ts event_timestamp click_time click_ts clicked_at time "
    "datetime created_at unix_time unix_review_time derived_tstamp collector_tstamp",
    "event": "event event_type event_name action action_type behavior behavior_type se_action "
    "event_action interaction interaction_type activity activity_type type",
    "date_column": "dt ds event_date click_date date day",
    "sid": "sid semantic_id semantic_ids sids codes",
    "category": "category category_l2 category_2 cat2 category_path categories category_name "
    "category_id cat_id cate_id cat item_category",
    "available": "available is_available in_stock is_in_stock is_active active",
    "text": "text title item_name product_name name description",
    "embedding": "embedding embeddings item_embedding vector emb",
    "value": "value bid price",
    "diversity_category": "diversity_category",
}
_SID_LEVEL_NAME = re.compile(r"(?:sid|semanticid|code)(?:l|level)?(\d+)")
# Inside a struct, these describe the struct: seller.active, brand.name.
_GENERIC_NAMES = {"active", "codes", "date", "datetime", "day", "description", "name", "text"}
_GENERIC_NAMES |= {"time", "title", "type", "value"}


def list_candidate_columns(table: SourceTable, role: str) -> list[str]:
    """Return the columns of `table` whose names suggest `role`, the most likely first.

    Nested fields follow the top-level columns, and match by their path or by their own name.
    """
    common_names = [normalize_column_name(name) for name in _COMMON_NAMES[role].split()]
    ranks = {}
    # Outside Spark, a Spark ML vector is a struct.
    for name in table.leaf_names + (table.rows.columns if role == "embedding" else []):
        is_nested = name not in table.rows.columns
        spellings = {normalize_column_name(name)}
        if is_nested:
            spellings |= {normalize_column_name(name.rpartition(".")[2])} - _GENERIC_NAMES
        if indexes := [common_names.index(text) for text in spellings if text in common_names]:
            ranks[name] = (is_nested, min(indexes))
    return sorted(ranks, key=ranks.__getitem__)


def infer_column(table: SourceTable, role: str) -> str | None:
    """Return the name of the column of `table` that most likely has `role`, or None."""
    if candidates := list_candidate_columns(table, role):
        return candidates[0]
    if role == "ts":
        return _find_single_column(table, T.TimestampType, T.TimestampNTZType) or infer_column(
            table, "date_column"
        )
    if (role, table.key) != ("item_id", "items"):
        return None
    return next((name for name in table.rows.columns if normalize_column_name(name) == "id"), None)


def find_sid_level_columns(table: SourceTable) -> list[str]:
    """Return the columns of `table` such as sid_0, sid_1 and sid_2, ordered by level."""
    matches = {
        name: _SID_LEVEL_NAME.fullmatch(normalize_column_name(name.rpartition(".")[2]))
        or _SID_LEVEL_NAME.fullmatch(normalize_column_name(name))
        for name in table.leaf_names
    }
    levels = {name: int(match[1]) for name, match in matches.items() if match}
    return sorted(levels, key=levels.__getitem__) if len(levels) > 1 else []


def is_header_missing(table: SourceTable) -> bool:
    """Return whether `table` is a CSV whose header has a number or a date, and no item column."""
    has_value = any(name[:1].isdigit() for name in table.rows.columns)
    return table.format == "csv" and has_value and infer_column(table, "item_id") is None


def _find_single_column(table: SourceTable, *data_types: type[T.DataType]) -> str | None:
    names = [field.name for field in table.rows.schema if isinstance(field.dataType, data_types)]
    return names[0] if len(names) == 1 else None
