import numpy as np
import pytest
import torch

from semgen.core.ragged import Ragged
from semgen.core.search.protocol import Requests
from semgen.core.search.survival import NOT_FOUND
from tests.reference.search import search
from tests.support.problems import (
    HashedBackbone,
    assert_same_list,
    build_catalog,
    build_logits_function,
    build_pcp_decoder,
    build_problem,
    decode,
    generate_problem,
)

WIDTH, ALPHA, HISTORIES = 6, 2.0, [[1, 2, 3], [], [5]]


def compute_reference_levels(problem, backbone, history):
    levels, logits = [], build_logits_function(backbone, build_catalog(problem).features, history)
    search(problem, logits, ALPHA, set(history), WIDTH, WIDTH, levels)
    return levels


@pytest.mark.parametrize("seed", range(6))
def test_target_survival_matches_the_reference_beams(seed, device):
    problem, sizes = generate_problem(np.random.default_rng(seed), 3)
    backbone, clicks = HashedBackbone(sizes), Ragged.from_lists(HISTORIES)
    targets = Ragged.from_lists([list(range(len(problem.sids)))] * 3)
    requests = Requests(clicks, clicks, {"pool": torch.tensor([ALPHA, ALPHA, torch.nan])}, targets)
    lists = build_pcp_decoder(backbone, problem, device, k=WIDTH, beam=WIDTH)(requests)["pool"]
    for user, actual in zip(lists.users.tolist(), lists.target_survival.chunk(2), strict=True):
        beams = [
            list(level)[:WIDTH]
            for level in compute_reference_levels(problem, backbone, HISTORIES[user])
        ]
        expected = [
            [
                sum(sid[: n + 1] in beam for n, beam in enumerate(beams)) if available else 0,
                beams[-1].index(sid) + 1 if available and sid in beams[-1] else NOT_FOUND,
            ]
            for sid, available in zip(problem.sids, problem.available, strict=True)
        ]
        assert actual.tolist() == expected


def test_trace_reports_the_pruning_level_and_margin():
    problem = build_problem(np.random.default_rng(0).integers(9, size=(120, 3)).tolist())
    problem.log_ratio = {(code,): code / 8 for code in range(9)}
    backbone, clicks = HashedBackbone([9, 9, 9]), Ragged.from_lists([[]])
    decoder, alpha = (
        build_pcp_decoder(backbone, problem, k=WIDTH, beam=WIDTH),
        torch.tensor([ALPHA]),
    )
    [(_, batches)] = decoder.iterate_encoded_batches(Requests(clicks, clicks, {"pool": alpha}))
    levels, logits = (
        compute_reference_levels(problem, backbone, []),
        build_logits_function(backbone, build_catalog(problem).features, []),
    )
    outcomes = set()
    for item, sid in enumerate(problem.sids):
        steps = decoder.searches["pool"].trace_item(batches["pool"], alpha, item)
        outcomes.add((len(steps), steps[-1].kept))
        assert (steps[0].logit, steps[0].log_ratio) == (logits(())[sid[0]], sid[0] / 8)
        for step, level in zip(steps, levels, strict=False):
            prefix, last_kept = tuple(step.prefix), list(level.values())[WIDTH - 1]
            assert prefix == sid[: len(prefix)]
            assert (step.rank, step.kept) == (list(level).index(prefix) + 1, step.rank <= WIDTH)
            assert step.margin == pytest.approx(level[prefix] - last_kept, abs=1e-5)
    assert outcomes == {(1, False), (2, False), (3, False), (3, True)}


def test_rerank_searches_uncalibrated_and_then_penalizes_each_leaf(device):
    problem, backbone = (
        build_problem([(a, b) for a in range(5) for b in range(9)]),
        HashedBackbone([5, 9]),
    )
    [uncalibrated] = decode(build_pcp_decoder(backbone, problem, k=20, beam=20), [[]])
    problem.log_ratio = {(a,): a / 4 for a in range(5)} | {(a, 0): 1.0 for a in range(5)}
    penalized = [
        (item, score - ALPHA * (item // 9 / 4 + (item % 9 == 0))) for item, score in uncalibrated
    ]
    [actual] = decode(
        build_pcp_decoder(backbone, problem, device, k=8, beam=20, rerank=True), [[]], [ALPHA]
    )
    assert_same_list(actual, sorted(penalized, key=lambda pair: -pair[1])[:8], 1e-5)
