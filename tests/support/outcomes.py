"""Rows of `pool_metrics` for a simulated shop, computed by the executors' code without Spark."""

import datetime as dt
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from semgen.evaluate.outcomes.scoring import compute_metrics
from semgen.evaluate.outcomes.sums import BUCKET_COUNT, IMPRESSIONS, BatchScorer, PoolCutoffs

FIRST_DATE = dt.date(2026, 3, 1)
ITEM_COUNT, LIST_LENGTH, HORIZON_DAYS = 500, 20, 7


class SimulatedOutcomes:
    """Users with a favourite range of items, whose click windows overlap from date to date."""

    def __init__(self, user_count, date_count, seed=0):
        rng = np.random.default_rng(seed)
        self.user_count, self.date_count = user_count, date_count
        self.buckets = rng.integers(BUCKET_COUNT, size=user_count)
        self.favourites = rng.integers(ITEM_COUNT, size=user_count)
        daily_rates, loyalty = rng.lognormal(-1.5, 1, user_count), rng.beta(1, 1, user_count)
        day_count = date_count + HORIZON_DAYS - 1
        users = np.arange(user_count).repeat(rng.poisson(daily_rates * day_count))
        nearby = (self.favourites[users] + rng.integers(LIST_LENGTH, size=len(users))) % ITEM_COUNT
        random_items = rng.integers(ITEM_COUNT, size=len(users))
        items = np.where(rng.random(len(users)) < loyalty[users], nearby, random_items)
        days = rng.integers(day_count, size=len(users))
        self._targets = []
        for day in range(date_count):
            targets = defaultdict(set)
            in_window = (days >= day) & (days < day + HORIZON_DAYS)
            for user, item in zip(users[in_window], items[in_window], strict=True):
                targets[user].add(item)
            lists = [sorted(targets[user]) or None for user in range(user_count)]
            self._targets.append(pa.array(lists, pa.list_(pa.int32())))

    def score(self, pool, users=slice(None), wrong_count=0, ks=(LIST_LENGTH,)):
        """Score lists of the `users`' favourites, of which `wrong_count` are other items."""
        users = np.arange(self.user_count)[users]
        lists = (self.favourites[users, None] + wrong_count + np.arange(LIST_LENGTH)) % ITEM_COUNT
        cutoffs = {pool: PoolCutoffs(list(ks), np.arange(LIST_LENGTH))}
        scorer = BatchScorer(pa.array(range(ITEM_COUNT)), np.ones(ITEM_COUNT, np.int8), cutoffs, {})
        offsets = np.arange(len(users) + 1, dtype=np.int32) * LIST_LENGTH
        rows = []
        for day, all_targets in enumerate(self._targets):
            targets = all_targets.take(users)
            batch = pa.record_batch(
                {
                    "pool": pa.repeat(pool, len(users)),
                    "item_ids": pa.ListArray.from_arrays(offsets, lists.ravel()),
                    "bucket": self.buckets[users],
                    "targets": targets,
                    "target_events": targets,
                    "seen": pa.nulls(len(users), targets.type),
                }
            )
            sums = {k: defaultdict(dict) for k in ks}
            for row in pa.Table.from_batches(scorer([batch])).to_pylist():
                sums[row["k"]][row["name"]][row["index"]] = row["value"]
            for k in ks:
                sums[k][IMPRESSIONS] = Counter(sums[k][IMPRESSIONS].values())
                keys = {"pool": pool, "k": k, "days": HORIZON_DAYS}
                date = FIRST_DATE + dt.timedelta(day)
                rows.append({"run_date": date, **keys, **compute_metrics(sums[k], ITEM_COUNT)})
        return rows
