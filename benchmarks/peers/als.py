"""Spark's implicit ALS on a time split, tuned on the horizon before and scored by semgen's recall.

A user without factors gets the list of the `recent_popular` baseline.
"""

from dataclasses import asdict, dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import torch
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from semgen.commands.context import RunContext
from semgen.core.search.exclusion import select_excluded_items
from semgen.evaluate.baselines.lists import ListBuilder
from semgen.evaluate.baselines.settings import RECENT_POPULAR
from semgen.evaluate.baselines.suite import TUNING_USER_COUNT, BaselineSuite
from semgen.evaluate.held_out_users import HeldOutUsers, build_held_out_rows
from semgen.evaluate.metrics import PADDING, Outcome, iterate_recall_terms
from semgen.evaluate.splits import Split, split_next_days
from semgen.run_date import MICROS_PER_DAY
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import collect_item_values, to_matrix
from semgen.spark.columns import AVAILABLE, ITEM, TS, USER_ID

KS = (10, 100)
ALPHAS = (5, 40)  # The confidence is 1 + alpha * log(1 + decayed clicks).
HALF_LIFE_HORIZONS = (1, 10)  # the half-life of a click, in horizons
REGULARIZATION, ITERATION_COUNT = 0.1, 8
_USERS_PER_BATCH = 1000


@dataclass(frozen=True)
class AlsSettings:
    rank: int
    alpha: float
    half_life_days: float


@dataclass(frozen=True)
class AlsResult:
    settings: dict[str, float]
    metrics: dict[str, float]


class _SplitScorer:
    """Fits ALS on the known clicks of `split`, and scores its lists of the `allowed` [items]."""

    def __init__(
        self, context: RunContext, split: Split, items: DataFrame, allowed: np.ndarray
    ) -> None:
        self._split, self._allowed = split, allowed
        rows = build_held_out_rows(split, items, context.config).toArrow()
        self._user_ids = rows[USER_ID].to_pandas()
        self._users = HeldOutUsers.parse(rows, context.config.clicks.events)
        self._baselines = BaselineSuite(split, items, len(allowed), context.config)
        self._fit_factors = cache(self._fit_factors)

    def compute_metrics(
        self, settings: AlsSettings, exclude_seen: bool, *, fills_cold_users: bool
    ) -> dict[str, float]:
        """Return the recalls at KS. Unless `fills_cold_users`, new users get empty lists."""
        user_factors, item_factors = self._fit_factors(settings)
        excluded = select_excluded_items(self._users.seen, exclude_seen)
        is_listable = torch.from_numpy(self._allowed) & item_factors.any(1)
        batches = []
        for rows in torch.arange(len(user_factors)).split(_USERS_PER_BATCH):
            scores = (user_factors[rows] @ item_factors.T).masked_fill_(~is_listable, -torch.inf)
            batch_excluded = excluded.select_rows(rows)
            scores[batch_excluded.owners, batch_excluded.values] = -torch.inf
            top = scores.topk(min(max(KS), len(item_factors)))
            batches.append(top.indices.masked_fill(top.values.isinf(), PADDING))
        lists = torch.cat(batches).numpy()
        is_cold = ~user_factors.any(1).numpy()
        lists[is_cold] = self._list_popular_items() if fills_cold_users else PADDING
        terms = iterate_recall_terms(Outcome.from_targets(lists, self._users.targets), KS)
        return {
            name: float(np.average(values, weights=weights))
            for name, values, weights in terms
            if weights.any()
        }

    def _list_popular_items(self) -> np.ndarray:
        heuristic = self._baselines.tune([False], self._allowed, max(KS))[RECENT_POPULAR]
        statistics = self._baselines.compute_statistics([heuristic])
        popularity = statistics.popularity[heuristic.popular_half_life_days]
        builder = ListBuilder(popularity, statistics, self._allowed, max(KS))
        no_clicks = self._users.history.select_rows(torch.tensor([0])).keep_last(0)
        return builder.build_lists(heuristic.blend, no_clicks, no_clicks)[0]

    def _fit_factors(self, settings: AlsSettings) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the factors of the evaluated users and of the items; zeros without clicks."""
        known = self._split.known
        age_days = (self._split.cutoff.micros - F.col(TS)) / MICROS_PER_DAY
        rating = F.log1p(F.sum(F.pow(0.5, age_days / settings.half_life_days))).alias("rating")
        ratings = known.groupBy(USER_ID, ITEM).agg(rating).toArrow().to_pandas()
        # ALS needs integer IDs.
        ratings[USER_ID], user_ids = pd.factorize(ratings[USER_ID], sort=True)
        block_count = known.sparkSession.sparkContext.defaultParallelism
        model = ALS(
            rank=settings.rank,
            alpha=settings.alpha,
            regParam=REGULARIZATION,
            maxIter=ITERATION_COUNT,
            implicitPrefs=True,
            userCol=USER_ID,
            itemCol=ITEM,
            numUserBlocks=block_count,
            numItemBlocks=block_count,
            seed=0,
        ).fit(known.sparkSession.createDataFrame(ratings))
        # `get_indexer` returns -1 for a new user, which selects the extra row of zeros.
        user_factors = _collect_factors(model.userFactors, len(user_ids) + 1)
        user_rows = torch.from_numpy(user_ids.get_indexer(self._user_ids))
        return user_factors[user_rows], _collect_factors(model.itemFactors, len(self._allowed))


def evaluate_als(context: RunContext, rank: int) -> dict[str | bool, AlsResult]:
    """Score ALS of `rank` on the days from `context`'s date, by exclude_seen: auto and True."""
    config, days = context.config, context.config.evaluate.days
    inputs = read_sources(context.scope, config, context.run_date, days_after=days)
    items, event_weights = inputs.items, config.clicks.event_weights
    allowed = collect_item_values(items.select(ITEM, F.col(AVAILABLE).cast("int")), items.count())
    split = split_next_days(inputs.clicks.rows, context.run_date, days, event_weights)
    tuning_split = split.split_previous_horizon(event_weights).sample_users(TUNING_USER_COUNT)
    tuner, scorer = (
        _SplitScorer(context, entry, items, allowed > 0) for entry in (tuning_split, split)
    )

    grid = [
        AlsSettings(rank, alpha, horizons * days)
        for alpha, horizons in product(ALPHAS, HALF_LIFE_HORIZONS)
    ]
    recalls = {
        point: tuner.compute_metrics(*point, fills_cold_users=False)[f"recall_at_{max(KS)}"]
        for point in product(grid, (True, False))
    }
    results = {}
    for pool_setting, options in (("auto", (True, False)), (True, (True,))):
        settings, exclude_seen = max(product(grid, options), key=recalls.__getitem__)
        results[pool_setting] = AlsResult(
            asdict(settings) | {"exclude_seen": exclude_seen},
            scorer.compute_metrics(settings, exclude_seen, fills_cold_users=True),
        )
    return results


def _collect_factors(rows: DataFrame, row_count: int) -> torch.Tensor:
    table = rows.toArrow()
    values = to_matrix(table["features"])
    factors = np.zeros((row_count, values.shape[1]), np.float32)
    factors[table["id"].to_numpy()] = values
    return torch.from_numpy(factors)
