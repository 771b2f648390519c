"""Collects what a report shows besides metrics: sample lists, top items and the spread of α."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import functions as F

from semgen.core.seeds import USER_SEED, Seed
from semgen.evaluate.evaluator import Evaluator
from semgen.evaluate.held_out_users import KNOWN_HISTORY
from semgen.recall.artifact import distribute_bundle
from semgen.recall.decode import DecodeStage, decode_candidates, translate_logit_errors
from semgen.recall.requests import Arm, build_request_rows
from semgen.spark.columns import (
    CATEGORY,
    CLICKS,
    ITEM,
    ITEM_ID,
    ITEM_IDS,
    POOL,
    POPULARITY,
    S_NICHE,
    SID,
    TARGETS,
    USER_ID,
)

SAMPLE_USER_COUNT = 3
SAMPLE_LENGTH = 10  # the most items shown of a list, a history or the held-out clicks
_PREFERRED_HISTORY_LENGTH = 3
_ALPHA_BIN_COUNT = 40


@dataclass(frozen=True)
class SampleList:
    titles: list[str]
    hit_indices: list[int]  # of the items that the user clicked next


@dataclass(frozen=True)
class SampleUser:
    """Item titles only. A report holds no user ID, because `erase` does not reach it."""

    history: list[str]  # distinct, latest first
    targets: list[str]
    lists: dict[str, SampleList]  # by arm
    seed: Seed = USER_SEED  # of the arms; for an item seed, `history` is that item


@dataclass(frozen=True)
class AlphaHistogram:
    user_counts: dict[int, int]  # by bin index
    bin_width: float


def collect_sample_users(evaluator: Evaluator, arms: Mapping[str, Arm]) -> list[SampleUser]:
    """Decode `arms` for a few of `evaluator`'s users, selected by a hash and not by their hits."""
    history_length = F.least(F.size(KNOWN_HISTORY), F.lit(_PREFERRED_HISTORY_LENGTH))
    order = (history_length.desc(), F.xxhash64(USER_ID, F.lit("example")), USER_ID)
    sample = evaluator.users.orderBy(*order).select(USER_ID, KNOWN_HISTORY, TARGETS)
    users = sample.take(SAMPLE_USER_COUNT)
    rows = evaluator.users.where(F.col(USER_ID).isin([user[USER_ID] for user in users]))
    planner = evaluator.planner
    # With the indices as item IDs, the decoded lists are comparable with the targets.
    indices = list(range(len(planner.items.ids)))
    artifact = distribute_bundle(rows.sparkSession, planner.build_bundle(arms), indices)
    requests = build_request_rows(rows, arms, "left").repartition(1)
    decoded = decode_candidates(requests, DecodeStage(artifact, pa.int64()))
    with translate_logit_errors():
        lists = {
            (user, pool): items[:SAMPLE_LENGTH]
            for user, pool, items in decoded.select(USER_ID, POOL, ITEM_IDS).collect()
        }
    histories = [list(dict.fromkeys(reversed(history)))[:SAMPLE_LENGTH] for _, history, _ in users]
    targets = [list(dict.fromkeys(user[TARGETS]))[:SAMPLE_LENGTH] for user in users]
    titles = _collect_titles(
        evaluator, {item for items in (*lists.values(), *histories, *targets) for item in items}
    )

    def build_list(items: list[int], clicked: Collection[int]) -> SampleList:
        hit_indices = [index for index, item in enumerate(items) if item in clicked]
        return SampleList([titles[item] for item in items], hit_indices)

    return [
        SampleUser(
            history=[titles[item] for item in history],
            targets=[titles[item] for item in shown_targets],
            lists={name: build_list(lists[user[USER_ID], name], user[TARGETS]) for name in arms},
            seed=next(iter(arms.values())).pool.seed,
        )
        for user, history, shown_targets in zip(users, histories, targets, strict=True)
    ]


def collect_alpha_histogram(arm: Arm) -> AlphaHistogram:
    """Count the users of `arm` by their α."""
    bin_width = (arm.gamma or 1) / _ALPHA_BIN_COUNT
    bin_index = F.floor(arm.compute_alpha(F.col(S_NICHE)) / bin_width)
    bins = arm.statistics.user_alpha.groupBy(bin_index).count().collect()
    return AlphaHistogram({row[0]: row[1] for row in bins}, bin_width)


def collect_top_items(evaluator: Evaluator) -> list[dict[str, Any]]:
    """Return a row for each of the most clicked items in the known clicks of `evaluator`."""
    order = (F.desc(CLICKS), F.asc(ITEM))
    top_items = evaluator.get_statistics().item_popularity.orderBy(*order).limit(SAMPLE_LENGTH)
    rows = (
        top_items.join(evaluator.planner.inputs.read_titles(), ITEM, "left")
        .orderBy(*order)
        .select("title", F.col(ITEM_ID).cast("string"), CATEGORY, SID, CLICKS, POPULARITY)
    )
    return [row.asDict() for row in rows.collect()]


def _collect_titles(evaluator: Evaluator, items: Collection[int]) -> dict[int, str]:
    titles = evaluator.planner.inputs.read_titles().where(F.col(ITEM).isin(sorted(items)))
    return {row[ITEM]: row["title"] for row in titles.collect()}
