import numpy as np
import pytest

from semgen.core.pcp.spec import PcpSettings
from semgen.core.regen.spec import RegenSettings
from tests.reference.regen import select_greedy_coverage
from tests.support.problems import (
    HashedBackbone,
    HashedMaskedBackbone,
    assert_same_list,
    build_decoder,
    build_pcp_decoder,
    build_problem,
    decode,
)


@pytest.mark.parametrize("weight", [0.3, 2.0, 50.0])
def test_mmr_equals_greedy_selection_from_the_whole_beam(weight, device):
    rng = np.random.default_rng(0)
    problem = build_problem(np.unique(rng.integers(9, size=(300, 3)), axis=0).tolist())
    problem.categories = rng.integers(-1, 12, len(problem.sids)).tolist()
    backbone, histories = HashedBackbone([9] * 3), [[], [1, 2], [30]]
    beams = decode(build_pcp_decoder(backbone, problem, k=40, beam=40), histories)
    lists = decode(
        build_pcp_decoder(backbone, problem, device, k=10, beam=40, mmr=weight), histories
    )
    for beam, actual in zip(beams, lists, strict=True):
        expected = select_greedy_coverage(problem, dict(beam), weight, 10)
        assert_same_list(actual, [(item, value - weight) for item, value in expected], 1e-5)
    assert [dict(actual).keys() for actual in lists] != [dict(beam[:10]).keys() for beam in beams]


@pytest.mark.parametrize(
    ("backbone", "settings", "scores"),
    [
        (HashedBackbone([2]), PcpSettings(k=3, mmr=1), [0, 0, -1]),
        (HashedMaskedBackbone([2]), RegenSettings(k=3, coverage_weight=1), [1, 1, 0]),
    ],
)
def test_last_item_of_a_shared_sid_is_selected_for_its_category(backbone, settings, scores, device):
    problem = build_problem([(1,)] * 20)
    problem.categories = [-1, *[4] * 18, 0]
    [actual] = decode(build_decoder(settings, backbone, problem, device), [[]])
    assert actual == list(zip([1, 19, 0], scores, strict=True))
