"""Vectors, codes and unique SIDs, without Spark."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from semgen.config.tokenize import TokenizeConfig
from semgen.core.ragged import Ragged
from semgen.errors import InputError
from semgen.tokenize.builder import QUANTIZERS
from semgen.tokenize.cooccurrence import compute_click_vectors
from semgen.tokenize.quantizer import Quantizer
from semgen.tokenize.unique import assign_unique_sids

SETTINGS = TokenizeConfig(levels=2, codebook_size=4, rqvae_steps=40)
NO_SIDS = np.empty((0, 3), np.int32)


def generate_clustered_vectors():
    """Return vectors in 4 coarse clusters of 4 fine clusters each, and both cluster labels."""
    coarse, fine = torch.arange(160) % 4, torch.arange(160) // 4 % 4
    noise = torch.randn(160, 8, generator=torch.Generator().manual_seed(0))
    return 500 + 10 * torch.eye(8)[coarse] + 3 * torch.eye(8)[4 + fine] + noise / 50, coarse, fine


def is_same_partition(left, right):
    return torch.equal(left[:, None] == left, right[:, None] == right)


@pytest.mark.parametrize("name", QUANTIZERS)
def test_codes_go_from_coarse_to_fine_and_survive_save_and_load(name, tmp_path):
    vectors, coarse, fine = generate_clustered_vectors()
    quantizer = QUANTIZERS[name](vectors, SETTINGS)
    latent = quantizer.encode_vectors(vectors)
    codes = quantizer.quantize_latent(latent)
    assert is_same_partition(codes[:, 0], coarse)
    errors = (
        (quantizer.lookup_code_vectors(codes).cumsum(1) - latent[:, None]).square().mean((0, 2))
    )
    assert errors[1] < errors[0]
    assert name != "kmeans" or is_same_partition(codes[:, 1], fine)

    quantizer.save(tmp_path)
    for other in (Quantizer.load(tmp_path), QUANTIZERS[name](vectors, SETTINGS)):
        assert torch.equal(other.quantize_latent(other.encode_vectors(vectors)), codes)


def test_quantizer_json_keeps_its_keys(tmp_path):
    Quantizer([8, 5], level_count=2, codebook_size=4).save(tmp_path)
    stored = json.loads((tmp_path / "quantizer.json").read_text())
    assert stored == {"widths": [8, 5], "levels": 2, "size": 4}


@pytest.mark.parametrize("name", QUANTIZERS)
@pytest.mark.parametrize("vector_count", [1, 3])
def test_fitting_supports_fewer_vectors_than_codes_all_identical(name, vector_count):
    quantizer = QUANTIZERS[name](torch.ones(vector_count, 5), TokenizeConfig(rqvae_steps=4))
    assert quantizer.codebooks.shape[:2] == (3, 256)
    assert all(tensor.isfinite().all() for tensor in quantizer.state_dict().values())


def test_the_last_code_is_the_lowest_free_one_and_a_full_prefix_overflows(caplog):
    used_sids = np.array([[1, 1, 0], [1, 1, 2]])
    assert assign_unique_sids(np.array([[1, 1], [0, 2]]), used_sids, 3).tolist() == [
        [1, 1, 1],
        [0, 2, 0],
    ]
    assert not caplog.text
    sids = assign_unique_sids(np.array([[1, 1], [1, 1], [1, 2]]), used_sids, 3)
    assert sids.tolist() == [[1, 1, 1], [1, 2, 1], [1, 2, 0]]
    assert "1 items got a neighbouring SID" in caplog.text


@given(st.lists(st.lists(st.tuples(*[st.integers(0, 2)] * 2), min_size=1, max_size=9), max_size=3))
def test_sids_stay_unique_and_in_range_over_several_runs(codes_by_run):
    used_sids = NO_SIDS
    for codes in map(np.array, codes_by_run):
        sids = assign_unique_sids(codes, used_sids, 3)
        used_sids = np.concatenate([used_sids, sids])
        assert len(np.unique(used_sids, axis=0)) == len(used_sids)
        assert np.isin(sids, range(3)).all()
        for prefix in codes[(sids[:, :2] != codes).any(1)]:
            assert (used_sids[:, :2] == prefix).all(1).sum() == 3


def test_more_items_than_sids_is_an_input_error():
    assert len(np.unique(assign_unique_sids(np.ones((8, 2), int), NO_SIDS, 2), axis=0)) == 8
    with pytest.raises(InputError, match="9 items need a SID, but the codebooks' capacity is 8"):
        assign_unique_sids(np.ones((9, 2), int), NO_SIDS, 2)


def test_co_clicked_items_have_similar_vectors():
    sequences = Ragged.from_lists([[0, 1, 2], [2, 1, 0], [3, 4, 5], [5, 3, 4], [6, 6, 6], [8, 0]])
    items, vectors = compute_click_vectors(sequences, max_items=7, seed=0)
    assert items.tolist() == [0, 1, 2, 3, 4, 5]  # 6 has no neighbour, and 8 is past the limit
    similarity = vectors @ vectors.T
    assert similarity[:3, :3].min() > 0.1
    assert similarity[:3, 3:].abs().max() < 1e-4
