"""The split that pools with `seed: item` are evaluated on.

Each user gives one held-out click, selected by a hash, as the seed. It becomes the user's whole
history, and the other items among the user's next clicks are the targets. So the metrics, baselines
and intervals are those of user pools.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import override

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from semgen.core.seeds import NEXT_CLICK_COUNT
from semgen.evaluate.splits import TARGET_EVENTS, Split
from semgen.spark.columns import EVENT, ITEM, TARGETS, TS, USER_ID, list_click_columns
from semgen.stats.histories import list_order_columns

_SEED = "seed_click"


@dataclass(frozen=True)
class ItemSeedSplit(Split):
    """Its `targets` also have the seed, as a struct of the click columns."""

    @override
    def select_evaluated_clicks(self) -> DataFrame:
        return self.targets.select(_SEED + ".*")

    @override
    def split_previous_horizon(self, event_weights: Mapping[int, float]) -> Split | None:
        previous = super().split_previous_horizon(event_weights)
        return previous and split_item_seeds(previous, event_weights)


def split_item_seeds(split: Split, event_weights: Mapping[int, float]) -> ItemSeedSplit:
    """Select the seeds and their targets from `split`. `event_weights` is as in `split_next_days`.

    Under leave-one-out, the seed is the user's last known click.
    """
    click, order = F.struct(*list_click_columns()), [*list_order_columns(), EVENT]
    clicks = split.held_out.select(*list_click_columns())
    if split.cutoff is None:
        latest = split.known.groupBy(USER_ID).agg(F.max_by(click, F.struct(*order)).alias(_SEED))
        clicks = clicks.unionByName(latest.select(_SEED + ".*"))
    else:  # A history must precede the cutoff.
        click = click.withField(TS, F.lit(split.cutoff.micros - 1).cast("long"))

    history = Window.partitionBy(USER_ID).orderBy(*order)
    following = F.collect_list(F.struct(ITEM, EVENT)).over(history.rowsBetween(1, NEXT_CLICK_COUNT))
    ignored_codes = [code for code, weight in event_weights.items() if not weight]
    rows = clicks.select(
        USER_ID,
        click.alias(_SEED),
        following.alias("pairs"),
        F.row_number().over(history).alias("position"),
    )
    pairs = F.filter(
        "pairs",
        lambda pair: (pair[ITEM] != F.col(_SEED)[ITEM]) & ~pair[EVENT].isin(ignored_codes),
    )
    selection = F.min_by(F.struct(_SEED, "pairs"), F.xxhash64(USER_ID, "position"))
    targets = (
        rows.withColumn("pairs", F.array_sort(F.array_distinct(pairs)))
        .where(F.size("pairs") > 0)
        .groupBy(USER_ID)
        .agg(selection.alias("row"))
        .select(
            USER_ID,
            F.col("row.pairs")[ITEM].alias(TARGETS),
            F.col("row.pairs")[EVENT].alias(TARGET_EVENTS),
            F.col("row")[_SEED].alias(_SEED),
        )
    )
    return ItemSeedSplit(
        split.known,
        targets,
        split.build_windows,
        split.cutoff,
        split.horizon_days,
        held_out=split.held_out,
    )
