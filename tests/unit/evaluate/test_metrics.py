"""Each metric against a case with explicit expected values."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from semgen.core.history_schema import encode_event
from semgen.core.ragged import Ragged
from semgen.evaluate import diagnosis
from semgen.evaluate.bootstrap import Estimate
from semgen.evaluate.item_metadata import ItemMetadata
from semgen.evaluate.metrics import PADDING, Outcome, iterate_metric_terms
from semgen.evaluate.targets import build_targets

A, B, C, D, E = range(5)
ITEM_METADATA = ItemMetadata(
    group=np.array([5, 1, 1, 0, 3]),
    is_tail=np.array([0, 0, 1, 1, 0], bool),
    is_tail_node=np.array([0, 0, 0, 1, 0], bool),
    category=np.array([0, 0, 1, -1, 2]),
    value=np.array([10.0, 20, 30, 40, 50]),
)


def compute_means(outcome, ks):
    terms = iterate_metric_terms(outcome, ITEM_METADATA, ks, depth=2)
    return {
        name: np.average(value, weights=weight) for name, value, weight in terms if weight.any()
    }


def test_mean_metrics():
    # User 0 has targets B, D and E, with B at rank 2. User 1 has target C, at rank 1.
    outcome = Outcome(
        lists=np.array([[A, B, C], [C, D, PADDING]]),
        user=np.array([0, 0, 0, 1]),
        target=np.array([B, D, E, C]),
        leaf_rank=np.array([2, 3, 99, 1]),
        levels_survived=np.array([2, 2, 1, 2]),
        is_eligible=np.array([True, False, True, True]),
    )
    metrics, rank_2_gain = compute_means(outcome, [1, 3]), 1 / math.log2(3)
    expected = {
        "recall_at_1": (0 + 1) / 2,
        "recall_at_3": (1 / 3 + 1) / 2,
        "ndcg_at_1": (0 + 1) / 2,
        "ndcg_at_3": (rank_2_gain / (1 + rank_2_gain + 1 / 2) + 1) / 2,
        "node_recall_at_3": (2 / 3 + 1) / 2,
        "tail_recall_at_3": 1 / 2,
        "node_tail_recall_at_3": 1,
        "fifth_1_recall_at_1": 1 / 2,
        "unclicked_recall_at_3": 0,
        "captured_value_at_3": (20 + 30) / 4,
        "diversity_at_3": (2 / 3 + 1 / 3) / 2,
        "survival_at_level_1": 1,
        "survival_at_level_2": 2 / 3,
        "fifth_3_survival_at_level_2": 0,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert "fifth_5_recall_at_3" not in metrics


def compute_target_means(event_weights):
    """User 0 clicked A and B before, user 1 clicked E, and user 2 is new. Each list is [A, C]."""
    held_out = Ragged.from_lists([[A, A, B, C], [D], [C, E]])
    event_types = ["view", "buy:web", "view", "other", "buy:web", "view", "buy:web"]
    events = torch.tensor([encode_event(event_type) for event_type in event_types])
    clicked = Ragged.from_lists([[A, B], [E], []])
    targets = build_targets(replace(held_out, features={"event": events}), clicked, event_weights)
    return compute_means(Outcome.from_targets(np.array([[A, C]] * 3), targets), [1, 2])


def test_unseen_repeat_and_known_user_recall():
    metrics = compute_target_means({})
    expected = {
        "recall_at_2": (2 / 3 + 0 + 1 / 2) / 3,
        "unseen_recall_at_2": (1 + 0 + 1 / 2) / 3,
        "repeat_recall_at_2": 1 / 2,
        "known_user_recall_at_2": (2 / 3 + 0) / 2,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert not any(name.startswith("event_") for name in metrics)


def test_a_target_has_the_largest_weight_of_its_events():
    # User 0's targets A, B and C weigh 10, 2 and 1. User 2's targets C and E weigh 2 and 10.
    metrics = compute_target_means({"view": 2, "buy:web": 10, "cart": 3})
    rank_2_gain = 1 / math.log2(3)
    ideal_dcg = 10 + 2 * rank_2_gain
    expected = {
        "recall_at_2": (11 / 13 + 0 + 2 / 12) / 3,
        "ndcg_at_1": (1 + 0 + 0) / 3,
        "ndcg_at_2": ((10 + rank_2_gain) / ideal_dcg + 0 + 2 * rank_2_gain / ideal_dcg) / 3,
        "unseen_recall_at_2": (1 + 0 + 2 / 12) / 3,
        "repeat_recall_at_2": 10 / 12,
        "event_view_recall_at_2": (1 / 2 + 1) / 2,
        "event_buy_web_recall_at_2": (1 + 0 + 0) / 3,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert "event_cart_recall_at_2" not in metrics


def test_a_repeated_item_is_one_hit():
    metrics = compute_means(Outcome(np.array([[A, A, A]]), np.array([0, 0]), np.array([A, B])), [3])
    assert metrics["recall_at_3"] == 1 / 2
    assert metrics["ndcg_at_3"] == pytest.approx(1 / (1 + 1 / math.log2(3)))
    assert metrics["captured_value_at_3"] == 10 / 2


def test_popularity_groups_never_split_a_tie():
    clicks = np.array([0, 0, 0, 1, 1, 1, 1, 2, 3, 4, 5, 6, 9])
    leaf = np.array([0, 1, 5, 2, 2, 2, 2, 3, 3, 4, 5, 6, -1])
    item_metadata = ItemMetadata.build(clicks, np.ones(13), leaf, leaf, np.empty(0))
    assert item_metadata.group.tolist() == [0, 0, 0, 1, 1, 1, 1, 3, 3, 4, 4, 5, 5]
    assert np.flatnonzero(item_metadata.is_tail).tolist() == [0, 1, 2]
    assert np.flatnonzero(item_metadata.is_tail_node).tolist() == [0, 1]


def test_intervals_are_paired_and_match_the_standard_error():
    rng = np.random.default_rng(0)
    shared, effect = rng.normal(0, 10, 1024), rng.normal(0.5, 1, 1024)
    ones = np.ones((1024, 2))
    before, after = Estimate.from_means(np.stack([shared, shared + effect], 1), ones, ones)
    difference, margin = after.compare_with(before), 1.96 * effect.std() / 32
    assert (difference.difference, len(after.draws), after.target_count) == (
        pytest.approx(effect.mean()),
        2000,
        1024,
    )
    assert (difference.low, difference.high) == pytest.approx(
        effect.mean() + np.array([-margin, margin]), abs=0.006
    )

    group_means = effect.reshape(32, 32).mean(1)
    jackknifed = Estimate.from_jackknife(
        effect.mean(), (group_means.sum() - group_means) / 31, 1024
    )
    assert jackknifed.draws.std() == pytest.approx(group_means.std() / math.sqrt(32), rel=0.06)


def test_category_alignment_and_codebook_findings():
    sids, category = np.array([[0, 0], [0, 1], [0, 1], [3, 0], [3, 1]]), np.array([0, 0, 0, 1, 1])
    aligned = diagnosis.diagnose_category_alignment(sids, category)
    assert aligned.rows[0] == {"level": 1, "same_prefix": 1, "same_code": 1, "chance": 0.4}
    assert aligned.rows[1]["same_code"] == 1 / 4
    assert aligned.sentence.endswith("follow the categories. No action is needed.")
    assert "say little" in diagnosis.diagnose_category_alignment(sids[:, ::-1], category).sentence

    codebooks = diagnosis.diagnose_codebooks(sids)
    assert codebooks.rows[0] == {
        "level": 1,
        "codes": 4,
        "used": 2,
        "effective": pytest.approx(1.96, abs=0.001),
    }
    assert codebooks.sentence.startswith("2 items (40.0%) share a SID")
