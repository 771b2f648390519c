import dataclasses

import numpy as np
import pytest
import torch

from semgen.core.models.backbone import NonFiniteLogitsError
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.protocol import Requests
from semgen.core.search.survival import NOT_FOUND
from tests.reference.regen import RegenReference
from tests.support.problems import (
    HashedMaskedBackbone,
    assert_same_list,
    build_catalog,
    build_decoder,
    build_masked_logits_function,
    build_problem,
    decode,
    extract_items,
    generate_histories,
    generate_problem,
)

UNCONTROLLED = {"strength": 0, "coverage_weight": 0}


def build_regen_decoder(backbone, problem, device="cpu", **settings):
    return build_decoder(RegenSettings(**settings), backbone, problem, device)


def run_reference(backbone, problem, settings, history, alpha=0.0):
    logits = build_masked_logits_function(backbone, build_catalog(problem).features, history)
    seen = set(history) if settings.exclude_seen else ()
    return RegenReference(
        problem, logits, settings, history[-backbone.history_length :], alpha, seen
    )


def generate_categorized_problem(rng, depth):
    problem, sizes = generate_problem(rng, depth)
    problem.categories = rng.integers(-1, 6, len(problem.sids)).tolist()
    return problem, sizes


def generate_settings(rng):
    choices = {
        "k": [1, 5, 30],
        "beam": [2, 8, 50],
        "exclude_seen": [True, True, False],
        "strength": [0.0, 4.0, 12.0],
        "controlled_levels": [0, 1, 2, 20],
        "rounds": [1, 2, 4, 7],
        "threshold": [0.0, 0.4, 0.7, 0.95],
        "coverage_weight": [0.0, 0.5, 5.0],
    }
    return RegenSettings(**{name: rng.choice(values).item() for name, values in choices.items()})


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 6, 16])
def test_equals_the_reference(depth, device):
    compared_count, fixed_sets = 0, set()
    for seed in range(12):
        rng = np.random.default_rng([depth, seed])
        problem, sizes = generate_categorized_problem(rng, depth)
        backbone, settings = HashedMaskedBackbone(sizes, seed, scale=1.0), generate_settings(rng)
        histories, alphas = (
            generate_histories(rng, len(problem.sids)),
            rng.uniform(0, 3, 6).tolist(),
        )
        lists = decode(build_decoder(settings, backbone, problem, device), histories, alphas)
        for history, alpha, actual in zip(histories, alphas, lists, strict=True):
            expected = run_reference(backbone, problem, settings, history, alpha)
            assert len(actual) == min(settings.k, len(expected.eligible_items))
            if expected.min_margin > 2e-6:
                assert_same_list(actual, expected.scored_items, 3e-5)
                compared_count += 1
                fixed_sets |= expected.fixed_position_sets
    assert compared_count >= 55
    non_prefix_sizes = {len(fixed) for fixed in fixed_sets if fixed != set(range(len(fixed)))}
    assert len(non_prefix_sizes) >= min(depth - 1, 3), "too few of the fixed sets were not prefixes"


def test_a_beam_wider_than_100_expansions_equals_the_reference(device):
    problem = build_problem(np.random.default_rng(0).integers((300, 150), size=(700, 2)).tolist())
    backbone = HashedMaskedBackbone([300, 150])
    for settings in (RegenSettings(k=10), RegenSettings(k=120)):
        [actual] = decode(build_decoder(settings, backbone, problem, device), [[1, 2]])
        assert_same_list(
            actual, run_reference(backbone, problem, settings, [1, 2]).scored_items, 1e-5
        )


