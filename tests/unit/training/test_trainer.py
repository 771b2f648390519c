import pytest
import torch

from semgen.config.training import TrainConfig
from semgen.core.ragged import Ragged
from semgen.training import trainer
from semgen.training.dataset import Dataset
from semgen.training.task import WarmStart, assign_embedding_slots
from semgen.training.workers import WorkerGroup
from tests.support.training import train_next_click

SIDS = torch.cartesian_prod(torch.arange(6), torch.arange(10)).int()
# Each item is always followed by item (index + 7) % 60.
SEQUENCES = Ragged.from_lists([[(user + 7 * n) % 60 for n in range(4)] for user in range(100)])


def test_windows_hold_every_click_once_except_the_held_out_ones():
    dataset = Dataset.split(
        Ragged.from_lists([[9], [0, 1, 2, 3, 4, 5], [6, 6, 7]]), 2, validation_user_count=1
    )
    assert dataset.windows.to_lists() == [[9], [3, 4], [1, 2], [0], [6, 7], [6]]
    assert dataset.validation_histories.to_lists() == [[0, 1, 2, 3, 4]]
    assert dataset.validation_targets.tolist() == [5]
    slots = assign_embedding_slots(dataset.windows.values, 10, 2, WorkerGroup())
    assert slots.tolist() == [2, 0, 0, 0, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(("preferred", "expected_rows"), [([0, 0, 1], [2]), ([1, 0, 0], [1, 2])])
def test_validation_uses_the_preferred_users_if_any_is_eligible(preferred, expected_rows):
    sequences = Ragged.from_lists([[9], [0, 1], [6, 7]])
    dataset = Dataset.split(sequences, 2, 5, torch.tensor(preferred).bool())
    assert dataset.validation_rows.tolist() == expected_rows


def test_training_learns_a_rule_and_then_stops_early():
    result = train_next_click(SIDS, SEQUENCES, TrainConfig())
    assert result.best.ndcg_at_100 == pytest.approx(1)
    assert result.stopped_by == "early stopping"


def test_the_best_weights_are_kept_not_the_last(monkeypatch):
    scores = iter([0.5, 0.5, 0.1, 0.2])
    monkeypatch.setattr(trainer, "compute_ndcg_at_100", lambda *_: torch.tensor([next(scores)]))
    group = WorkerGroup(torch.device("cpu"))  # A GPU's order of summation varies between runs.
    short, long = (
        train_next_click(SIDS, SEQUENCES, TrainConfig(max_steps=steps), group=group)
        for steps in (25, 75)
    )
    assert long.best.step == 25
    torch.testing.assert_close(long.backbone.state_dict(), short.backbone.state_dict())


def test_max_minutes_stops_training():
    result = train_next_click(SIDS, SEQUENCES, TrainConfig(max_minutes=1e-9))
    assert (result.stopped_by, result.validations[-1].step) == ("train.max_minutes", 1)


def test_a_catalog_of_one_item_trains():
    result = train_next_click(SIDS[:1], Ragged.from_lists([[0]]), TrainConfig(max_steps=3))
    assert all(weight.isfinite().all() for weight in result.backbone.parameters())


def test_warm_start_preserves_item_embeddings_when_slots_change():
    first = train_next_click(SIDS, SEQUENCES, TrainConfig(max_steps=50))
    sequences = Ragged.from_lists(SEQUENCES.to_lists() + [[59, 6]] * 9)
    is_unseen = torch.arange(len(sequences)) % 2 == 1
    warm_start = WarmStart(first.backbone, first.slots, is_unseen)
    second = train_next_click(SIDS, sequences, TrainConfig(max_steps=1), warm_start=warm_start)
    assert not torch.equal(first.slots, second.slots)
    before, after = (
        result.backbone.encoder.items.weight[result.slots] for result in (first, second)
    )
    torch.testing.assert_close(after, before, rtol=0, atol=1e-3)
    assert is_unseen[second.validation_sets[0].users].all()
    cold_start = train_next_click(SIDS, sequences, TrainConfig(max_steps=1))
    assert second.best.ndcg_at_100 > 0.9 > cold_start.best.ndcg_at_100


def test_the_repeats_of_the_last_clicks_decide_exclude_seen():
    properties = [
        train_next_click(
            SIDS, Ragged.from_lists(rows), TrainConfig(max_steps=1)
        ).backbone.properties
        for rows in ([[1, 2, 1], [3, 3, 4], [5]], [[1, 2], [3, 3, 4]])
    ]
    assert [(entry.repeat_share, entry.excludes_seen) for entry in properties] == [
        (0.5, False),
        (0, True),
    ]
