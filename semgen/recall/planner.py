"""Builds the bundle that the executors decode with: backbones, catalog and pool plans."""

import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
import torch
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.config.pools import PoolConfig
from semgen.core.bundle_format import BundleContents
from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.match_columns import MatchColumn
from semgen.core.models.properties import get_model_properties
from semgen.core.trie import Trie
from semgen.errors import InputError, RefusedError
from semgen.recall.match_masks import build_match_mask
from semgen.recall.requests import Arm
from semgen.recall.trends import collect_item_trends
from semgen.registry.model import Models, describe_items, remove_sids
from semgen.sources.item_attributes import ItemAttributes
from semgen.sources.tables import TEXT_HINT, translate_read_errors, translate_spark_errors
from semgen.spark.arrow import ItemArrays, collect_label_indices, to_matrix, to_tensor
from semgen.spark.columns import CLICKS, ITEM, LEVEL, LOG_RATIO, PREFIX, SID
from semgen.stats.compute import Statistics
from semgen.stats.items import replace_popularity_with_rank
from semgen.stats.prefixes import compute_prefix_popularity

log = logging.getLogger(__name__)


class Planner:
    """Builds bundles from `models` and the items of `inputs`. Arms share equal arrays.

    A new item with a code beyond a model's has no SID in the attributes `items` and `inputs`.
    """

    def __init__(self, models: Models, inputs: ItemAttributes) -> None:
        items = ItemArrays.collect(inputs.items)
        masks = [model.find_unreadable_new_items(items) for model in models.values()]
        is_unreadable = np.logical_or.reduce(masks)
        if is_unreadable.any():
            log.warning(
                "Leaving out %s, whose codes are beyond the model's",
                describe_items(items, is_unreadable),
            )
            # Parsed as one expression, because `isin` makes a JVM call for each value.
            indices = ", ".join(map(str, np.flatnonzero(is_unreadable)))
            sids = F.when(F.expr(f"{ITEM} NOT IN ({indices})"), F.col(SID))
            inputs = replace(inputs, items=inputs.items.withColumn(SID, sids))
        self.models, self.inputs, self.items = models, inputs, remove_sids(items, is_unreadable)
        self.unreadable_items = np.flatnonzero(is_unreadable)
        self.available_unreadable_count = int((is_unreadable & items.available).sum())
        self._features = {
            kind: model.build_item_features(self.items) for kind, model in models.items()
        }
        self.trie = Trie.build(self.items.sids, self.items.available)
        self._unit_boosts: dict[tuple[Statistics, str], torch.Tensor] = {}  # at weight 1
        self._filters: dict[str, torch.Tensor] = {}
        self._edges: dict[str, torch.Tensor] = {}
        self._masks: dict[str, torch.Tensor] = {}
        self._match_columns: dict[str, MatchColumn] = {}
        self._groups: dict[str, torch.Tensor] = {}  # by item column
        self._keys: dict[Hashable, str] = {}

    def build_bundle(self, arms: Mapping[str, Arm]) -> BundleContents:
        """Build a bundle with a pool for each of `arms`.

        The first arm's statistics give the trends, and the clicks that break ties.
        """
        pools = {name: self._plan_pool(name, arm) for name, arm in arms.items()}
        statistics = next(iter(arms.values())).statistics
        reads_trends = any(
            get_model_properties(model.backbone).reads_trends for model in self.models.values()
        )
        diversifies = any(arm.pool.category_weight for arm in arms.values())
        match_columns = {
            key: self._match_columns[key] for pool in pools.values() for key in pool.match
        }
        catalog = Catalog(
            next(iter(self._features.values())),
            self.trie,
            _rank_items(statistics),
            dict(self._filters),
            dict(self._edges),
            torch.from_numpy(self.diversity_categories) if diversifies else None,
            {kind: features.slots for kind, features in self._features.items()},
            collect_item_trends(statistics, self.items.ids) if reads_trends else None,
            match_masks={key: self._masks[key] for key in match_columns},
            item_groups={
                key: self._groups[key] for pool in pools.values() for key, _ in pool.max_per
            },
        )
        backbones = {kind: model.backbone for kind, model in self.models.items()}
        return BundleContents(backbones, catalog, pools, match_columns=match_columns)

    def warn_about_unused_diversity(self, pools: Mapping[str, PoolConfig]) -> None:
        """Warn about each of `pools` whose category weight can't change which items it lists."""
        for name, pool in pools.items():
            if pool.category_weight and self.diversity_categories.max() < 1:
                log.warning(
                    "Pool %s rewards new categories, but the items have fewer than 2: "
                    "set items.columns.diversity_category",
                    name,
                )
            elif pool.category_weight and pool.beam <= pool.k:
                log.warning(
                    "Pool %s has beam=%d <= k=%d, so its category weight only reorders the list: "
                    "raise beam",
                    name,
                    pool.beam,
                    pool.k,
                )

    @property
    def has_external_model(self) -> bool:
        return any(model.is_external for model in self.models.values())

    @cached_property
    def diversity_categories(self) -> np.ndarray:
        """[items]: the index of the category that diversity counts, or -1 for none."""
        role = "diversity_category" if self.inputs.has_column("diversity_category") else "category"
        return collect_label_indices(self.inputs.read_labels(role), len(self.items.ids))

    def _plan_pool(self, name: str, arm: Arm) -> PoolPlan:
        pool, statistics = arm.pool, arm.statistics
        item_filter = self._cache_array(
            self._filters, pool.where, lambda: self._build_item_filter(name, pool.where)
        )
        log_ratio = self._cache_array(
            self._edges,
            statistics,
            lambda: collect_edge_values(self.trie, statistics.prefix_popularity),
        )
        boost = None
        if weights := tuple(pool.boosts.items()):
            boost = self._cache_array(
                self._edges, (statistics, weights), lambda: self._compute_boost(name, arm)
            )
        settings = pool.build_settings(
            get_model_properties(self.models[pool.backbone_kind].backbone)
        )
        match = tuple(self._plan_match(name, *columns) for columns in sorted(pool.match.items()))
        max_per = tuple(sorted(pool.max_per.items()))
        for column in pool.max_per.keys() - self._groups.keys():
            self._groups[column] = self._build_item_groups(column, f"pools.{name}.max_per")
        return PoolPlan(
            settings, pool.precision, item_filter, log_ratio, boost, match, max_per, pool.seed
        )

    def _plan_match(self, name: str, user_column: str, item_column: str) -> str:
        """Return the key of the mask for one entry of the `match` of pool `name`."""
        key = self._keys.setdefault((MatchColumn, user_column, item_column), str(len(self._keys)))
        if key not in self._masks:
            config_key = f"pools.{name}.match.{user_column}"
            rows = self.inputs.read_value_lists(item_column, config_key)
            values, mask = build_match_mask(rows, len(self.items.ids), config_key)
            self._masks[key] = torch.from_numpy(mask)
            self._match_columns[key] = MatchColumn(user_column, item_column, values)
        return key

    def _build_item_groups(self, column: str, key: str) -> torch.Tensor:
        rows = self.inputs.read_values(column, key)
        with translate_read_errors("items"):
            groups = collect_label_indices(rows, len(self.items.ids))
        if groups.max() < 0:
            raise InputError(f"No item has a value in column '{column}'. Check it, and {key}.")
        return torch.from_numpy(groups)

    def _cache_array(
        self, arrays: dict[str, torch.Tensor], source: Hashable, build: Callable[[], torch.Tensor]
    ) -> str:
        """Return the key of `source` in `arrays`, calling `build` only for a new `source`."""
        key = self._keys.setdefault(source, str(len(self._keys)))
        if key not in arrays:
            arrays[key] = build()
        return key

    def _build_item_filter(self, name: str, where: str | None) -> torch.Tensor:
        key = f"pools.{name}.where"
        allowed = np.zeros_like(self.items.available)
        with translate_spark_errors(f"{key} can't be used", f"Correct the predicate. {TEXT_HINT}"):
            allowed[self.inputs.select_eligible(where, key).toArrow()[ITEM].to_numpy()] = True
        allowed &= self.items.available
        if not allowed.any():
            remedy = f"{key} and " if where else ""
            raise RefusedError(
                f"Pool {name} has no item to show. Check {remedy}which items are available."
            )
        return torch.from_numpy(allowed)

    def _compute_boost(self, name: str, arm: Arm) -> torch.Tensor:
        terms = []
        for column, weight in arm.pool.boosts.items():
            if (key := (arm.statistics, column)) not in self._unit_boosts:
                numbers = self.inputs.read_numbers(column, f"pools.{name}.boosts")
                items = replace_popularity_with_rank(arm.statistics.item_popularity, numbers)
                prefixes = compute_prefix_popularity(items, arm.statistics.pcp)
                self._unit_boosts[key] = collect_edge_values(self.trie, prefixes)
            terms.append(weight * self._unit_boosts[key])
        return torch.stack(terms).sum(0)


