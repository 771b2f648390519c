"""The statistics in plain NumPy."""

import datetime as dt
from collections import Counter
from zoneinfo import ZoneInfo

import numpy as np


def compute_reference_statistics(items, clicks, date, timezone, pcp):
    """Return the rows and the schema of each statistics table, by name.

    `items` holds (item_id, category, sid, available), and `clicks` holds (user_id, item_id, ts).
    """

    def compute_midnight(days_before):
        day = date - dt.timedelta(days=days_before)
        return dt.datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(timezone)).timestamp()

    cutoff, item_ids = compute_midnight(0), {item[0] for item in items}
    clicks = [(user, item, ts.timestamp()) for user, item, ts in clicks if item in item_ids]
    clicks = [click for click in clicks if click[2] < cutoff]
    if pcp.count == "once_per_day":
        by_day = {
            (user, item, dt.datetime.fromtimestamp(ts, ZoneInfo(timezone)).date()): (user, item, ts)
            for user, item, ts in sorted(clicks)
        }
        clicks = list(by_day.values())
    click_counts = Counter(
        item for _, item, ts in clicks if ts >= compute_midnight(pcp.popularity_days)
    )
    overall_quantile = np.quantile([click_counts[item] for item in item_ids], pcp.quantile)

    categories, scale = [], {}
    for category in {item[1] for item in items}:
        counts = [click_counts[item[0]] for item in items if item[1] == category]
        quantile = np.quantile(counts, pcp.quantile)
        is_small = len(counts) < pcp.min_category_items or sum(counts) < pcp.min_category_clicks
        is_sparse = bool(category is None or is_small or quantile < 1)
        scale[category] = float(max(overall_quantile if is_sparse else quantile, 1))
        categories.append((category, len(counts), sum(counts), scale[category], is_sparse))

    popularity = {
        item: float(np.clip(np.log1p(click_counts[item]) / np.log1p(scale[category]), 0, 1))
        for item, category, _, _ in items
    }

    items_by_prefix = {}
    for item, _, sid, available in items:
        for length in range(len(sid) + 1) if available else ():
            items_by_prefix.setdefault(tuple(sid[:length]), []).append(item)
    prefix_popularity = {
        prefix: np.mean([popularity[item] ** pcp.rho for item in members]) ** (1 / pcp.rho)
        for prefix, members in items_by_prefix.items()
    }
    log_popularity = {
        prefix: np.log(value + pcp.delta) for prefix, value in prefix_popularity.items()
    }
    prefixes = [
        (
            len(prefix),
            "-".join(map(str, prefix)),
            len(members),
            sum(click_counts[item] for item in members),
            float(prefix_popularity[prefix]),
            float(log_popularity[prefix] - log_popularity[prefix[:-1]]) if prefix else None,
        )
        for prefix, members in items_by_prefix.items()
    ]

    recent = [click for click in clicks if click[2] >= compute_midnight(pcp.window_days)]
    click_users = np.array([user for user, _, _ in recent], object)
    weights = np.array([np.exp(-(cutoff - ts) / 86_400 / pcp.tau_days) for _, _, ts in recent])
    niche_values = np.array([1 - popularity[item] for _, item, _ in recent])
    prior_mean, centre = pcp.prior_mean, 0.5
    if prior_mean == "auto":
        prior_mean = centre = weights @ niche_values / weights.sum() if recent else 0.5
    s_niche = {}
    for user in {click[0] for click in clicks}:
        is_user, prior = click_users == user, pcp.prior_weight
        weighted_sum = weights[is_user] @ niche_values[is_user]
        total_weight = weights[is_user].sum()
        s_niche[user] = (
            (prior * prior_mean + weighted_sum) / (prior + total_weight)
            if is_user.any()
            else prior_mean
        )
    users = [
        (
            user,
            int((click_users == user).sum()),
            float(value),
            float(pcp.gamma / 2 * (1 + np.tanh(pcp.beta * (value - centre)))),
            float(
                100 * np.mean([round(other, 6) <= round(value, 6) for other in s_niche.values()])
            ),
        )
        for user, value in s_niche.items()
    ]

    return {
        "category_popularity": (
            categories,
            "category string, items long, clicks long, q99 double, is_sparse boolean",
        ),
        "item_popularity": (
            [(item, click_counts[item], popularity[item]) for item in item_ids],
            "item_id string, clicks long, popularity double",
        ),
        "prefix_popularity": (
            prefixes,
            "level int, prefix_key string, items long, clicks long, "
            "popularity double, log_ratio double",
        ),
        "user_alpha": (
            users,
            "user_id string, clicks long, s_niche double, alpha double, s_niche_percentile double",
        ),
    }
