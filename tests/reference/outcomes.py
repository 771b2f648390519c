"""`pool_metrics` from the published tables and the clicks, one user at a time."""

import datetime as dt
import math
from collections import Counter

import numpy as np
import pandas as pd

GROUPS = ("unclicked", *(f"fifth_{number}" for number in range(1, 6)))


def compute_pool_metrics(read_table, clicks, date, days, ks_by_pool, timezone="UTC", weights=None):
    """Return the metrics of `date`, indexed by pool and k.

    `read_table` maps a table's name to its rows. `clicks` has only the usable rows.
    """
    lists, default_lists, items = (
        read_table(name).loc[lambda rows: rows.run_date == date]
        for name in ("candidates", "default_candidates", "item_popularity")
    )
    start, end = (pd.Timestamp(date + dt.timedelta(offset), tz=timezone) for offset in (0, days))
    known = clicks[clicks.ts < start]
    seen = set(zip(known.user_id, known.item_id, strict=True))
    targets = {}
    for click in clicks[(clicks.ts >= start) & (clicks.ts < end)].itertuples():
        if weight := weights.get(click.event, 1) if weights else 1:
            user_targets = targets.setdefault(click.user_id, {})
            user_targets[click.item_id] = max(weight, user_targets.get(click.item_id, 0))
    groups = _assign_groups(dict(zip(items.item_id, items.clicks, strict=True)), targets)
    available = items.item_id[items.available & items.sid.notna()]

    rows = {}
    for pool, ks in ks_by_pool.items():
        [default_list] = default_lists.item_ids[default_lists.pool == pool]
        pool_lists = lists[lists.pool == pool].set_index("user_id").item_ids
        for k in ks:
            heads = {user: list(item_ids[:k]) for user, item_ids in pool_lists.items()}
            rows[pool, k] = {
                **_compute_accuracy(heads, list(default_list[:k]), targets, seen, groups, k),
                **_compute_exposure(heads.values(), available),
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["pool", "k"]).sort_index()


def assert_metrics_match(stored, date, expected):
    """The rows of `date` in `stored` equal `expected` to 1e-9, and are null where it is."""
    actual = stored[stored.run_date == date].set_index(["pool", "k"]).sort_index()
    assert list(actual.index) == list(expected.index)
    for name in expected:
        np.testing.assert_allclose(
            actual[name].astype(float), expected[name], rtol=0, atol=1e-9, err_msg=name
        )


def _assign_groups(click_counts, targets):
    """Return each target's popularity group. The quintiles have equally many targets."""
    target_items = [item for user_targets in targets.values() for item in user_targets]
    counts = np.array([click_counts.get(item, 0) for item in target_items])
    counts = counts[counts > 0]
    return {
        item: GROUPS[1 + 5 * (counts < click_counts[item]).sum() // len(counts)]
        if click_counts.get(item)
        else GROUPS[0]
        for item in set(target_items)
    }


def _compute_accuracy(heads, default_list, targets, seen, groups, k):
    names = ("recall", "ndcg", "hit_rate", "default_list_recall", "unseen_recall", "repeat_recall")
    values = {name: [] for name in names}
    hit_weights, group_weights = Counter(), Counter()
    for user in heads.keys() & targets.keys():
        head, weights = heads[user], targets[user]
        unseen = {item: weight for item, weight in weights.items() if (user, item) not in seen}
        repeated = {item: weight for item, weight in weights.items() if (user, item) in seen}
        for name, listed, subset in (
            ("recall", head, weights),
            ("default_list_recall", default_list, weights),
            ("unseen_recall", head, unseen),
            ("repeat_recall", head, repeated),
        ):
            if subset:
                values[name].append(
                    sum(subset.get(item, 0) for item in listed) / sum(subset.values())
                )
        values["hit_rate"].append(any(item in weights for item in head))
        ideal_gains = sorted(weights.values(), reverse=True)[:k]
        gains = [weights.get(item, 0) for item in head]
        values["ndcg"].append(_compute_dcg(gains) / _compute_dcg(ideal_gains))
        for item, weight in weights.items():
            group_weights[groups[item]] += weight
            hit_weights[groups[item]] += weight * (item in head)
    return {
        "users": len(values["recall"]),
        **{name: np.mean(values[name]) if values[name] else math.nan for name in names},
        **{
            f"{name}_recall": hit_weights[name] / (group_weights[name] or math.nan)
            for name in GROUPS
        },
    }


def _compute_dcg(gains):
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _compute_exposure(heads, available):
    impressions = Counter(item for head in heads for item in head)
    counts = np.array([impressions[item] for item in available])
    mean_difference = np.abs(counts[:, None] - counts).mean()
    return {"gini": mean_difference / (2 * counts.mean()), "coverage": (counts > 0).mean()}
