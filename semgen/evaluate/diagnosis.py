"""Diagnoses how the SIDs and the beam affect PCP and ReGen: a table and an action each."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from semgen.config.schema import PcpConfig
from semgen.evaluate.bootstrap import Difference
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.item_metadata import POPULARITY_GROUPS, QUINTILES
from semgen.spark.columns import CATEGORY, ITEMS, LEVEL, LOG_RATIO, POPULARITY, PREFIX

_MAX_COLLIDING_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """One entry of diagnosis.json."""

    title: str
    sentence: str  # It ends in the action, or says that none is needed.
    rows: list[dict[str, Any]]
    needs_action: bool


def _build_finding(
    title: str, rows: list[dict[str, Any]], observation: str, action: str | None = None
) -> Finding:
    return Finding(title, f"{observation} {action or 'No action is needed.'}", rows, bool(action))


def diagnose_survival(
    pool_name: str, calibrated: Scores, uncalibrated: Scores, depth: int
) -> Finding:
    """Report the share of targets whose prefix is in the beam, at each of `depth` levels.

    `calibrated` are the scores of pool `pool_name`, and `uncalibrated` its scores at γ = 0.
    """
    differences = calibrated.compare_with(uncalibrated)
    rows: list[dict[str, Any]] = []
    for level in range(1, depth + 1):
        for group in ("all", *POPULARITY_GROUPS):
            metric = f"{group}_survival_at_level_{level}".removeprefix("all_")
            if metric in differences:
                baseline = uncalibrated.estimates[metric]
                rows.append(
                    {
                        "level": level,
                        "group": group,
                        "targets": baseline.target_count,
                        "gamma_0": baseline.value,
                        "pool": calibrated.estimates[metric].value,
                        **asdict(differences[metric]),
                    }
                )
    title = f"Prefix survival in pool {pool_name}"
    return _build_finding(title, rows, *_describe_survival(pool_name, rows))


def _describe_survival(pool_name: str, rows: list[dict[str, Any]]) -> tuple[str, str | None]:
    overall = [1.0, *(row["gamma_0"] for row in rows if row["group"] == "all")]
    if overall[-1] == 1:
        return "The beam loses no target, so calibration can only reorder the lists.", None
    level = int(np.argmin(np.diff(overall))) + 1
    level_rows = [row for row in rows if row["level"] == level]
    quintile_rows = [row for row in level_rows if row["group"] in QUINTILES] or level_rows
    coldest, hottest = quintile_rows[0], quintile_rows[-1]
    difference = Difference(coldest["difference"], coldest["low"], coldest["high"])
    observation = (
        f"The beam loses most targets at level {level}, where at γ = 0 it keeps "
        f"{hottest['gamma_0']:.1%} of the clicks on the most popular items and "
        f"{coldest['gamma_0']:.1%} of those on the least popular."
    )
    if hottest["gamma_0"] - coldest["gamma_0"] <= 0.05:
        return f"{observation} It has no strong bias for calibration to correct.", None
    if difference.is_significant and difference.difference > 0:
        observation += f" This pool raises the latter to {coldest['pool']:.1%}."
    else:
        observation += " This pool does not clearly raise the latter."
    return observation, (
        f"To keep more unpopular items, run `semgen tune --pool {pool_name}` for the strongest γ "
        f"within your recall budget, or raise pools.{pool_name}.beam."
    )


def diagnose_category_alignment(sids: np.ndarray, categories: np.ndarray) -> Finding:
    """Report how often two items that share a prefix, or one code, also share a category.

    `sids` is [items, depth]. `categories` is [items], with -1 for an item without a category.
    """
    sids, categories = sids[categories >= 0], categories[categories >= 0]
    title = "SID levels and categories"
    chance = _compute_pair_agreement(np.zeros_like(categories), categories)
    if chance is None or chance == 1:
        observation = "The items have fewer than two categories, so diversity can't be measured."
        action = "To measure or control it, set items.columns.diversity_category."
        return _build_finding(title, [], observation, action)
    rows, prefix_ids = [], np.zeros(len(sids), np.int64)
    for level, codes in enumerate(sids.T, 1):
        prefix_ids = np.unique(prefix_ids << 32 | codes, return_inverse=True)[1]
        rows.append(
            {
                "level": level,
                "same_prefix": _compute_pair_agreement(prefix_ids, categories),
                "same_code": _compute_pair_agreement(codes, categories),
                "chance": chance,
            }
        )
    first_code_agreement = _compute_pair_agreement(sids[:, 0], categories) or 0.0
    observation = (
        f"Two items with the same first code share a category {first_code_agreement:.0%} of the "
        f"time, against {chance:.0%} by chance, so"
    )
    if first_code_agreement - chance > (1 - chance) / 3:
        return _build_finding(title, rows, f"{observation} the SIDs follow the categories.")
    action = (
        "To list more categories, raise `coverage_weight` (ReGen) or `mmr` (PCP), which read the "
        "categories, and not `strength`, which acts on the codes."
    )
    return _build_finding(
        title, rows, f"{observation} the first codes say little about category.", action
    )


def _compute_pair_agreement(clusters: np.ndarray, categories: np.ndarray) -> float | None:
    """Return the share of same-cluster item pairs that share a category; None without pairs."""
    if not (pair_count := _count_equal_pairs(clusters)):
        return None
    return _count_equal_pairs(clusters.astype(np.int64) << 32 | categories) / pair_count


def _count_equal_pairs(keys: np.ndarray) -> float:
    counts = np.unique(keys, return_counts=True)[1]
    return float(counts @ (counts - 1))


def diagnose_sibling_spread(prefixes: DataFrame, mean_alpha: float) -> Finding:
    """Report the range of C(p) among sibling `prefixes`, and its effect at `mean_alpha`."""
    parent_prefix = F.slice(PREFIX, 1, F.col(LEVEL) - 1)
    parents = (
        prefixes.where(F.col(LEVEL) > 0)
        .groupBy(LEVEL, parent_prefix)
        .agg(
            F.sum(ITEMS).alias(ITEMS),
            (F.count("*") > 1).alias("is_branching"),
            *((F.max(column) - F.min(column)).alias(column) for column in (POPULARITY, LOG_RATIO)),
        )
    )
    branching_items = F.sum(F.when(F.col("is_branching"), F.col(ITEMS)).otherwise(0))

    def compute_mean_range(column: str) -> Column:
        weighted_sum = F.sum(F.col(column) * F.col(ITEMS))
        return F.coalesce(F.try_divide(weighted_sum, branching_items), F.lit(0.0))

    levels = parents.groupBy(LEVEL).agg(
        (branching_items / F.sum(ITEMS)).alias("items_with_siblings"),
        compute_mean_range(POPULARITY).alias("popularity_range"),
        compute_mean_range(LOG_RATIO).alias("log_ratio_range"),
    )
    rows = [row.asDict() for row in levels.orderBy(LEVEL).collect()]
    return _build_finding(
        "Popularity among siblings", rows, *_describe_sibling_spread(rows, mean_alpha)
    )


def _describe_sibling_spread(
    rows: list[dict[str, Any]], mean_alpha: float
) -> tuple[str, str | None]:
    widest = max(rows, key=lambda row: row["items_with_siblings"] * row["log_ratio_range"])
    if not widest["log_ratio_range"]:
        observation = "All sibling prefixes are equally popular, so no γ changes a list."
        return observation, "To calibrate, raise pcp.popularity_days so that more clicks count."
    shift = mean_alpha * widest["log_ratio_range"]
    observation = (
        f"Sibling prefixes differ most in popularity at level {widest[LEVEL]}. At an α of "
        f"{mean_alpha:.2f}, calibration shifts the odds between the least and the most popular by "
        f"{math.exp(min(shift, 30)):.2f}×,"
    )
    if shift < 0.2:
        action = "For more even exposure, raise γ; `semgen tune` finds a value."
        return f"{observation} too little to change many lists.", action
    return f"{observation} enough to change the lists.", None


def diagnose_codebooks(sids: np.ndarray) -> Finding:
    """Report the collisions of `sids` [items, depth], and the code perplexity of each level."""
    rows = []
    for level, codes in enumerate(sids.T, 1):
        shares = np.unique(codes, return_counts=True)[1] / len(codes)
        rows.append(
            {
                "level": level,
                "codes": int(codes.max()) + 1,
                "used": len(shares),
                "effective": float(np.exp(-shares @ np.log(shares))),
            }
        )
    items_per_sid = np.unique(sids, axis=0, return_counts=True)[1]
    colliding_count = int(items_per_sid[items_per_sid > 1].sum())
    colliding_share = colliding_count / len(sids)
    collisions = (
        f"{colliding_count:,} items ({colliding_share:.1%}) share a SID, at most "
        f"{items_per_sid.max():,} on one, and are ordered only by their clicks."
        if colliding_count
        else "No two items share a SID, so the model can rank every item."
    )
    least_even = min(rows, key=lambda row: row["effective"] / row["codes"])
    observation = (
        f"{collisions} Level {least_even['level']} uses its codebook least evenly, as if it had "
        f"{least_even['effective']:.0f} of its {least_even['codes']} codes."
    )
    action = None
    if colliding_share > _MAX_COLLIDING_SHARE:
        action = (
            "Append a code that distinguishes the colliding items, or set items.columns.sid to "
            "null to have semgen build SIDs."
        )
    return _build_finding("Collisions and codebook use", rows, observation, action)


def diagnose_sparse_categories(categories: DataFrame, pcp: PcpConfig) -> Finding:
    """Report how many rows of category_popularity, `categories`, are sparse under `pcp`."""
    totals = (
        categories.where(F.isnotnull(CATEGORY))
        .agg(
            F.count("*").alias("categories"),
            F.count_if("is_sparse").alias("sparse_categories"),
            F.sum(ITEMS).alias(ITEMS),
            F.sum(F.when(F.col("is_sparse"), F.col(ITEMS)).otherwise(0)).alias("sparse_items"),
        )
        .collect()[0]
    )
    return describe_sparse_categories(totals.asDict(), pcp)


def describe_sparse_categories(totals: dict[str, Any], pcp: PcpConfig) -> Finding:
    """Build the finding of `totals`: the counts of all and of sparse categories and items."""
    title, count, sparse_count = (
        "Sparse categories",
        totals["categories"],
        totals["sparse_categories"],
    )
    if not count:
        observation = "The items have no category, so popularity is relative to all items."
        return _build_finding(title, [], observation)
    if not sparse_count:
        observation = "Every category has enough items and clicks for its own popularity scale."
        return _build_finding(title, [totals], observation)
    observation = (
        f"{sparse_count:,} of {count:,} categories, with "
        f"{totals['sparse_items'] / totals[ITEMS]:.0%} of the items, have too few items or recent "
        f"clicks (pcp.min_category_items={pcp.min_category_items:,}, "
        f"pcp.min_category_clicks={pcp.min_category_clicks:,}), so their items' popularity is "
        "relative to all items and not to the category."
    )
    action = (
        "Set items.columns.category to a coarser column, lower these limits, or raise "
        "pcp.popularity_days."
    )
    return _build_finding(
        title, [totals], observation, action if 2 * sparse_count > count else None
    )
