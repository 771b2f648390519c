"""ReGen's lists and legal codes don't depend on which cells have tables, or on chunk sizes."""

import numpy as np
import pytest
import torch

from semgen.core.models.encoder import Architecture
from semgen.core.models.kinds import MASKED
from semgen.core.models.masked import Masked
from semgen.core.regen import cell_index, legal_codes, valid_codes
from semgen.core.regen.cell_index import CellIndex, is_compatible
from semgen.core.regen.spec import RegenSettings
from semgen.core.trie import Trie
from tests.support.problems import (
    HashedMaskedBackbone,
    assert_same_list,
    build_decoder,
    build_problem,
    decode,
    group_by_user,
)
from tests.unit.core import test_next_days, test_rules


@pytest.fixture(params=["all_tables", "one_table"])
def change_layout(request, monkeypatch):
    """Return a function that gives every cell a table, or only the first, with small chunks."""

    def change():
        monkeypatch.setattr(cell_index, "_MAX_SLICE_LENGTH", 1)
        monkeypatch.setattr(legal_codes, "_MAX_LEAVES_PER_CHUNK", 500)
        monkeypatch.setattr(valid_codes, "_MAX_LEAVES_PER_CHUNK", 500)
        if request.param == "one_table":
            monkeypatch.setattr(cell_index, "_compute_leaf_budget", lambda *sizes: np.prod(sizes))

    return change


def assert_same_lists(actual_lists, expected_lists):
    assert any(expected_lists)
    for actual, expected in zip(actual_lists, expected_lists, strict=True):
        assert_same_list(actual, expected, 1e-4)


def test_the_layout_does_not_change_a_list(change_layout, device):
    problem = build_problem(np.random.default_rng(0).integers(4, size=(500, 5)).tolist())
    arguments = RegenSettings(threshold=0.6), HashedMaskedBackbone([4] * 5), problem, device
    mixed, matched = test_next_days.Case(MASKED, 4, seed=1), test_rules.Case("regen", seed=2)

    def decode_all():
        return [
            *decode(build_decoder(*arguments), [[], [1], [2, 3]]),
            *mixed.decode(RegenSettings(k=5, beam=8), device),
            *group_by_user(matched.build_decoder(device)(matched.build_requests())["pool"]),
        ]

    expected = decode_all()
    change_layout()
    assert_same_lists(decode_all(), expected)


def test_probing_a_set_equals_listing_it(short_slices, monkeypatch):
    pytest.importorskip("numba")
    lists = []
    for cost in (0, 1e9):
        monkeypatch.setattr("semgen.core.regen.kernel_rounds._PROBE_COST", cost)
        lists.append([])
        for case in (test_rules.Case("regen", seed) for seed in range(6)):
            lists[-1] += group_by_user(case.build_decoder("cpu")(case.build_requests())["pool"])
    assert_same_lists(*lists)


def test_valid_codes_equal_a_scan(change_layout):
    rng = np.random.default_rng(0)
    trie = Trie.build(rng.integers((9, 2, 5, 30), size=(600, 4)))
    position, is_fixed = torch.tensor(rng.integers(4, size=300)), torch.rand(300, 4) < 0.5
    is_fixed[torch.arange(300), position] = False
    leaf = torch.tensor(rng.integers(trie.levels[-1].children, size=300))
    indexes = [CellIndex.build(trie)]
    change_layout()
    for index in [*indexes, CellIndex.build(trie)]:
        partial_sids = index.build_partial_sids(leaf, is_fixed)
        row, other = is_compatible(partial_sids[:, None], index.sids).nonzero().unbind(1)
        expected = torch.zeros(300, 32, dtype=torch.bool)
        expected[row, index.sids[other, position[row]]] = True
        actual = valid_codes.ValidCodes(index).build_mask(leaf, is_fixed, position, 32)
        assert torch.equal(actual, expected)


@pytest.mark.parametrize("depth", [4, 7])
def test_a_collision_counter_leaves_no_long_slice(depth):
    sids = np.random.default_rng(0).integers(40, size=(8000, depth))
    sids[:, -1] = np.arange(8000) % 100 == 0
    assert CellIndex.build(Trie.build(sids)).max_slice_length <= 64


def test_the_index_of_deep_correlated_sids_is_bounded():
    sids = np.random.default_rng(0).random((2000, 16)) < 0.2
    index = CellIndex.build(Trie.build(sids.astype(int)))
    assert index.max_slice_length > 64
    assert len(index.leaves) <= (2 * 16**2 + 1) * len(index.sids)


def test_the_offsets_of_a_large_deep_index_fit_in_int32():
    leaf_count = 10_000_000
    assert leaf_count + cell_index._compute_leaf_budget(leaf_count, depth=16) < 2**31


@pytest.mark.parametrize("is_built_in", [False, True])
def test_a_code_that_the_model_lacks_raises(is_built_in, device):
    problem, backbone = build_problem([(0, 0), (1, 5)]), HashedMaskedBackbone([2, 2])
    if is_built_in:
        backbone = Masked(Architecture((8, 2), embedded_items=0, width=8)).eval()
    decoder = build_decoder(RegenSettings(), backbone, problem, device)
    with pytest.raises(ValueError, match="scores 2 codes, but an item has the code 5"):
        decode(decoder, [[]])


@pytest.mark.parametrize("model_depth", [1, 3])
def test_logits_of_another_depth_raise(model_depth, device):
    problem, backbone = build_problem([(0, 0), (1, 1)]), HashedMaskedBackbone([2] * model_depth)
    decoder = build_decoder(RegenSettings(), backbone, problem, device)
    with pytest.raises(ValueError, match=rf"shape \[1, {model_depth}, 2\], expected \[1, 2, "):
        decode(decoder, [[]])
