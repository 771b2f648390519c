"""ReGen's settings, baselines and sweep grids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from semgen.core.models.kinds import MASKED
from semgen.core.pcp.spec import PCP, PcpSettings
from semgen.core.search.spec import (
    CATEGORY_WEIGHT,
    MAX_SID_DEPTH,
    MAX_WEIGHT,
    UNCALIBRATED,
    UNCONTROLLED,
    Baseline,
    DecoderSettings,
    DecoderSpec,
    EvaluatedPool,
    Frontier,
    Parameter,
    PoolChanges,
)

if TYPE_CHECKING:
    from semgen.core.catalog import PoolPlan
    from semgen.core.search.indexes import SearchIndexes
    from semgen.core.search.protocol import Search


@dataclass(frozen=True)
class RegenSettings(DecoderSettings):
    """The settings of a ReGen search. The comments give each field's symbol in the method."""

    beam: int = 50
    strength: float = 1.0  # λ
    controlled_levels: int = 2  # K
    rounds: int = 4  # T
    threshold: float = 0.9  # θ
    coverage_weight: float = 0.25  # μ

    @property
    def thresholds(self) -> tuple[float, ...]:
        """Each round's threshold. The last round fixes every position."""
        return (self.threshold,) * (self.rounds - 1) + (0.0,)

    @property
    def reads_histories(self) -> bool:
        return bool(self.strength)

    @property
    def category_penalty(self) -> float:
        return self.coverage_weight

    @property
    def score_offset(self) -> float:
        """Turns the penalty on items that add no category into a bonus for those that do."""
        return self.coverage_weight


def _build_search(indexes: SearchIndexes, pool: PoolPlan) -> Search:
    from semgen.core.regen.search import RegenSearch

    return RegenSearch.from_pool(indexes, pool)


def _build_baselines(pool: EvaluatedPool) -> dict[str, Baseline]:
    uncontrolled = REGEN.without_calibration | REGEN.without_diversity
    baselines = {UNCONTROLLED: Baseline("No control", uncontrolled)}
    if pool.settings["gamma"]:
        baselines[UNCALIBRATED] = Baseline("γ = 0", REGEN.without_calibration)
    baselines["mmr"] = Baseline("PCP with MMR", _build_mmr(pool, pool.settings["coverage_weight"]))
    return baselines


def _build_frontiers(pool: EvaluatedPool) -> dict[str, Frontier]:
    strengths = sorted({0.0, *map(float, pool.grids["strengths"])})
    weights = sorted({0.0, *map(float, pool.grids["coverage_weights"])})
    uncontrolled = REGEN.without_diversity
    return {
        "strength": Frontier(
            "ReGen, λ alone", {value: uncontrolled | {"strength": value} for value in strengths}
        ),
        "coverage_weight": Frontier(
            "ReGen, μ alone",
            {value: uncontrolled | {"coverage_weight": value} for value in weights},
        ),
        "both": Frontier(
            "ReGen at the pool's λ, by μ", {value: {"coverage_weight": value} for value in weights}
        ),
        "mmr": Frontier(
            "PCP with MMR, by its weight", {value: _build_mmr(pool, value) for value in weights}
        ),
    }


def _build_mmr(pool: EvaluatedPool, weight: float) -> PoolChanges:
    """Switch the pool to PCP with MMR at `weight`, and at least PCP's default beam."""
    beam = max(PcpSettings.beam, pool.settings["beam"])
    return {"decoder": PCP.name, "beam": beam, "mmr": float(weight)}


REGEN = DecoderSpec(
    name="regen",
    backbone_kind=MASKED,
    settings_type=RegenSettings,
    build_search=_build_search,
    parameters={
        "strength": Parameter(
            0,
            MAX_WEIGHT,
            (0, 1, 2, 4, 6, 8, 12, 16, 24),
            is_open_ended=True,
            description="The diversity control λ. It lowers a code's logit by λ times the share of "
            "the user's history that has that code.",
        ),
        "coverage_weight": replace(
            CATEGORY_WEIGHT,
            description="The score μ that an item gains if its `diversity_category` is new to the "
            "list. Unless `beam` exceeds `k`, that only reorders the list.",
        ),
        "controlled_levels": Parameter(
            0,
            MAX_SID_DEPTH,
            description="The number K of first levels that `strength` applies to.",
        ),
        "rounds": Parameter(
            1,
            MAX_SID_DEPTH,
            (1, 2, 3, 4, 8),
            description="The largest number T of rounds, each of which predicts all masked codes. "
            "The last one fixes every code that remains.",
        ),
        "threshold": Parameter(
            0,
            1,
            (0.3, 0.5, 0.7, 0.9, 1),
            description="The confidence θ from which a round fixes a code. A round always fixes at "
            "least its most confident one.",
        ),
    },
    # ReGen selects a short list from its beam, and is calibrated only if the pool sets `gamma`.
    pool_defaults={"k": 10, "beam": RegenSettings.beam, "gamma": 0},
    format_1_defaults={"strength": 4.0, "coverage_weight": 0.5},
    diversity_controls=("strength", "coverage_weight"),
    category_weight="coverage_weight",
    build_baselines=_build_baselines,
    build_frontiers=_build_frontiers,
    frontier_measure="diversity",
    default_grid={"strength": (0, 2, 8), "coverage_weight": (0, 0.25, 0.5, 1, 2)},
    diversity_grid={"strength": (0, 4, 12), "coverage_weight": (0, 1, 2, 4, 12)},
)
