"""Builds `Scores` without Spark."""

import numpy as np

from semgen.evaluate.bootstrap import Estimate
from semgen.evaluate.evaluator import Scores


def build_noisy_scores(margin=0.0, **values):
    """Return scores of 500 users, where each 95% interval is the value ± `margin` of it."""
    factors = 1 + np.linspace(-margin, margin, 41) / 0.95
    estimates = {name: Estimate(value, 500, value * factors) for name, value in values.items()}
    return Scores(500, estimates)
