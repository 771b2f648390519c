"""The statistics tables of one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pyspark.sql import DataFrame

from semgen.config.schema import PcpConfig
from semgen.spark.columns import ITEM, PRIOR_MEAN
from semgen.stats.covisits import compute_covisits
from semgen.stats.items import (
    add_click_counts,
    compute_category_popularity,
    compute_item_popularity,
)
from semgen.stats.prefixes import compute_prefix_popularity
from semgen.stats.trends import compute_item_trends
from semgen.stats.users import compute_user_alpha
from semgen.stats.windows import ClickWindows


@dataclass(frozen=True, eq=False)
class Statistics:
    category_popularity: DataFrame
    item_popularity: DataFrame
    prefix_popularity: DataFrame
    user_alpha: DataFrame
    pcp: PcpConfig
    # None for leave-one-out, and for a date that release 0.1.0 stored.
    item_trends: DataFrame | None = None
    cutoff_micros: int | None = None  # None for leave-one-out

    @property
    def tables(self) -> dict[str, DataFrame]:
        """The statistics, by output table name."""
        tables = {
            "category_popularity": self.category_popularity,
            "item_popularity": self.item_popularity,
            "prefix_popularity": self.prefix_popularity,
            "user_alpha": self.user_alpha,
        }
        return tables if self.item_trends is None else {**tables, "item_trends": self.item_trends}

    @cached_property
    def prior_mean(self) -> float:
        """pcp.prior_mean or, if that is auto, the value estimated from the clicks."""
        if self.pcp.prior_mean != "auto":
            return self.pcp.prior_mean
        return self.user_alpha.select(PRIOR_MEAN).take(1)[0][0]


def compute_statistics(
    items: DataFrame,
    windows: ClickWindows,
    additional_users: DataFrame | None,
    pcp: PcpConfig,
    cache: Callable[[DataFrame], DataFrame],
) -> Statistics:
    """Compute the statistics of `items` from the clicks in `windows`, under `pcp`.

    `additional_users` (user_id) get a row in user_alpha even without clicks. `cache` persists a
    DataFrame that is read more than once.
    """
    counted_items = cache(add_click_counts(items, windows.popularity_clicks))
    category_popularity = cache(compute_category_popularity(counted_items, pcp))
    item_popularity = cache(compute_item_popularity(counted_items, category_popularity))
    item_trends = None
    if windows.cutoff_micros is not None:
        counts = compute_item_trends(windows.trend_clicks, items, windows.cutoff_micros)
        covisits = compute_covisits(windows.trend_clicks, items, windows.cutoff_micros)
        item_trends = cache(counts.join(covisits.hint("shuffle_hash"), ITEM, "left"))
    return Statistics(
        category_popularity=category_popularity,
        item_popularity=item_popularity,
        prefix_popularity=cache(compute_prefix_popularity(item_popularity, pcp)),
        user_alpha=cache(
            compute_user_alpha(
                windows.aged_clicks,
                item_popularity,
                additional_users,
                pcp,
                cache,
                windows.outlier_ids,
            )
        ),
        pcp=pcp,
        item_trends=item_trends,
        cutoff_micros=windows.cutoff_micros,
    )
