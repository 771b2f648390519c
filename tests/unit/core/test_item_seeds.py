"""Pools with `seed: item`, in the search and in a bundle."""

import datetime as dt
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from semgen.core.alpha import AlphaEstimator
from semgen.core.bundle import Bundle
from semgen.core.bundle_format import BundleContents, ServingData
from semgen.core.catalog import PoolPlan
from semgen.core.models.encoder import Architecture
from semgen.core.models.files import NEXT_CLICK_BACKBONES, save_backbone
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.models.next_days.forecast import ItemInputs
from semgen.core.models.next_days.seed_pointer import EVIDENCE_HALF_LIFE, SeedPointer
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.beam import unpack_pair
from semgen.core.search.protocol import Requests
from semgen.core.seeds import ITEM_SEED
from semgen.training.next_days.trends import compute_past_trends
from tests.reference.seed_pointer import compute_seed_weights
from tests.support.next_days import CUTOFF, add_times, build_random_backbone, build_sequences
from tests.support.problems import build_catalog, build_problem, generate_problem, group_by_user

SETTINGS = {
    AUTOREGRESSIVE: PcpSettings(k=5),
    MASKED: RegenSettings(k=5, strength=0, coverage_weight=0),
}
# A simulated shop: 20 first codes with 10 items each. Every user clicks the 5 best sellers, and
# the last item of each first code has no click.
SIZES, ITEM_COUNT = (20, 2, 5), 200
BEST_SELLERS, UNCLICKED = range(5), range(19, ITEM_COUNT, 10)


def add_trends(catalog, rng, histories):
    sequences = build_sequences(add_times(rng, histories))
    trends = compute_past_trends(sequences, len(catalog.rank), [CUTOFF])
    return replace(catalog, trends=trends[CUTOFF])


