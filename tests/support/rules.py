"""Random `match` and `max_per` rules, with each user's eligible items."""

from dataclasses import dataclass

import numpy as np

from semgen.core.search.protocol import NO_VALUE, UNMATCHED_VALUE
from semgen.recall.rules import Cap, ItemRules
from tests.reference.rules import fits_caps


def is_within_caps(items, caps):
    return all(fits_caps(item, items[:index], caps) for index, item in enumerate(items))


def select_in_order(ordered_items, caps, k):
    """Return the first `k` of `ordered_items` that each fit `caps` beside the earlier ones."""
    selected = []
    for item in ordered_items:
        if len(selected) < k and fits_caps(item, selected, caps):
            selected.append(item)
    return selected


@dataclass
class RandomRules:
    rules: ItemRules
    match_values: np.ndarray  # [users, columns]
    eligible_items: list[list[int]]  # by user

    @classmethod
    def generate(cls, rng, item_count, user_count, match_count, cap_count):
        allowed = rng.random(item_count) < 0.8
        tables = [rng.random((3, item_count)) < [[0.2], [0.6], [0.9]] for _ in range(match_count)]
        values = rng.integers(UNMATCHED_VALUE, 3, (user_count, match_count))
        caps = [
            Cap(
                rng.integers(rng.integers(-1, 1), size, item_count, np.int32),
                int(rng.integers(1, 4)),
            )
            for size in rng.choice([3, 6, 12], cap_count)
        ]
        eligible_items = [
            [
                item
                for item in np.flatnonzero(allowed).tolist()
                if all(
                    value == NO_VALUE or (value >= 0 and table[value, item])
                    for table, value in zip(tables, row, strict=True)
                )
            ]
            for row in values
        ]
        masks = tuple(np.packbits(table, axis=1, bitorder="little") for table in tables)
        return cls(ItemRules(allowed, masks, tuple(caps)), values, eligible_items)
