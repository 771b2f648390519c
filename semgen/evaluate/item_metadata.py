"""The per-item attributes that the metrics depend on."""

from dataclasses import dataclass, field

import numpy as np

# These names are prefixes of the keys in metrics.json. The least popular group is first.
QUINTILES = ("fifth_1", "fifth_2", "fifth_3", "fifth_4", "fifth_5")
POPULARITY_GROUPS = ("unclicked", *QUINTILES)
TAIL_SHARE = 0.2


@dataclass(frozen=True)
class ItemMetadata:
    """Arrays of shape [items]."""

    group: np.ndarray  # an index into POPULARITY_GROUPS
    is_tail: np.ndarray
    is_tail_node: np.ndarray
    category: np.ndarray  # for diversity; -1 for none
    value: np.ndarray  # empty if the items have no value column
    # The values whose mean over a list a boost is tuned to; NaN for null. Empty unless tuning one.
    boost_measure: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def build(
        cls,
        click_counts: np.ndarray,
        target_counts: np.ndarray,
        leaf: np.ndarray,
        category: np.ndarray,
        value: np.ndarray,
    ) -> ItemMetadata:
        """Group the items by `click_counts`, into quintiles of equal summed `target_counts`.

        `leaf` is each item's trie leaf, or -1 if unavailable. `category` and `value` are stored.
        """
        is_clicked, is_available = click_counts > 0, leaf >= 0
        share_below = compute_share_below(click_counts, target_counts * is_clicked)
        quintile = np.minimum(5 * share_below + 1e-9, 4).astype(int)
        leaf_clicks = np.bincount(leaf[is_available], click_counts[is_available])
        is_tail_leaf = compute_share_below(leaf_clicks, np.ones_like(leaf_clicks)) < TAIL_SHARE
        return cls(
            group=np.where(is_clicked, quintile + 1, 0),
            is_tail=is_available & (compute_share_below(click_counts, is_available) < TAIL_SHARE),
            is_tail_node=is_available & is_tail_leaf[leaf],
            category=category,
            value=value,
        )


def compute_share_below(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each of `values`, the share of `weights` on strictly smaller values.

    Equal values get equal shares, so a group never splits a tie.
    """
    _, distinct_index = np.unique(values, return_inverse=True)
    totals = np.bincount(distinct_index, weights)
    return ((totals.cumsum() - totals) / max(totals.sum(), 1))[distinct_index]
