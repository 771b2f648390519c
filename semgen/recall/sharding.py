"""Splits the users into shards, each keyed by a hash of everything that its lists depend on."""

import hashlib
from dataclasses import dataclass
from importlib.metadata import version

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.config.schema import RecallConfig
from semgen.recall.decode import DecodeStage
from semgen.recall.requests import get_list_types, list_match_columns
from semgen.spark.columns import ALPHAS, HISTORY, LAST_CLICK, SEEN, SEEN_EVENTS, USER_ID
from semgen.spark.udf import repartition_for_inference


@dataclass(frozen=True)
class Shard:
    key: str
    requests: DataFrame


def split_into_shards(
    requests: DataFrame, user_count: int, stage: DecodeStage, settings: RecallConfig
) -> list[Shard]:
    """Split the `user_count` `requests` into shards of the size in `settings`.

    A key covers `stage`, which holds a hash of the bundle, and the content of the shard's requests,
    since file sources have no version that would show a change.
    """
    shard_count = min(-(-user_count // settings.shard_users), settings.max_shards)
    if shard_count <= 1:
        return [Shard("", repartition_for_inference(requests, user_count))]
    # Salted, or shards would correlate with A/B arms that hash the same ID.
    shard_index = F.pmod(F.xxhash64(USER_ID, F.lit("shard")), shard_count)
    # The last bits of α, and the order of a set, vary with Spark's aggregation order.
    alphas = F.col(ALPHAS).cast("array<float>")
    # `sort_array` is compiled, where `array_sort` interprets a comparator.
    arrays = [
        F.sort_array(name) if name in (SEEN, SEEN_EVENTS) else F.col(name)
        for name in get_list_types(requests.columns)
    ]
    # A null leaves a hash as it is, so a value that moved to the next column would go unnoticed.
    match_values = [F.coalesce(name, F.lit("")) for name in list_match_columns(requests.columns)]
    row_hash = F.xxhash64(USER_ID, *arrays, F.size(HISTORY), alphas, LAST_CLICK, *match_values)
    summaries = requests.groupBy(shard_index).agg(
        F.count("*"), F.sum(row_hash.cast("decimal(38, 0)"))
    )
    shards = []
    for index, row_count, digest in sorted(summaries.collect()):
        identity = repr((version("semgen"), stage, index, shard_count, row_count, digest))
        key = hashlib.sha256(identity.encode()).hexdigest()[:32]
        rows = repartition_for_inference(requests.where(shard_index == index), row_count)
        shards.append(Shard(key, rows))
    return shards
