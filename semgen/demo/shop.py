"""A seeded, simulated shop: a long tail, trends, and users with preferences and repeat visits."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pandas as pd

from semgen.spark.columns import AVAILABLE, CATEGORY, ITEM_ID, SID, USER_ID

SHELVES = {
    "kitchen": ("frying pan", "chef's knife", "kettle", "coffee grinder", "teapot", "baking tray"),
    "garden": ("spade", "hose", "planter", "pruner", "watering can", "bird feeder"),
    "shoes": ("sneakers", "boots", "sandals", "loafers", "slippers", "running shoes"),
    "toys": ("puzzle", "train set", "kite", "board game", "dollhouse", "building blocks"),
    "books": ("cookbook", "atlas", "novel", "travel guide", "biography", "dictionary"),
    "audio": ("headphones", "speaker", "turntable", "microphone", "radio", "amplifier"),
    "outdoor": ("tent", "backpack", "sleeping bag", "lantern", "camp stove", "hammock"),
    "beauty": ("shampoo", "face cream", "lipstick", "perfume", "soap", "sunscreen"),
}
SHELVES_PER_CATEGORY = 6
STYLES = ("classic", "deluxe", "everyday", "travel-size")
BRANDS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Larch", "Maple", "Rowan")

_TRENDING_SHARE = 0.1  # of the items
_TREND_PEAK_FACTOR, _TREND_WIDTH_DAYS = 20, 5
_PREFERRED_SHELF_SHARE = 0.8  # of the visits
_REPEAT_PROBABILITY = 0.35  # that a later visit also returns to an item of an earlier one
_SECONDS_PER_DAY, _SECONDS_BETWEEN_CLICKS = 86_400, 45


@dataclass(frozen=True)
class Shop:
    """The two source tables."""

    items: pd.DataFrame
    clicks: pd.DataFrame


def simulate_shop(
    end: dt.date, items: int = 2400, users: int = 3000, days: int = 70, seed: int = 0
) -> Shop:
    """Simulate `items` items and the clicks of `users` users in the `days` before `end` (UTC).

    Equal values of `seed` give equal tables.
    """
    rng = np.random.default_rng(seed)
    shelf = rng.integers(len(SHELVES) * SHELVES_PER_CATEGORY, size=items)
    style = rng.integers(len(STYLES), size=items)
    catalog = _build_catalog(rng, shelf, style)
    demand, item_ids = _simulate_demand(rng, items, days), catalog[ITEM_ID].tolist()
    rows = [
        (f"user-{user:04}", item_ids[item], age_seconds)
        for user in range(users)
        for item, age_seconds in _simulate_user(rng, shelf, style, demand)
    ]
    clicks = pd.DataFrame(rows, columns=[USER_ID, ITEM_ID, "age_seconds"])
    ts = pd.Timestamp(end, tz="UTC") - pd.to_timedelta(clicks.pop("age_seconds"), unit="s")
    return Shop(catalog, clicks.assign(ts=ts.dt.as_unit("us")))


def _build_catalog(rng: np.random.Generator, shelf: np.ndarray, style: np.ndarray) -> pd.DataFrame:
    """Return the items table for each item's `shelf` and `style` index."""
    serial = pd.Series(shelf).groupby([shelf, style]).cumcount().to_numpy()
    category_index, shelf_index = np.divmod(shelf, SHELVES_PER_CATEGORY)
    category = np.array(list(SHELVES))[category_index]
    product = np.array(list(SHELVES.values()))[category_index, shelf_index]
    edition, brand = np.divmod(serial, len(BRANDS))
    return pd.DataFrame(
        {
            ITEM_ID: [f"{name}-{number:04}" for number, name in enumerate(category)],
            "title": [
                f"{BRANDS[brand[item]]} {STYLES[style[item]]} {product[item]} {edition[item] + 1}"
                for item in range(len(shelf))
            ],
            CATEGORY: category,
            "shelf": product,
            SID: np.stack([category_index, shelf_index, style, serial], 1).tolist(),
            "price": rng.lognormal(3, 0.6, len(shelf)).round(2),
            AVAILABLE: rng.random(len(shelf)) > 0.02,
        }
    )


def _simulate_demand(rng: np.random.Generator, item_count: int, day_count: int) -> np.ndarray:
    """Return the relative demand [age in days, item]: a long tail, and a peak for some items."""
    popularity = rng.pareto(1.2, item_count) + 0.05
    peak_age = rng.uniform(0, day_count, item_count)
    peak_factor = np.where(rng.random(item_count) < _TRENDING_SHARE, _TREND_PEAK_FACTOR, 0)
    distance = (np.arange(day_count)[:, None] - peak_age) / _TREND_WIDTH_DAYS
    return popularity * (1 + peak_factor * np.exp(-(distance**2) / 2))


def _simulate_user(
    rng: np.random.Generator, shelf: np.ndarray, style: np.ndarray, demand: np.ndarray
) -> list[tuple[int, int]]:
    """Return one user's clicks as (item, age in seconds), oldest first."""
    # An exponent of 1.3 favors popular items; one near 0 ignores popularity.
    exponent, preferred_style = rng.uniform(0.1, 1.3), rng.integers(len(STYLES))
    preferred_shelves = rng.choice(shelf, 2)
    visit_ages = rng.integers(3600, len(demand) * _SECONDS_PER_DAY, 1 + rng.poisson(4))
    clicks: list[tuple[int, int]] = []
    for age in sorted(visit_ages.tolist(), reverse=True):
        is_preferred = rng.random() < _PREFERRED_SHELF_SHARE
        choices = np.flatnonzero(shelf == rng.choice(preferred_shelves if is_preferred else shelf))
        weights = demand[age // _SECONDS_PER_DAY, choices] ** exponent
        weights *= np.where(style[choices] == preferred_style, 3, 1)
        visit = rng.choice(choices, 1 + rng.poisson(2), p=weights / weights.sum()).tolist()
        if clicks and rng.random() < _REPEAT_PROBABILITY:
            visit.append(clicks[rng.integers(len(clicks))][0])
        clicks += [(item, age - _SECONDS_BETWEEN_CLICKS * rank) for rank, item in enumerate(visit)]
    return clicks
