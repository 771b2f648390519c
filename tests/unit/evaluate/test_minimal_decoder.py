"""Reports and sweeps for a `DecoderSpec` with no baselines, frontiers or parameters."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from semgen.config import Config
from semgen.core.decoders import DECODERS
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.search.spec import DecoderSettings, DecoderSpec
from semgen.errors import InputError
from semgen.evaluate.baselines.settings import build_untuned_heuristics
from semgen.evaluate.bootstrap import Estimate
from semgen.evaluate.comparison import _plan_comparison
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.report.evaluation import EvaluationResults, render_evaluation
from semgen.evaluate.tuning.sweep import Sweep
from semgen.recall.requests import Arm


@dataclass(frozen=True)
class MinimalSettings(DecoderSettings):
    pass


@pytest.fixture
def config(monkeypatch):
    spec = DecoderSpec("minimal", AUTOREGRESSIVE, MinimalSettings, build_search=None)
    monkeypatch.setitem(DECODERS, spec.name, spec)
    return Config.model_validate(
        {
            "clicks": {"source": "shop.clicks"},
            "items": {"source": "shop.items"},
            "output": "shop",
            "pools": {"main": {"decoder": spec.name, "k": 10, "gamma": 0}},
        }
    )


def test_the_report_has_the_heuristic_baselines_and_no_frontier(config):
    evaluator = SimpleNamespace(config=config, planner=SimpleNamespace(has_external_model=False))
    arm, heuristics = Arm(config.pools["main"], None), build_untuned_heuristics(True)
    plan = _plan_comparison(evaluator, "main", arm, heuristics, mean_alpha=0.0)
    assert plan.build_variant_arms() == {}
    scores = Scores(5, {"recall_at_10": Estimate(0.5, 5, np.full(3, 0.5))})
    comparison = plan.build_comparison(dict.fromkeys(["main", *plan.build_heuristics()], scores))

    metrics = comparison.to_json()
    assert list(metrics["baselines"]) == ["most_popular", "item_to_item"]
    assert metrics["frontiers"] == {}
    html = render_evaluation(EvaluationResults("", (10,), {"main": comparison}, [], [], {}, []))
    assert "decoder: minimal, k: 10, gamma: 0. On 5 users." in html
    assert "Exposure in the top 10" in html
    assert "Recall@10" in html


def test_the_default_sweep_is_over_gamma(config):
    sweep = Sweep.from_options(config, None, None)
    assert sweep.initial_settings[0] == (("gamma", 0.5),)
    assert not sweep.diversifies


def test_a_diversity_target_is_rejected_without_a_grid(config):
    with pytest.raises(InputError, match=r"Decoder minimal .* no default grid"):
        Sweep.from_options(config, None, None, for_target=True)
