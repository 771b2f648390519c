"""Derives codes from the category, for the available items that have no usable vector."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.spark.columns import AVAILABLE, CATEGORY, ITEM, ITEM_ID, SID

_MAX_PEERS = 1000  # of each category


def allows_provisional_sid() -> Column:
    """Return whether an item gets a provisional SID if it has no vector."""
    return F.col(AVAILABLE) & F.col(CATEGORY).isNotNull()


def compute_provisional_codes(
    items: DataFrame, peers: DataFrame, codebook_sizes: Sequence[int]
) -> DataFrame:
    """Return item and codes (a SID without its last code) for the `items` that allow them.

    `peers` (item, category, sid) are the items whose SIDs are from vectors. An item copies the
    codes of a peer with its category's most frequent first code. A hash selects the peer, so that
    no prefix fills up. In a category without peers, the codes are hashes below `codebook_sizes`.
    """
    first_size, *other_sizes, _ = codebook_sizes
    prefixes = F.min_by(F.slice(SID, 1, 1 + len(other_sizes)), ITEM, _MAX_PEERS)
    prefixes_by_category = (
        peers.groupBy(CATEGORY, F.col(SID)[0].alias("first_code"))
        .agg(F.count("*").alias("peer_count"), prefixes.alias("prefixes"))
        .groupBy(CATEGORY)
        .agg(F.max_by("prefixes", F.struct("peer_count", "first_code")).alias("prefixes"))
    )
    item_id = F.col(ITEM_ID).cast("string")
    copied = F.get("prefixes", F.pmod(F.xxhash64(item_id), F.size("prefixes")).cast("int"))
    hashed = F.array(
        F.pmod(F.xxhash64(CATEGORY), first_size),
        *(F.pmod(F.xxhash64(item_id, F.lit(n)), size) for n, size in enumerate(other_sizes)),
    )
    return (
        items.where(allows_provisional_sid())
        .join(prefixes_by_category, CATEGORY, "left")
        .select(ITEM, F.coalesce(copied, hashed).cast("array<int>").alias("codes"))
    )
