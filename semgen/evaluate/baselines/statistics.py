"""The item statistics that the baselines read. Spark aggregates them, and their size is bounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy.sparse import csr_array, diags_array, load_npz, save_npz

from semgen.run_date import MICROS_PER_DAY
from semgen.spark.columns import HISTORY, ITEM, TS, USER_ID
from semgen.stats.histories import group_histories, list_order_columns

HISTORY_LENGTH = 2000  # the latest clicks of a user that the baselines read
COVISITATION_ITEMS_PER_USER = 500
COVISITATION_DISTANCE = 10  # in a user's distinct items, ordered by their last clicks
NEIGHBORS_PER_ITEM = 100
SUCCESSORS_PER_ITEM = 200
MAX_PAIRS = 5_000_000  # The driver and every worker hold them in memory.

_OTHER, _SCORE = "other", "score"
_POPULARITY_FILE = "popularity.npz"
_COVISITATION_FILE, _SUCCESSORS_FILE = "covisitation.npz", "successors.npz"


@dataclass(frozen=True)
class Popularity:
    shares: np.ndarray  # [items]: of all decayed clicks
    order: np.ndarray  # the items, most popular first


@dataclass(frozen=True)
class BaselineStatistics:
    """The statistics at one cutoff. A matrix row has the scores that a click on its item adds."""

    popularity: Mapping[float, Popularity]  # by half-life in days
    covisitation: csr_array  # [items, items]
    successors: csr_array  # [items, items]

    @classmethod
    def create_empty(cls, item_count: int) -> BaselineStatistics:
        """Create the statistics of `item_count` items without entries."""
        return cls({}, csr_array((item_count, item_count)), csr_array((item_count, item_count)))

    def save(self, directory: Path) -> None:
        """Write the statistics into `directory`."""
        entries = self.popularity.values()
        np.savez(
            directory / _POPULARITY_FILE,
            half_lives=list(self.popularity),
            shares=[entry.shares for entry in entries],
            orders=[entry.order for entry in entries],
        )
        save_npz(directory / _COVISITATION_FILE, self.covisitation, compressed=False)
        save_npz(directory / _SUCCESSORS_FILE, self.successors, compressed=False)

    @classmethod
    def load(cls, directory: Path) -> BaselineStatistics:
        """Read the statistics that `save` wrote into `directory`."""
        with np.load(directory / _POPULARITY_FILE) as arrays:
            entries = map(Popularity, arrays["shares"], arrays["orders"], strict=True)
            popularity = dict(zip(arrays["half_lives"].tolist(), entries, strict=True))
        return cls(
            popularity,
            load_npz(directory / _COVISITATION_FILE),
            load_npz(directory / _SUCCESSORS_FILE),
        )


def compute_popularity(
    clicks: DataFrame, cutoff: int, half_lives: Sequence[float], item_count: int
) -> Mapping[float, Popularity]:
    """Return the popularity at `cutoff` (microseconds) for each of `half_lives` (days).

    Counts that underflow to equal values are ordered by the longest half-life, then by item.
    """
    age_days = (cutoff - F.col(TS)) / MICROS_PER_DAY
    sums = [F.sum(F.exp(age_days * (-np.log(2) / half_life))) for half_life in half_lives]
    item_column, *count_columns = clicks.groupBy(ITEM).agg(*sums).toArrow().columns
    counts = np.zeros((len(half_lives), item_count))
    # Rounding errors vary with the order of Spark's sums, and must not break ties.
    mantissas, exponents = np.frexp([column.to_numpy() for column in count_columns])
    counts[:, item_column.to_numpy()] = np.ldexp(mantissas.round(9), exponents)
    longest = counts[np.argmax(half_lives)]
    return {
        half_life: Popularity(row / (row.sum() or 1), np.lexsort((-longest, -row)))
        for half_life, row in zip(half_lives, counts, strict=True)
    }


def compute_covisitation(clicks: DataFrame, item_count: int) -> csr_array:
    """Return the cosine similarity c(i, j) / sqrt(c(i, i) c(j, j)) of the items of `clicks`.

    c counts the users who have both items within COVISITATION_DISTANCE of each other. A user adds
    a bounded number of pairs, however many clicks they have.
    """
    histories = group_histories(clicks, HISTORY_LENGTH)
    latest = F.slice(F.array_distinct(F.reverse(HISTORY)), 1, COVISITATION_ITEMS_PER_USER)
    visits = histories.select(latest.alias("latest")).select(
        "latest", F.posexplode("latest").alias("index", ITEM)
    )
    following = F.slice("latest", F.col("index") + 1, COVISITATION_DISTANCE + 1)
    pairs = visits.select(ITEM, F.explode(following).alias(_OTHER))
    # Counting unordered pairs halves the shuffle.
    unordered = pairs.groupBy(
        F.least(ITEM, _OTHER).alias("low"), F.greatest(ITEM, _OTHER).alias("high")
    ).count()
    both_orders = unordered.select(
        F.explode(F.array_distinct(F.array("low", "high"))).alias(ITEM),
        (F.col("low").cast("long") + F.col("high") - F.col(ITEM)).alias(_OTHER),
        "count",
    )
    # The largest count of an item is c(j, j), and the largest score of a row is sqrt(c(i, i)).
    score = F.col("count") / F.sqrt(F.max("count").over(Window.partitionBy(_OTHER)))
    scores = _collect_top_pairs(
        both_orders.withColumn(_SCORE, score), NEIGHBORS_PER_ITEM, item_count
    )
    return diags_array(1 / np.maximum(scores.max(axis=1).toarray(), 1)) @ scores


def count_successors(clicks: DataFrame, item_count: int) -> csr_array:
    """Return how often a column's item was a user's next one in `clicks` after a row's item."""
    following = F.lead(ITEM).over(Window.partitionBy(USER_ID).orderBy(*list_order_columns()))
    pairs = clicks.select(ITEM, following.alias(_OTHER)).dropna()
    counts = pairs.groupBy(ITEM, _OTHER).agg(F.count("*").alias(_SCORE))
    return _collect_top_pairs(counts, SUCCESSORS_PER_ITEM, item_count)


def _collect_top_pairs(pairs: DataFrame, pairs_per_item: int, item_count: int) -> csr_array:
    """Collect the best `pairs` (item, other, score) of each item, and at most MAX_PAIRS in all."""
    rank = F.row_number().over(Window.partitionBy(ITEM).orderBy(F.desc(_SCORE), _OTHER))
    top_pairs = pairs.withColumn("rank", rank).where(F.col("rank") <= pairs_per_item)
    if item_count * pairs_per_item > MAX_PAIRS:
        top_pairs = top_pairs.orderBy(F.desc(_SCORE), ITEM, _OTHER).limit(MAX_PAIRS)
    table = top_pairs.select(ITEM, _OTHER, _SCORE).toArrow()
    item, other, score = (column.to_numpy() for column in table.columns)
    return csr_array((score.astype(float), (item, other)), (item_count, item_count))
