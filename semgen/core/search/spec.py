"""The description of a decoder, from which config, recall, evaluate and tune derive theirs.

Configs are validated against these descriptions, so neither this module nor a decoder's `spec`
module may import torch at import time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from semgen.core.catalog import PoolPlan
    from semgen.core.search.indexes import SearchIndexes
    from semgen.core.search.protocol import Search

MAX_SID_DEPTH = 16
MAX_WIDTH = 10_000
MAX_WEIGHT = 1000

# Config keys of a pool, and the values that replace the pool's.
PoolChanges = Mapping[str, Any]
# Whether a list excludes seen items, or the event types that exclude an item.
ExcludeSeen = bool | tuple[str, ...]
UNCALIBRATED, UNCONTROLLED = "gamma_0", "uncontrolled"  # baseline names in metrics.json


@dataclass(frozen=True)
class DecoderSettings:
    """The settings of one search. Each decoder has a subclass, whose fields a bundle stores."""

    k: int = 100
    beam: int = 128
    exclude_seen: ExcludeSeen = True

    @property
    def width(self) -> int:
        return max(self.beam, self.k)

    @property
    def uses_full_softmax(self) -> bool:
        return False

    @property
    def reads_histories(self) -> bool:
        """Whether the search itself reads `EncodedBatch.histories`."""
        return False

    @property
    def reads_pointer(self) -> bool:
        """Whether the search gets `Query.pointer`, which also orders the items of a shared SID."""
        return True

    @property
    def category_penalty(self) -> float:
        """What an item's score loses in the list, unless it adds a new category."""
        return 0.0

    @property
    def score_offset(self) -> float:
        """What every score of the list gains."""
        return 0.0


@dataclass(frozen=True)
class Parameter:
    """A field of a decoder's settings class that is also a config key of its pools.

    `minimum` and `maximum` bound a number. `tune` tries `sweep_values`, and goes beyond the last
    one if `is_open_ended`. A parameter without `sweep_values` can't be swept.
    """

    minimum: float | None = None
    maximum: float | None = None
    sweep_values: tuple[Any, ...] = ()
    is_open_ended: bool = False
    description: str = ""  # for the settings reference


@dataclass(frozen=True)
class EvaluatedPool:
    """What a decoder's baselines and frontiers depend on."""

    settings: Mapping[str, Any]  # the pool's config, with `gamma` resolved
    grids: Mapping[str, Any]  # the config's `evaluate` section
    mean_alpha: float
    has_external_model: bool


@dataclass(frozen=True)
class Baseline:
    """A variant of a pool that `evaluate` compares the pool with."""

    title: str
    changes: PoolChanges
    is_charted: bool = True  # in the exposure chart


@dataclass(frozen=True)
class Frontier:
    """Variants of a pool along one setting. A decoder's first frontier must have a point at 0."""

    title: str
    points: Mapping[float, PoolChanges]


@dataclass(frozen=True)
class DecoderSpec:
    """Everything that the rest of semgen needs to know about one decoder."""

    name: str  # the value of `pools.*.decoder`
    backbone_kind: str
    settings_type: type[DecoderSettings]
    # The search that it returns also traces an item, for `explain`.
    build_search: Callable[[SearchIndexes, PoolPlan], Search]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    pool_defaults: PoolChanges = field(default_factory=dict)  # for the keys that all pools have
    # The defaults of `parameters` for a format-1 model, which keeps the lists that it gave.
    format_1_defaults: PoolChanges = field(default_factory=dict)
    has_level_beams: bool = False  # whether `SearchResult.beams` has a beam for each trie level

    # Parameters that raise diversity and are off at 0, and the one that rewards new categories.
    diversity_controls: tuple[str, ...] = ()
    category_weight: str | None = None
    uncalibrated: PoolChanges = field(default_factory=dict)  # further changes for γ = 0

    build_baselines: Callable[[EvaluatedPool], dict[str, Baseline]] = lambda pool: {}
    build_frontiers: Callable[[EvaluatedPool], dict[str, Frontier]] = lambda pool: {}
    frontier_measure: str = "gini"  # or diversity: what frontiers plot against recall

    # The grids of `tune` by default (empty: sweep γ), and with `--diversity`.
    default_grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    diversity_grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    @property
    def without_calibration(self) -> dict[str, Any]:
        return {"gamma": 0.0, "personalize": True, **self.uncalibrated}

    @property
    def without_diversity(self) -> dict[str, Any]:
        return dict.fromkeys(self.diversity_controls, 0.0)


# For a weight that rewards new categories.
CATEGORY_WEIGHT = Parameter(0, MAX_WEIGHT, (0.25, 0.5, 1, 1.5, 2, 3, 4, 6), is_open_ended=True)