def collect_edge_values(trie: Trie, prefixes: DataFrame) -> torch.Tensor:
    """Return the `log_ratio` in `prefixes` of each edge of `trie`.

    Only nonzero values are collected: most edges of a sparse trie have no sibling, and so are 0.
    A prefix that `trie` lacks, as all its items were left out, is skipped.
    """
    # Rounding errors vary with the order of Spark's sums, and must not change a shard's key.
    nonzero = prefixes.where(F.abs(LOG_RATIO) > 1e-9)
    rows = nonzero.select(LEVEL, PREFIX, LOG_RATIO).toArrow()
    values = [torch.zeros(level.children) for level in trie.levels]
    for level in rows[LEVEL].unique().to_pylist():
        level_rows = rows.filter(pc.field(LEVEL) == level)
        codes = torch.from_numpy(to_matrix(level_rows[PREFIX]))
        nodes = trie.locate(codes).clamp(max=len(values[level - 1]) - 1)
        is_in_trie = (trie.get_prefixes(level, nodes)[:, :level] == codes).all(1)
        values[level - 1][nodes[is_in_trie]] = to_tensor(level_rows[LOG_RATIO]).float()[is_in_trie]
    return torch.cat(values)


def _rank_items(statistics: Statistics) -> torch.Tensor:
    """Return each item's rank by descending clicks, then by ID."""
    clicks = statistics.item_popularity.select(ITEM, CLICKS).toArrow().sort_by(ITEM)[CLICKS]
    return (-to_tensor(clicks)).argsort(stable=True).argsort().int()