def test_zero_weights_equal_the_uncontrolled_decoder():
    rng = np.random.default_rng(1)
    problem, sizes = generate_categorized_problem(rng, 4)
    backbone, histories = HashedMaskedBackbone(sizes), generate_histories(rng, len(problem.sids))
    problem_without_terms = dataclasses.replace(problem, log_ratio={}, categories=None)
    uncontrolled = decode(
        build_regen_decoder(
            backbone, problem_without_terms, controlled_levels=0, coverage_weight=0
        ),
        histories,
    )
    assert decode(build_regen_decoder(backbone, problem, **UNCONTROLLED), histories) == uncontrolled
    assert (
        decode(build_regen_decoder(backbone, problem, **UNCONTROLLED), histories, [3.0] * 6)
        != uncontrolled
    )
    assert (
        decode(build_regen_decoder(backbone, problem, strength=4, coverage_weight=0), histories)
        != uncontrolled
    )
    assert (
        decode(build_regen_decoder(backbone, problem, strength=0, coverage_weight=1), histories)
        != uncontrolled
    )


def test_control_and_calibration_match_closed_form_scores(device):
    problem = build_problem([(0, 0), (0, 1), (1, 0), (1, 1)])
    backbone, settings = HashedMaskedBackbone([2, 2], scale=0), {"coverage_weight": 0}
    # Three of four clicks have first code 0: its logit falls by 0.75 λ, the other's by 0.25 λ.
    decoder = build_regen_decoder(
        backbone, problem, device, exclude_seen=False, controlled_levels=1, strength=4, **settings
    )
    [actual] = decode(decoder, [[0, 0, 1, 2]])
    high, low = np.log(np.array([np.e**2, 1]) / (np.e**2 + 1) / 2)
    assert_same_list(actual, [(2, high), (3, high), (0, low), (1, low)], 1e-6)

    # Second code 1 is popular under both first codes, so it is fixed first, with a penalty of α.
    problem.log_ratio = {(0, 1): 1.0, (1, 1): 1.0}
    [actual] = decode(build_regen_decoder(backbone, problem, device, **settings), [[]], [2.0])
    assert_same_list(actual, [(0, high), (2, high), (1, low), (3, low)], 1e-6)


@pytest.mark.parametrize("strength", [0, 20, 1000, 1e6])
def test_lists_are_eligible_distinct_unseen_and_full_at_any_strength(strength, device):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        problem, sizes = generate_categorized_problem(rng, 4)
        histories = generate_histories(rng, len(problem.sids))
        decoder = build_regen_decoder(
            HashedMaskedBackbone(sizes), problem, device, k=10, beam=1, strength=strength
        )
        for history, actual in zip(histories, decode(decoder, histories), strict=True):
            allowed = np.flatnonzero(np.logical_and(problem.available, problem.eligible))
            eligible_items = set(allowed.tolist()) - set(history)
            scores = [score for _, score in actual]
            assert (
                len(actual)
                == len(set(extract_items(actual)) & eligible_items)
                == min(10, len(eligible_items))
            )
            assert np.isfinite(scores).all()
            assert scores == sorted(scores, reverse=True)


def test_filters_never_change_a_score():
    problem = build_problem([(a, b, (a + b) % 4) for a in range(5) for b in range(9)])
    backbone = HashedMaskedBackbone([5, 9, 4])
    [unfiltered] = decode(
        build_regen_decoder(backbone, problem, exclude_seen=False, coverage_weight=0), [[20]]
    )
    problem.eligible = [item % 3 > 0 and item > 17 for item in range(45)]
    [filtered] = decode(build_regen_decoder(backbone, problem, coverage_weight=0), [[20]])
    assert filtered == [
        (item, score) for item, score in unfiltered if problem.eligible[item] and item != 20
    ]


def test_ties_break_by_sid_in_the_beam_and_by_rank_in_the_list(device):
    problem = build_problem([(a, b) for a in range(64) for b in range(4)])
    problem.rank = problem.rank[::-1]
    [actual] = decode(
        build_regen_decoder(HashedMaskedBackbone([64, 4], scale=0), problem, device, k=5), [[]]
    )
    assert extract_items(actual) == [49, 48, 47, 46, 45]


