"""The baselines of one split: their statistics, and their settings for each pool."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.config import Config
from semgen.core.bundle_format import BundleContents
from semgen.core.search.spec import ExcludeSeen
from semgen.evaluate.baselines.settings import Heuristic
from semgen.evaluate.baselines.statistics import (
    BaselineStatistics,
    compute_covisitation,
    compute_popularity,
    count_successors,
)
from semgen.evaluate.baselines.tuning import (
    POPULAR_HALF_LIFE_DAYS,
    TuningSample,
    build_fixed_heuristics,
    tune_heuristics,
)
from semgen.evaluate.held_out_users import HeldOutUsers, build_held_out_rows
from semgen.evaluate.splits import Split
from semgen.recall.requests import lookup_match_values
from semgen.recall.rules import ItemRules
from semgen.spark.columns import TS, USER_ID
from semgen.spark.scope import run_concurrently
lazy from semgen.evaluate.baselines.rules import UserRules  # It imports Numba.

TUNING_USER_COUNT = 2000
# The popular half-lives where there is no horizon to tune on.
_SHORT_LOG_HALF_LIFE_DAYS, _LEAVE_ONE_OUT_HALF_LIFE_DAYS = 1, 365


class BaselineSuite:
    """Reads only the known clicks of `split`. `items` has `item_count` rows.

    `attributes` has the users' match columns, if a pool has `match`.
    """

    def __init__(
        self,
        split: Split,
        items: DataFrame,
        item_count: int,
        config: Config,
        attributes: DataFrame | None = None,
    ) -> None:
        self._split, self._items, self._item_count, self._config = split, items, item_count, config
        self._attributes = attributes
        self._tuned: dict[tuple[object, ...], dict[str, Heuristic]] = {}

    def tune(
        self, exclude_seen_options: Sequence[ExcludeSeen], allowed: np.ndarray, k: int
    ) -> dict[str, Heuristic]:
        """Return the tuned baselines, by name, for lists of `k` of the `allowed` [items].

        Each takes the best of `exclude_seen_options`, or the first if there is nothing to tune on.
        """
        if self.tuning_sample is None:
            is_time_split = self._split.cutoff is not None
            days = _SHORT_LOG_HALF_LIFE_DAYS if is_time_split else _LEAVE_ONE_OUT_HALF_LIFE_DAYS
            return build_fixed_heuristics(exclude_seen_options[0], days)
        if (key := (tuple(exclude_seen_options), allowed.tobytes(), k)) not in self._tuned:
            self._tuned[key] = tune_heuristics(self.tuning_sample, exclude_seen_options, allowed, k)
        return self._tuned[key]

    def tune_for_pool(
        self, exclude_seen_options: Sequence[ExcludeSeen], contents: BundleContents, name: str
    ) -> dict[str, Heuristic]:
        """Return the result of `tune` under the k, items and rules of pool `name` of `contents`."""
        pool, sample = contents.pools[name], self.tuning_sample
        rules, k = ItemRules.from_pool(contents.catalog, pool), pool.settings.k
        if sample is None or not (pool.match or pool.max_per):
            return self.tune(exclude_seen_options, rules.allowed, k)
        match_values = lookup_match_values(sample.rows, contents.get_match_columns(name))
        user_rules = UserRules(rules, match_values)
        return tune_heuristics(sample, exclude_seen_options, rules.allowed, k, user_rules)

    def compute_statistics(self, heuristics: Collection[Heuristic]) -> BaselineStatistics:
        """Return the statistics that `heuristics` read, at the split's cutoff."""
        statistics = BaselineStatistics.create_empty(self._item_count)
        if half_lives := {days for entry in heuristics if (days := entry.popular_half_life_days)}:
            popularity = {days: self._statistics.popularity[days] for days in half_lives}
            statistics = replace(self._statistics, popularity=popularity)
        if any(entry.blend.successor_weight for entry in heuristics):
            successors = count_successors(self._split.known, self._item_count)
            statistics = replace(statistics, successors=successors)
        return statistics

    @cached_property
    def tuning_sample(self) -> TuningSample | None:
        """A hashed sample of the users of the horizon before the split's.

        None if there is no such horizon, or if none of those users has a click before it.
        """
        if (split := self._split.split_previous_horizon(self._config.clicks.event_weights)) is None:
            return None
        split = split.sample_users(TUNING_USER_COUNT)
        held_out_rows = build_held_out_rows(split, self._items, self._config)
        if self._attributes is not None:
            held_out_rows = held_out_rows.join(self._attributes, USER_ID, "left")
        rows, statistics = run_concurrently(
            self._items.sparkSession,
            [
                held_out_rows.toArrow,
                partial(self._aggregate_clicks, split),
            ],
        )
        if not len(rows):
            return None
        rows = rows.sort_by(USER_ID)
        users = HeldOutUsers.parse(rows, self._config.clicks.events)
        return TuningSample(users, statistics, rows) if len(users.history.values) else None

    @cached_property
    def _statistics(self) -> BaselineStatistics:
        return self._aggregate_clicks(self._split)

    def _aggregate_clicks(self, split: Split) -> BaselineStatistics:
        """Compute the popularity and the co-visitation of the known clicks of `split`."""
        known, item_count = split.known, self._item_count
        cutoff = split.cutoff.micros if split.cutoff else known.agg(F.max(TS)).collect()[0][0]
        popularity, covisitation = run_concurrently(
            known.sparkSession,
            [
                partial(compute_popularity, known, cutoff, POPULAR_HALF_LIFE_DAYS, item_count),
                partial(compute_covisitation, known, item_count),
            ],
        )
        empty = BaselineStatistics.create_empty(item_count)
        return replace(empty, popularity=popularity, covisitation=covisitation)
