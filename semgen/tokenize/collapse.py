"""Refuses SIDs that would not distinguish the items."""

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.config.tokenize import DEFAULT_TEXT_MODEL, TokenizeConfig
from semgen.errors import InputError
from semgen.spark.columns import ITEM, ITEM_ID

SAMPLE_ITEM_COUNT = 3  # named in a message
# Up to this many items with equal codes can be the variants of one product.
MAX_VARIANTS_IN_FIT, MAX_VARIANTS_IN_EXTENSION = 10, 256
_MAX_IGNORED_TEXTS = 2  # so that one odd title doesn't refuse a small shop

_REMEDIES = {
    "embedding": "Check items.columns.embedding, and set placeholder vectors to null",
    "text": "Check items.columns.text, blank out placeholders, and remove boilerplate from the "
    "start of each text",
    "clicks": "Set items.columns.text or items.columns.embedding, or raise lookback_days",
}


def summarize_items(is_selected: Column) -> Column:
    """Aggregate the rows where `is_selected` to a struct of item_count and sample_ids."""
    item_id = F.when(is_selected, F.col(ITEM_ID))
    sample_ids = F.min_by(item_id.cast("string"), item_id, SAMPLE_ITEM_COUNT)
    return F.struct(F.count(item_id).alias("item_count"), sample_ids.alias("sample_ids"))


def format_item_ids(item_ids: list[object]) -> str:
    """Return `item_ids`, quoted, for a message."""
    return ", ".join(f"'{str(item_id)[:80]}'" for item_id in item_ids)


def require_readable_texts(vectors: DataFrame, item_count: int, settings: TokenizeConfig) -> int:
    """Return how many of the `item_count` rows of `vectors` (item_id, vector) have a vector.

    Raise `InputError` if the share without one exceeds the limit in `settings`.
    """
    [[unreadable]] = vectors.agg(summarize_items(F.isnull("vector"))).collect()
    limit = max(settings.max_unreadable_text_share * item_count, _MAX_IGNORED_TEXTS)
    if unreadable.item_count <= min(limit, item_count - 1):
        return item_count - unreadable.item_count
    remedy = f"Set tokenize.text_model to {DEFAULT_TEXT_MODEL}"
    if settings.text_model == DEFAULT_TEXT_MODEL:
        remedy = "Set tokenize.text_model to a model for their script"
    raise InputError(
        f"The SIDs would collapse: {settings.text_model} reads the text of "
        f"{unreadable.item_count:,} of {item_count:,} items, such as "
        f"{format_item_ids(unreadable.sample_ids)}, mostly as unknown tokens; "
        f"tokenize.max_unreadable_text_share={settings.max_unreadable_text_share}.\n"
        f"{remedy}, or tokenize.vectors to clicks."
    )


def find_collapsed_rows(
    codes: np.ndarray, codebook_size: int, max_share: float, max_variants: int
) -> np.ndarray:
    """Return the indices of the most frequent row of `codes` [items, levels] if it is a collapse.

    It is one if it exceeds `max_variants` rows, `max_share` of the rows, and twice the mean that
    codebooks of `codebook_size` allow. Otherwise the result is empty.
    """
    keys = np.ravel_multi_index(tuple(codes.T), (codebook_size,) * codes.shape[1])
    distinct_keys, counts = np.unique(keys, return_counts=True)
    rows = np.flatnonzero(keys == distinct_keys[counts.argmax()])
    share = max(max_share, 2 / codebook_size ** codes.shape[1])
    return rows if len(rows) > max(max_variants, share * len(codes)) else rows[:0]


def build_collapse_error(
    items: DataFrame,
    collapsed_items: np.ndarray,
    item_count: int,
    vector_source: str,
    settings: TokenizeConfig,
) -> InputError:
    """Build the error for `collapsed_items`, indices in `items`, out of `item_count` items.

    `vector_source` and `settings` select the remedy.
    """
    samples = items.where(F.col(ITEM).isin(collapsed_items[:SAMPLE_ITEM_COUNT].tolist()))
    sample_ids = sorted(row[ITEM_ID] for row in samples.select(ITEM_ID).collect())
    remedy = _REMEDIES[vector_source]
    if settings.quantizer == "rqvae":
        remedy += ". If the vectors do differ, raise tokenize.rqvae_steps or use kmeans"
    return InputError(
        f"The SIDs would collapse: {len(collapsed_items):,} of {item_count:,} items, such as "
        f"{format_item_ids(sample_ids)}, get the same codes from their {vector_source}; "
        f"tokenize.max_shared_codes_share={settings.max_shared_codes_share}.\n{remedy}."
    )