def test_tiny_and_exhausted_catalogs(device):
    backbone = HashedMaskedBackbone([6, 2])
    decoder = build_regen_decoder(backbone, build_problem([(0, 0), (0, 1), (5, 0)]), device)
    nothing_seen, all_seen = decode(decoder, [[], [0, 1, 2]])
    assert (sorted(extract_items(nothing_seen)), all_seen) == ([0, 1, 2], [])
    assert decode(decoder, [[0, 1, 2]]) == [[]]
    one_sid = build_regen_decoder(
        backbone, build_problem([(1, 1)] * 100), device, k=5, coverage_weight=0
    )
    assert decode(one_sid, [list(range(95))]) == [[(item, 0.0) for item in range(95, 100)]]
    nothing_allowed = dataclasses.replace(build_problem([(0, 0), (1, 1)]), eligible=[False] * 2)
    assert decode(build_regen_decoder(backbone, nothing_allowed, device), [[0]]) == [[]]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_logits_raise(value, device):
    backbone = HashedMaskedBackbone([2, 2])
    backbone.table[:, 1] = value
    with pytest.raises(NonFiniteLogitsError):
        decode(build_regen_decoder(backbone, build_problem([(0, 0), (1, 1)]), device), [[]])


@pytest.fixture(scope="module")
def dense_case():
    problem = build_problem(np.random.default_rng(0).integers(6, size=(150, 4)).tolist())
    return HashedMaskedBackbone([6] * 4, scale=1.0), problem, RegenSettings(6, 6, threshold=0.5)


def test_target_survival_reports_the_leaf_rank(dense_case, device):
    (backbone, problem, settings), clicks = dense_case, Ragged.from_lists([[7]])
    targets = Ragged.from_lists([list(range(150))])
    decoder = build_decoder(settings, backbone, problem, device)
    lists = decoder(Requests(clicks, clicks, {"pool": torch.zeros(1)}, targets))["pool"]
    leaves = list(run_reference(backbone, problem, settings, [7]).leaves)
    expected = [leaves.index(sid) + 1 if sid in leaves else NOT_FOUND for sid in problem.sids]
    assert lists.target_survival[:, 1].tolist() == expected


def test_trace_reports_the_pruning_round_and_margin(dense_case, device):
    (backbone, problem, settings), clicks = dense_case, Ragged.from_lists([[]])
    decoder = build_decoder(settings, backbone, problem, device)
    requests = Requests(clicks, clicks, {"pool": torch.zeros(1)})
    [(_, batches)] = decoder.iterate_encoded_batches(requests)
    expected, outcomes = run_reference(backbone, problem, settings, []), set()
    for item in range(150):
        by_round = {}
        for round_number, states in expected.pruning_steps:
            rank, state = next(
                (rank, state) for rank, state in enumerate(states, 1) if item in state.items
            )
            by_round[round_number] = rank, state, state.score - states[:6][-1].score
            if rank > 6:
                break
        steps = decoder.searches["pool"].trace_item(
            batches["pool"], torch.zeros(1, device=device), item
        )
        outcomes.add((steps[-1].round, steps[-1].kept))
        assert steps[-1].kept == (problem.sids[item] in expected.leaves)
        fixed = []
        for step in steps:
            rank, state, margin = by_round[step.round]
            is_leaf = len({problem.sids[other] for other in state.items}) == 1
            assert tuple(step.codes) == (problem.sids[item] if is_leaf else state.codes)
            assert (step.rank, step.kept) == (rank, rank <= 6)
            assert (step.score, step.margin) == pytest.approx((state.score, margin), abs=1e-5)
            fixed += step.fixed
            assert sorted(fixed) == [
                position for position, code in enumerate(step.codes) if code >= 0
            ]
    assert {kept for _, kept in outcomes} == {True, False}
    assert len({round_number for round_number, kept in outcomes if not kept}) > 1
