"""The names and the settings of the baselines that need no model."""

from dataclasses import asdict, dataclass
from typing import Any

from semgen.core.search.spec import ExcludeSeen

MOST_POPULAR, ITEM_TO_ITEM = "most_popular", "item_to_item"
RECENT_POPULAR, REPEAT, COVISITATION, BLEND = "recent_popular", "repeat", "covisitation", "blend"
TITLES = {
    MOST_POPULAR: "Most popular",
    ITEM_TO_ITEM: "Item-to-item",
    RECENT_POPULAR: "Recent popular",
    REPEAT: "Repeat",
    COVISITATION: "Co-visitation",
    BLEND: "Blend",
}
UNCHARTED = (RECENT_POPULAR, REPEAT, COVISITATION)  # The charts show their blend.


@dataclass(frozen=True)
class Blend:
    """The weights of the terms of a score. All but the last sum to 1 over a user's items.

    Before that normalization, a term is multiplied by the item's popularity ** its exponent.
    """

    popular_weight: float = 0  # of the item's decayed clicks
    repeat_weight: float = 0  # of the user's decayed clicks on the item
    repeat_half_life_days: float = 0
    repeat_exponent: float = 0
    covisitation_weight: float = 0  # of the item's similarity to the user's decayed clicks
    covisitation_half_life_days: float = 0
    covisitation_exponent: float = 0
    successor_weight: float = 0  # of how often the item came next after the user's last item


@dataclass(frozen=True)
class Heuristic:
    """The settings of one baseline."""

    blend: Blend
    exclude_seen: ExcludeSeen
    popular_half_life_days: float | None = None  # None: the clicks of pcp.popularity_days
    is_tuned: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the settings for metrics.json, without those of unused terms."""
        return {
            "tuned": self.is_tuned,
            "exclude_seen": self.exclude_seen,
            "popular_half_life_days": self.popular_half_life_days,
            **{name: value for name, value in asdict(self.blend).items() if value},
        }


def build_untuned_heuristics(exclude_seen: ExcludeSeen) -> dict[str, Heuristic]:
    """Return the baselines that have no setting but `exclude_seen`, by name."""
    return {
        MOST_POPULAR: Heuristic(Blend(), exclude_seen),
        ITEM_TO_ITEM: Heuristic(Blend(successor_weight=1), exclude_seen),
    }
