"""Scores any number of arms on held-out clicks, encoding each history once."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from semgen.config.pools import PoolConfig
from semgen.config.schema import PcpConfig
from semgen.core.models.properties import get_model_properties
from semgen.core.seeds import USER_SEED, Seed
from semgen.errors import InputError
from semgen.evaluate.baselines.settings import Heuristic
from semgen.evaluate.baselines.suite import BaselineSuite
from semgen.evaluate.bootstrap import BUCKET_COUNT, Difference, Estimate
from semgen.evaluate.exposure import ITEM_UNIT, NODE_UNIT, compute_exposure
from semgen.evaluate.held_out_users import build_held_out_rows
from semgen.evaluate.item_metadata import ItemMetadata
from semgen.evaluate.item_seeds import split_item_seeds
from semgen.evaluate.splits import Split
from semgen.evaluate.stage import (
    SCORE_SCHEMA,
    SEARCH_TIME_METRIC,
    USER_HASH,
    PoolHeuristic,
    ScoreStage,
    save_scoring_inputs,
)
from semgen.recall.artifact import distribute_bundle
from semgen.recall.decode import translate_logit_errors
from semgen.recall.histories import build_model_histories
from semgen.recall.planner import Planner
from semgen.recall.requests import Arm, build_request_rows
from semgen.sources.users import read_user_attributes
from semgen.spark.arrow import collect_item_values
from semgen.spark.columns import CLICKS, ITEM, TARGETS, USER_ID
from semgen.spark.progress import track_inference
from semgen.spark.scope import SparkScope
from semgen.spark.udf import map_with_torch, repartition_for_inference
from semgen.stats.compute import Statistics, compute_statistics

log = logging.getLogger(__name__)

JACKKNIFE_GROUP_COUNT = 20  # user groups, for the intervals of Gini and coverage


@dataclass
class Scores:
    """The metrics of one arm, by name."""

    user_count: int = 0
    estimates: dict[str, Estimate] = field(default_factory=dict)
    curves: dict[int, list[list[float]]] = field(default_factory=dict)  # item exposure, by k

    @property
    def values(self) -> dict[str, float]:
        return {name: estimate.value for name, estimate in self.estimates.items()}

    @property
    def target_counts(self) -> dict[str, int]:
        return {name: estimate.target_count for name, estimate in self.estimates.items()}

    def compare_with(self, other: Scores) -> dict[str, Difference]:
        """Subtract `other` from each metric that both have, except the search time."""
        return {
            name: estimate.compare_with(other.estimates[name])
            for name, estimate in self.estimates.items()
            if name in other.estimates and name != SEARCH_TIME_METRIC
        }

    def to_frontier_point(self, setting: Any, origin: Scores) -> dict[str, Any]:
        """Return the JSON entry of `setting`, with recall and diversity relative to `origin`."""
        differences = {
            name: asdict(difference)
            for name, difference in self.compare_with(origin).items()
            if name.startswith(("recall", "diversity"))
        }
        return {"setting": setting, **self.values, "differences": differences}


class Evaluator:
    """Scores arms on `split` with the models of `planner`. `scope` owns the cached DataFrames."""

    def __init__(self, scope: SparkScope, planner: Planner, split: Split) -> None:
        self.planner, self.config = planner, planner.inputs.config
        self._scope, self._split = scope, split
        self._statistics: dict[str, Statistics] = {}
        inputs, item_count = planner.inputs, len(planner.items.ids)
        pools = {
            name: pool.apply_changes({"users": None}) for name, pool in self.config.pools.items()
        }
        attributes = read_user_attributes(scope, inputs, pools, split.targets.select(USER_ID))
        self.baselines = BaselineSuite(split, inputs.items, item_count, self.config, attributes)
        rows = build_held_out_rows(split, inputs.items, self.config)
        if attributes is not None:
            rows = rows.join(attributes, USER_ID, "left")
        clicks = split.select_evaluated_clicks()
        histories = build_model_histories(clicks, inputs, planner.models.values())
        salted_hash = F.xxhash64(USER_ID, F.lit("draw"))
        user_hash = F.pmod(salted_hash, BUCKET_COUNT * JACKKNIFE_GROUP_COUNT).alias(USER_HASH)
        self.users = scope.cache(rows.join(histories, USER_ID, "left").select("*", user_hash))

    def select_seed(self, seed: Seed) -> Evaluator:
        """Return the evaluator of the pools that have `seed`. It shares this one's statistics."""
        if seed == USER_SEED:
            return self
        split = split_item_seeds(self._split, self.config.clicks.event_weights)
        split = replace(split, targets=self._scope.cache(split.targets))
        if split.targets.isEmpty():
            raise InputError(
                "A pool with seed: item can't be evaluated: no user has held-out clicks on two "
                "items.\nRaise evaluate.days, or give an earlier --date."
            )
        evaluator = Evaluator(self._scope, self.planner, split)
        evaluator._statistics = self._statistics
        return evaluator

    def get_statistics(self, pcp: PcpConfig | None = None) -> Statistics:
        """Return the cached statistics of the known clicks for `pcp` (default: the config's)."""
        pcp = pcp or self.config.pcp
        if (key := pcp.model_dump_json()) not in self._statistics:
            items = self.planner.inputs.items
            windows = self._split.build_windows(self._split.known, pcp)
            self._statistics[key] = compute_statistics(items, windows, None, pcp, self._scope.cache)
        return self._statistics[key]

    def build_arm(self, pool: PoolConfig, pcp: PcpConfig | None = None) -> Arm:
        """Build the arm of `pool` under `pcp`, for all users, so that any two arms are paired."""
        properties = get_model_properties(self.planner.models[pool.backbone_kind].backbone)
        arm = Arm(pool.resolve_defaults(properties), self.get_statistics(pcp))
        return arm.apply_changes({"users": None, "gamma": arm.gamma})

    def tune_heuristics(self, arms: Mapping[str, Arm]) -> dict[str, dict[str, Heuristic]]:
        """Return the tuned baselines of each of `arms`, under its k, items, rules and exclude_seen.

        Under `exclude_seen: auto`, each baseline keeps or removes seen items as tunes best.
        """
        contents, heuristics = self.planner.build_bundle(arms), {}
        for name, plan in contents.pools.items():
            options = [plan.settings.exclude_seen]
            if arms[name].pool.exclude_seen == "auto":
                options.append(not plan.settings.exclude_seen)
            heuristics[name] = self.baselines.tune_for_pool(options, contents, name)
        return heuristics

    def split_users(self) -> tuple[DataFrame, DataFrame]:
        """Split the users into two halves by a hash of their ID."""
        is_first_half = F.pmod(F.xxhash64(USER_ID, F.lit("half")), 2) == 0
        return self.users.where(is_first_half), self.users.where(~is_first_half)

    def score(
        self,
        arms: Mapping[str, Arm],
        users: DataFrame,
        heuristics: Mapping[str, PoolHeuristic] | None = None,
        groups: int = JACKKNIFE_GROUP_COUNT,
        *,
        recall_only: bool = False,
    ) -> dict[str, Scores]:
        """Score `arms` and `heuristics` on `users`, by name. Equal arms are decoded once.

        `groups` is the number of jackknife groups. With 1, Gini and coverage get no interval.
        `recall_only` limits the metrics to those of `iterate_recall_terms`, which saves Spark jobs.
        """
        first_names: dict[tuple[str, Statistics], str] = {}
        canonical_names = {
            name: first_names.setdefault((arm.pool.model_dump_json(), arm.statistics), name)
            for name, arm in arms.items()
        }
        distinct_arms = {name: arms[name] for name in first_names.values()}
        heuristics = {
            name: replace(baseline, arm_name=canonical_names[baseline.arm_name])
            for name, baseline in (heuristics or {}).items()
        }
        statistics = self.baselines.compute_statistics(
            [baseline.heuristic for baseline in heuristics.values()]
        )

        user_count = users.count()
        log.info("Decoding %d settings for %s users", len(distinct_arms), f"{user_count:,}")
        contents = self.planner.build_bundle(distinct_arms)
        item_metadata = None if recall_only else self.item_metadata
        save_extras = partial(
            save_scoring_inputs, item_metadata=item_metadata, statistics=statistics
        )
        stage = ScoreStage(
            artifact=distribute_bundle(self._scope.spark, contents, save_extras=save_extras),
            heuristics=tuple(heuristics.items()),
            ks=self.config.evaluate.ks,
            group_count=groups,
            event_weights=tuple(self.config.clicks.events.items()),
        )
        requests = build_request_rows(users, distinct_arms, "left")
        requests = repartition_for_inference(requests, user_count)
        scores: dict[str, Scores] = defaultdict(partial(Scores, user_count))
        progress = track_inference(self._scope.spark, "Scoring", "users", user_count)
        with progress, translate_logit_errors():
            rows = self._scope.cache(map_with_torch(requests, stage, SCORE_SCHEMA))
            _add_means(scores, rows.where(F.col("metric").isNotNull()))
        if not recall_only:
            self._add_exposure(scores, rows.where(F.col("metric").isNull()), groups)
        rows.unpersist()
        # The arms of an external model share computation, so later arms' times would be too low.
        if self.planner.has_external_model:
            for arm_scores in scores.values():
                arm_scores.estimates.pop(SEARCH_TIME_METRIC, None)
        return {name: scores[canonical_names.get(name, name)] for name in [*arms, *heuristics]}

    @cached_property
    def item_metadata(self) -> ItemMetadata:
        inputs, item_count = self.planner.inputs, len(self.planner.items.ids)
        click_counts = self.get_statistics().item_popularity.select(ITEM, CLICKS)
        targets = self.users.select(F.explode(F.array_distinct(TARGETS)).alias(ITEM))
        target_counts = targets.groupBy(ITEM).count()
        value = np.empty(0)
        if inputs.has_column("value"):
            column = str(self.config.items.columns.value)
            numbers = inputs.read_numbers(column, "items.columns.value")
            value = collect_item_values(numbers, item_count)
        return ItemMetadata.build(
            click_counts=collect_item_values(click_counts, item_count),
            target_counts=collect_item_values(target_counts, item_count),
            leaf=self.planner.trie.leaf.numpy(),
            category=self.planner.diversity_categories,
            value=value,
        )

    def add_boost_measure(self, values: np.ndarray) -> None:
        """Make `score` report boost_measure_at_k, the mean of `values` [items] over the lists."""
        self.item_metadata = replace(self.item_metadata, boost_measure=values)

    def _add_exposure(self, scores: dict[str, Scores], counts: DataFrame, group_count: int) -> None:
        """Add Gini, coverage and the exposure curves of `counts` to `scores`."""
        item_count = int(self.planner.items.available.sum())
        node_count = self.planner.trie.levels[-1].children
        rows_by_key: dict[tuple[str, int, str], dict[int, Row]] = defaultdict(dict)
        for row in compute_exposure(counts, group_count, item_count, node_count).collect():
            rows_by_key[row.arm, row.k, row.unit][row.omitted_group] = row
        for (arm_name, k, unit), rows in sorted(rows_by_key.items()):
            total, estimates = rows.pop(0), scores[arm_name].estimates
            prefix = "node_" if unit == NODE_UNIT else ""
            target_count = estimates[f"recall_at_{k}"].target_count
            # Omitting a group that holds all the exposure yields no row.
            replicates = (
                [rows.get(group, total) for group in range(1, group_count + 1)] if rows else []
            )
            for measure in ("gini", "coverage"):
                estimates[f"{prefix}{measure}_at_{k}"] = Estimate.from_jackknife(
                    total[measure], np.array([row[measure] for row in replicates]), target_count
                )
            if unit == ITEM_UNIT:
                scores[arm_name].curves[k] = [[0, 0], [1 - total.coverage, 0], *total.curve]


def _add_means(scores: dict[str, Scores], rows: DataFrame) -> None:
    """Sum the per-bucket values of `rows` across batches, and add each mean to `scores`."""
    elementwise_sum = F.aggregate(
        F.collect_list("values"),
        F.array_repeat(F.lit(0.0), 3 * BUCKET_COUNT),
        lambda total, values: F.zip_with(total, values, lambda left, right: left + right),
    )
    table = rows.groupBy("arm", "metric").agg(elementwise_sum.alias("values")).toArrow()
    table = table.sort_by([("arm", "ascending"), ("metric", "ascending")])
    values = pc.list_flatten(table["values"]).to_numpy().reshape(len(table), 3, BUCKET_COUNT)
    sums, weights, target_counts = values.transpose(1, 2, 0)
    estimates = Estimate.from_means(sums, weights, target_counts)
    for arm_name, metric, estimate in zip(table["arm"], table["metric"], estimates, strict=True):
        if estimate:
            scores[arm_name.as_py()].estimates[metric.as_py()] = estimate
