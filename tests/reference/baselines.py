"""The baselines, written for clarity. Clicks are (user, item, age in days), oldest first."""

import math
from collections import Counter, defaultdict

import numpy as np


def compute_shares(clicks, half_life_days, item_count):
    counts = np.zeros(item_count)
    for _, item, age in clicks:
        counts[item] += 0.5 ** (age / half_life_days)
    return counts / counts.sum()


def compute_covisitation(clicks, item_count, distance, items_per_user):
    latest_items = defaultdict(list)
    for user, item, _ in reversed(clicks):
        if item not in latest_items[user]:
            latest_items[user].append(item)
    counts = Counter()
    for items in latest_items.values():
        for first_index, first in enumerate(items[:items_per_user]):
            for second_index, second in enumerate(items[:items_per_user]):
                counts[first, second] += abs(first_index - second_index) <= distance
    similarity = np.zeros((item_count, item_count))
    for (first, second), count in counts.items():
        similarity[first, second] = count / math.sqrt(counts[first, first] * counts[second, second])
    return similarity


def compute_scores(user_clicks, blend, shares, similarity):
    """Return the score of every item for the user who made `user_clicks`."""
    scores = blend.popular_weight * shares
    if blend.repeat_weight and user_clicks:
        own_shares = compute_shares(user_clicks, blend.repeat_half_life_days, len(shares))
        sums = own_shares * shares**blend.repeat_exponent
        scores = scores + blend.repeat_weight * sums / sums.sum()
    if blend.covisitation_weight and user_clicks:
        sums = sum(
            0.5 ** (age / blend.covisitation_half_life_days) * similarity[item]
            for _, item, age in user_clicks
        )
        sums = sums * shares**blend.covisitation_exponent
        scores = scores + blend.covisitation_weight * sums / sums.sum()
    return scores


def build_list(scores, shares, eligible_items, k):
    return sorted(eligible_items, key=lambda item: (-scores[item], -shares[item], item))[:k]
