import dataclasses

import numpy as np
import pytest
import torch

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.models.autoregressive import Autoregressive
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.encoder import Architecture
from semgen.core.models.files import load_backbone, save_backbone
from semgen.core.models.kinds import MASKED
from semgen.core.models.masked import Masked
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from tests.reference.regen import RegenReference
from tests.support.problems import (
    assert_same_list,
    build_catalog,
    build_decoder,
    build_masked_logits_function,
    build_problem,
    decode,
    group_by_user,
)

SIZES = (20, 32, 5)
SETTINGS = RegenSettings(k=20)


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    return Masked(Architecture(SIZES, embedded_items=900, history_length=8)).eval()


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    problem = build_problem(rng.integers(SIZES, size=(900, 3)).tolist())
    problem.categories = rng.integers(-1, 9, 900).tolist()
    return problem


@pytest.fixture(scope="module")
def histories():
    rng = np.random.default_rng(1)
    return [rng.integers(900, size=length).tolist() for length in rng.integers(0, 14, 40)]


def test_built_in_backbone_matches_the_reference(backbone, problem, histories, device):
    lists = decode(build_decoder(SETTINGS, backbone, problem, device), histories)
    for history, actual in zip(histories[:4], lists, strict=False):
        logits = build_masked_logits_function(backbone, build_catalog(problem).features, history)
        expected = RegenReference(problem, logits, SETTINGS, history[-8:], seen=set(history))
        assert_same_list(actual, expected.scored_items, 1e-4)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_lists_do_not_depend_on_batch_or_device(backbone, problem, histories, batch_size, device):
    single_batch = decode(build_decoder(SETTINGS, backbone, problem), histories)
    decoder = build_decoder(SETTINGS, backbone, problem, device)
    decoder.batch_size = batch_size
    for actual, expected in zip(decode(decoder, histories[::-1])[::-1], single_batch, strict=True):
        assert_same_list(actual, expected, 1e-4)


def test_logits_depend_on_earlier_and_later_codes(backbone):
    codes = torch.tensor([[-1, -1, -1], [0, -1, -1], [-1, -1, 0]])
    middle = backbone.logits(torch.ones(1, 128), torch.zeros(3, dtype=torch.long), codes)[:, 1]
    assert torch.pdist(middle).min() > 0.1


def test_each_pool_uses_the_backbone_and_slots_of_its_kind(backbone, problem, histories, tmp_path):
    pytest.importorskip("safetensors")
    torch.manual_seed(1)
    backbones = {
        "masked": backbone,
        "autoregressive": Autoregressive(Architecture(SIZES, 0, history_length=3)).eval(),
    }
    base_catalog, slots = build_catalog(problem), torch.arange(1, 901)
    dataclasses.replace(base_catalog, slots_by_kind={MASKED: slots}).save(tmp_path / "catalog")
    for kind, model in backbones.items():
        save_backbone(model, tmp_path / kind)
    loaded = {kind: load_backbone(tmp_path / kind) for kind in backbones}
    assert [model.kind for model in loaded.values()] == list(backbones)

    pools = {
        "pcp": PoolPlan(PcpSettings()),
        "regen": PoolPlan(SETTINGS),
        "fast": PoolPlan(SETTINGS, "bfloat16"),
    }
    clicks = Ragged.from_lists(histories)
    requests = Requests(clicks, clicks, dict.fromkeys(pools, torch.zeros(len(histories))))
    lists = BatchDecoder(loaded, Catalog.load(tmp_path / "catalog"), pools)(requests)
    catalog_with_slots = dataclasses.replace(
        base_catalog, features=ItemFeatures(base_catalog.features.sids, slots)
    )
    for name, kind, catalog in [
        ("pcp", "autoregressive", base_catalog),
        ("regen", "masked", catalog_with_slots),
    ]:
        single_pool = decode(
            BatchDecoder(backbones[kind], catalog, {"pool": pools[name]}), histories
        )
        for actual, expected in zip(group_by_user(lists[name]), single_pool, strict=True):
            assert_same_list(actual, expected, 1e-4)
    assert lists["fast"].lengths.tolist() == [20] * len(histories)


def test_missing_backbone_kind_raises(backbone, problem):
    for backbones in (backbone, {MASKED: backbone}):
        with pytest.raises(ValueError, match="needs the autoregressive backbone"):
            BatchDecoder(backbones, build_catalog(problem), {"pool": PoolPlan(PcpSettings())})
