"""PCP's settings, baselines and sweep grids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.search.spec import (
    CATEGORY_WEIGHT,
    MAX_WIDTH,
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
class PcpSettings(DecoderSettings):
    """The settings of a PCP search."""

    rerank: bool = False  # calibrate the final beam instead of each level
    mmr: float = 0.0  # the penalty on an item whose category appears earlier in the list
    full_softmax: bool = False  # score by `ExternalBackbone.log_probs`, without calibration

    @property
    def uses_full_softmax(self) -> bool:
        return self.full_softmax

    @property
    def category_penalty(self) -> float:
        return self.mmr


def _build_search(indexes: SearchIndexes, pool: PoolPlan) -> Search:
    from semgen.core.pcp.search import PcpSearch

    return PcpSearch.from_pool(indexes, pool)


def _build_baselines(pool: EvaluatedPool) -> dict[str, Baseline]:
    uncontrolled = PCP.without_calibration | PCP.without_diversity
    baselines = {UNCALIBRATED: Baseline("γ = 0", PCP.without_calibration)}
    if pool.has_external_model:
        changes = uncontrolled | {"boosts": {}, "full_softmax": True}
        baselines["full_softmax"] = Baseline("Full-vocabulary softmax", changes)
    baselines["static"] = Baseline("Static PCP at γ/2", {"personalize": False}, is_charted=False)
    baselines["static_mean_alpha"] = Baseline(
        "Static PCP at the mean α",
        {"personalize": False, "gamma": 2 * pool.mean_alpha},
        is_charted=False,
    )
    baselines["wide_rerank"] = Baseline("Twice the beam, re-ranked", _build_wide_rerank(pool))
    if pool.settings["mmr"]:
        baselines[UNCONTROLLED] = Baseline("No control", uncontrolled)
    return baselines


def _build_frontiers(pool: EvaluatedPool) -> dict[str, Frontier]:
    gammas = sorted({pool.settings["gamma"], *pool.grids["gammas"]})
    calibrated = {gamma: {"gamma": float(gamma), "rerank": False} for gamma in gammas}
    reranked = {gamma: {"gamma": float(gamma), **_build_wide_rerank(pool)} for gamma in gammas}
    return {
        "pcp": Frontier("PCP, by γ", {0.0: PCP.without_calibration} | calibrated),
        "wide_rerank": Frontier("Twice the beam, re-ranked, by γ", reranked),
    }


def _build_wide_rerank(pool: EvaluatedPool) -> PoolChanges:
    width = max(pool.settings["beam"], pool.settings["k"])
    return {"rerank": True, "beam": min(2 * width, MAX_WIDTH)}


PCP = DecoderSpec(
    name="pcp",
    backbone_kind=AUTOREGRESSIVE,
    settings_type=PcpSettings,
    build_search=_build_search,
    parameters={
        "rerank": Parameter(
            description="Whether to search without calibration, and then calibrate only the final "
            "beam. That can't recover an item whose prefix the search has pruned."
        ),
        "mmr": replace(
            CATEGORY_WEIGHT,
            description="The score that an item loses if the list already has its "
            "`diversity_category`. Unless `beam` exceeds `k`, that only reorders the list.",
        ),
    },
    has_level_beams=True,
    diversity_controls=("mmr",),
    category_weight="mmr",
    uncalibrated={"rerank": False},
    build_baselines=_build_baselines,
    build_frontiers=_build_frontiers,
    diversity_grid={"mmr": (0, *CATEGORY_WEIGHT.sweep_values, 12, 24)},
)
