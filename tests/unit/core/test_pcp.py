import dataclasses

import numpy as np
import pytest
import torch

from semgen.core.models.backbone import NonFiniteLogitsError
from tests.reference.search import search
from tests.support.problems import (
    HashedBackbone,
    assert_same_list,
    build_catalog,
    build_logits_function,
    build_pcp_decoder,
    build_problem,
    decode,
    extract_items,
    generate_histories,
    generate_problem,
)


@pytest.mark.parametrize("depth", [2, 3, 4, 5, 6])
def test_equals_the_reference(depth, device):
    compared_count = 0
    for seed in range(12):
        rng = np.random.default_rng([depth, seed])
        problem, sizes = generate_problem(rng, depth)
        backbone, features = HashedBackbone(sizes, seed), build_catalog(problem).features
        k, beam, exclude_seen = (
            int(rng.choice([1, 5, 30])),
            int(rng.choice([2, 8, 50])),
            seed % 4 > 0,
        )
        histories, alphas = (
            generate_histories(rng, len(problem.sids)),
            rng.uniform(0, 6, 6).tolist(),
        )
        decoder = build_pcp_decoder(
            backbone, problem, device, k=k, beam=beam, exclude_seen=exclude_seen
        )
        for history, alpha, actual in zip(
            histories, alphas, decode(decoder, histories, alphas), strict=True
        ):
            seen = set(history) if exclude_seen else set()
            logits = build_logits_function(backbone, features, history)
            expected, min_margin = search(problem, logits, alpha, seen, k, beam)
            assert len(actual) == len(expected)
            if min_margin > 1e-5:
                assert_same_list(actual, expected, 1e-5)
                compared_count += 1
    assert compared_count >= 70


def test_ties_break_by_sid_in_the_beam_and_by_rank_in_the_list(device):
    problem = build_problem([(a, b) for a in range(4) for b in range(64)])
    problem.rank = problem.rank[::-1]
    [actual] = decode(
        build_pcp_decoder(HashedBackbone([4, 64], scale=0), problem, device, k=5, beam=70), [[]]
    )
    assert extract_items(actual) == [69, 68, 67, 66, 65]


def test_zero_alpha_equals_the_uncalibrated_search(device):
    rng = np.random.default_rng(1)
    problem, sizes = generate_problem(rng, 4)
    problem_without_ratios, backbone = (
        dataclasses.replace(problem, log_ratio={}),
        HashedBackbone(sizes),
    )
    histories = generate_histories(rng, len(problem.sids))
    calibrated = build_pcp_decoder(backbone, problem, device, k=10, beam=10)
    uncalibrated = decode(
        build_pcp_decoder(backbone, problem_without_ratios, device, k=10, beam=10), histories
    )
    assert decode(calibrated, histories) == uncalibrated
    assert decode(calibrated, histories, [3.0] * 6) != uncalibrated


def test_filters_never_change_a_score(device):
    problem, backbone = (
        build_problem([(a, b) for a in range(5) for b in range(9)]),
        HashedBackbone([5, 9]),
    )
    [unfiltered] = decode(
        build_pcp_decoder(backbone, problem, device, exclude_seen=False), [[3, 4]]
    )
    problem.eligible = [item % 3 > 0 and item > 17 for item in range(45)]
    [filtered] = decode(build_pcp_decoder(backbone, problem, device), [[3, 4]])
    assert filtered == [pair for pair in unfiltered if problem.eligible[pair[0]]]


def test_list_is_limited_to_the_unseen_items(device):
    problem = build_problem([(0, 0), (0, 1), (5, 0)])
    decoder = build_pcp_decoder(HashedBackbone([6, 2]), problem, device, k=100, beam=128)
    nothing_seen, all_seen = decode(decoder, [[], [0, 1, 2]])
    assert sorted(extract_items(nothing_seen)) == [0, 1, 2]
    assert all_seen == []
    assert decode(decoder, [[0, 1, 2]]) == [[]]


def test_list_is_full_when_the_best_items_are_seen(device):
    problem = build_problem([(item // 30, item // 5 % 6, item % 5) for item in range(300)])
    backbone = HashedBackbone([10, 6, 5])
    backbone.history_length = 0  # so that the ranking is the same before and after
    [ranking] = decode(build_pcp_decoder(backbone, problem, device, k=300), [[]])
    [actual] = decode(
        build_pcp_decoder(backbone, problem, device, k=100, beam=128),
        [extract_items(ranking)[:150]],
    )
    assert extract_items(actual) == extract_items(ranking)[150:250]


def test_100_items_on_one_sid_are_all_reachable(device):
    problem, backbone = build_problem([(1, 2)] * 100), HashedBackbone([2, 3])
    assert extract_items(decode(build_pcp_decoder(backbone, problem, device), [[]])[0]) == list(
        range(100)
    )
    [last] = decode(build_pcp_decoder(backbone, problem, device, k=5, beam=1), [list(range(95))])
    assert last == [(item, 0.0) for item in range(95, 100)]


def test_only_child_skips_the_model_call_and_extends_the_prefix(device):
    recorded_codes = []

    class RecordingBackbone(HashedBackbone):
        def logits(self, context, user, codes, level):
            recorded_codes.extend(codes.tolist())
            return super().logits(context, user, codes, level)

    decode(
        build_pcp_decoder(
            RecordingBackbone([2, 8, 2]), build_problem([(0, 7, 0), (0, 7, 1), (1, 3, 0)]), device
        ),
        [[]],
    )
    assert recorded_codes == [[-1, -1, -1], [0, 7, -1]]


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_logits_raise(value, device):
    backbone = HashedBackbone([2, 2])
    backbone.table[:, 1] = value
    with pytest.raises(NonFiniteLogitsError):
        decode(build_pcp_decoder(backbone, build_problem([(0, 0), (1, 1)]), device), [[]])