@pytest.fixture(scope="module")
def catalog():
    rng = np.random.default_rng(0)
    problem = build_problem([(item // 10, item // 5 % 2, item % 5) for item in range(ITEM_COUNT)])
    histories = [[*BEST_SELLERS] for _ in range(100)]
    histories += [rng.permutation(9) + user % 20 * 10 for user in range(60)]
    return add_trends(build_catalog(problem), rng, [list(map(int, row)) for row in histories])


def build_backbone(kind):
    """Its forecast follows the clicks, and it has no preferences."""
    backbone = build_random_backbone(kind, SIZES)
    for parameter in backbone.parameters():
        parameter.zero_()
    return backbone


def decode_seeds(backbone, catalog, pools, seeds):
    history = build_sequences([[(CUTOFF - 1, seed)] for seed in seeds])
    requests = Requests(history, history, dict.fromkeys(pools, torch.zeros(len(seeds))))
    lists = BatchDecoder(backbone, catalog, pools)(requests)
    return {
        name: [[item for item, _ in group_by_user(lists[name])[row]] for row in range(len(seeds))]
        for name in pools
    }


@pytest.mark.parametrize("depth", [1, 2, 4])
@pytest.mark.parametrize("random_seed", range(3))
def test_pointer_equals_reference(depth, random_seed):
    rng = np.random.default_rng([depth, random_seed])
    problem, _ = generate_problem(rng, depth)
    item_count = len(problem.sids)
    histories = [rng.integers(item_count // 2, size=12).tolist() for _ in range(30)]
    catalog = add_trends(build_catalog(problem), rng, histories)
    trends = catalog.trends
    forecast = torch.tensor(rng.normal(size=item_count), dtype=torch.float32).log_softmax(0)
    similarities = [{} for _ in range(item_count)]
    pairs = trends.list_covisits(torch.arange(item_count))
    for item, other, value in zip(*(column.tolist() for column in pairs), strict=True):
        similarities[item][other] = value
    seeds = [0, None, item_count - 1, *rng.integers(item_count, size=8).tolist()]

    pointer = SeedPointer(
        ItemInputs.build(catalog.features, trends, catalog.trie.leaf >= 0), forecast
    )
    actual = pointer(Ragged.from_lists([[] if seed is None else [seed] for seed in seeds]))

    assert actual.pairs.diff().min() > 0
    rows, items = unpack_pair(actual.pairs)
    shares, clicks = forecast.exp().tolist(), trends.counts[:, EVIDENCE_HALF_LIFE].tolist()
    for row, seed in enumerate(seeds):
        weights = actual.logits[rows == row].exp().tolist()
        expected = {}
        if seed is not None:
            expected = compute_seed_weights(
                seed, problem.sids, problem.available, shares, clicks, similarities
            )
        actual_weights = dict(zip(items[rows == row].tolist(), weights, strict=True))
        assert actual_weights == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("kind", SETTINGS)
def test_lists_hold_related_items_where_a_one_click_user_gets_best_sellers(catalog, kind):
    pools = {"user": PoolPlan(SETTINGS[kind]), "item": PoolPlan(SETTINGS[kind], seed=ITEM_SEED)}
    seeds = list(range(10, ITEM_COUNT))
    assert not catalog.trends.counts[list(UNCLICKED)].any()

    lists = decode_seeds(build_backbone(kind), catalog, pools, seeds)

    for seed, user_list, item_list in zip(seeds, lists["user"], lists["item"], strict=True):
        assert len({*user_list} & {*BEST_SELLERS}) >= 3
        assert len(set(item_list) - {seed}) == 5
        assert {item // 10 for item in item_list} == {seed // 10}


def save_bundle(directory, backbone, catalog, pools):
    estimator = AlphaEstimator(1, 0, 0.5, 0.5, 5, 30, 30, None, False, "UTC")
    serving = ServingData(
        dt.datetime.fromtimestamp(CUTOFF // 10**6, dt.UTC),
        dict.fromkeys(pools, estimator),
        torch.zeros(ITEM_COUNT, dtype=torch.float64),
        torch.ones(ITEM_COUNT, dtype=torch.bool),
    )
    contents = BundleContents({backbone.kind: backbone}, catalog, pools, serving)
    contents.save(directory, list(range(ITEM_COUNT)), save_backbone)
    return Bundle(directory)


def test_bundle_serves_each_seed_through_its_own_method(catalog, tmp_path):
    settings, backbone = SETTINGS[AUTOREGRESSIVE], build_backbone(AUTOREGRESSIVE)
    pools = {"similar": PoolPlan(settings, seed=ITEM_SEED), "main": PoolPlan(settings)}
    bundle = save_bundle(tmp_path, backbone, catalog, pools)
    expected = decode_seeds(backbone, catalog, pools, [42, 19])["similar"]

    *actual, unknown = bundle.recommend_similar([42, "19", "unknown"])

    assert [result.item_ids for result in actual] == expected
    assert unknown.item_ids == bundle.recommend([[]])[0].item_ids
    assert set(unknown.item_ids) == set(BEST_SELLERS)
    [limited] = bundle.recommend_similar([42], k=2, exclude=[expected[0][:1]])
    assert limited.item_ids == expected[0][1:3]
    with pytest.raises(ValueError, match="pool similar has seed: item; call recommend_similar"):
        bundle.recommend([[]], pool="similar")
    with pytest.raises(ValueError, match=r"pool main has seed: user; call recommend$"):
        bundle.recommend_similar([42], pool="main")
    with pytest.raises(ValueError, match="item_ids must be a list"):
        bundle.recommend_similar("42")


def test_item_pool_of_a_format_1_model_is_not_written_as_format_1(catalog, tmp_path):
    backbone = NEXT_CLICK_BACKBONES[AUTOREGRESSIVE](Architecture(SIZES, 0, width=16)).eval()
    pools = {"similar": PoolPlan(PcpSettings(k=ITEM_COUNT), seed=ITEM_SEED)}
    bundle = save_bundle(tmp_path, backbone, replace(catalog, trends=None), pools)

    assert json.loads((tmp_path / "bundle.json").read_text())["format_version"] == 2
    assert {*bundle.recommend_similar([7])[0].item_ids} == {*range(ITEM_COUNT)} - {7}
    with pytest.raises(ValueError, match="no pool with seed: user"):
        bundle.recommend([[]])
