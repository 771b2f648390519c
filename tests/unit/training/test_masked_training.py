import dataclasses

import numpy as np
import pytest
import torch

from semgen.config.training import TrainConfig
from semgen.core.catalog import PoolPlan
from semgen.core.models.kinds import MASKED
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.training.losses import sample_unmasking_order
from tests.support.problems import build_catalog, build_problem, decode
from tests.support.training import train_next_click


@pytest.mark.parametrize("sids", [[[3, 0]], [[0], [2], [2]], [[0] * 16, [1] * 16, [0, 1] * 8]])
def test_training_supports_one_item_and_any_depth(sids):
    clicks = Ragged.from_lists([[item, 0, item] for item in range(len(sids))] * 10)
    result = train_next_click(torch.tensor(sids), clicks, TrainConfig(max_steps=2), MASKED)
    assert np.isfinite(result.best.loss)


def test_training_learns_item_transitions():
    rng = np.random.default_rng(0)
    problem = build_problem(np.unique(rng.integers((6, 9, 4), size=(80, 3)), axis=0).tolist())
    item_count = len(problem.sids)
    sequences = [
        [(start + 7 * n) % item_count for n in range(4)]
        for start in rng.integers(item_count, size=150)
    ]
    catalog, settings = build_catalog(problem), TrainConfig(max_steps=100, validation_users=20)
    result = train_next_click(catalog.features.sids, Ragged.from_lists(sequences), settings, MASKED)

    catalog = dataclasses.replace(catalog, slots_by_kind={MASKED: result.slots})
    pool = PoolPlan(RegenSettings(k=1, strength=0, coverage_weight=0))
    lists = decode(
        BatchDecoder(result.backbone, catalog, {"pool": pool}), [[i] for i in range(item_count)]
    )
    hits = [candidates[0][0] == (item + 7) % item_count for item, candidates in enumerate(lists)]
    assert np.mean(hits) > 0.8
    assert result.best.ndcg_at_100 > 0.8


def test_training_masks_coarse_positions_less_often():
    torch.manual_seed(0)
    masks_per_click = sample_unmasking_order(2000, 4, torch.device("cpu")).float().mean(0)
    assert (masks_per_click.diff() > 0.2).all()
