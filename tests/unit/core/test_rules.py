"""`match`, `max_per`, `where`, seen items and a request's exclusions, together."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from semgen.core.catalog import PoolPlan
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.item_bits import ItemBits, pack_words
from semgen.core.search.protocol import NO_VALUE, UNMATCHED_VALUE, Requests
from tests.reference.regen import RegenReference
from tests.reference.rules import build_capped_list, fits_caps
from tests.reference.search import search
from tests.support.problems import (
    HashedBackbone,
    HashedMaskedBackbone,
    assert_same_list,
    build_catalog,
    build_decoder,
    build_logits_function,
    build_masked_logits_function,
    build_problem,
    decode,
    extract_items,
    generate_histories,
    generate_problem,
    group_by_user,
)

VALUE_COUNT, USER_COUNT = 4, 6


class Case:
    """A random pool of `decoder` with one or two match columns and caps, and its users."""

    def __init__(self, decoder, seed):
        rng = np.random.default_rng(seed)
        self.problem, sizes = generate_problem(rng, 3)
        item_count = len(self.problem.sids)
        self.problem.categories = rng.integers(-1, 6, item_count).tolist()
        shape = (1 + seed % 2, VALUE_COUNT)
        self.masks = rng.random((*shape, item_count)) < rng.uniform(0.3, 1, (*shape, 1))
        self.values = rng.integers(NO_VALUE, VALUE_COUNT, (USER_COUNT, len(self.masks)))
        self.values[-1, 0] = UNMATCHED_VALUE
        self.caps = [
            (np.minimum(rng.zipf(1.7, item_count), 12) - int(rng.integers(1, 3)), limit)
            for limit in rng.integers(1, 4, seed % 3).tolist()
        ]
        self.histories = generate_histories(rng, item_count, USER_COUNT)
        self.excluded = rng.integers(item_count, size=(USER_COUNT, 3)).tolist()
        self.penalty, k = float(rng.choice([0, 0.7])), int(rng.choice([4, 9]))
        if decoder == "pcp":
            self.backbone = HashedBackbone(sizes, seed)
            self.settings = PcpSettings(k, beam=2, mmr=self.penalty)
        else:
            self.backbone = HashedMaskedBackbone(sizes, seed)
            self.settings = RegenSettings(k, beam=2, coverage_weight=self.penalty)
        self.catalog = replace(
            build_catalog(self.problem),
            match_masks={
                str(index): torch.from_numpy(np.packbits(mask, axis=1, bitorder="little"))
                for index, mask in enumerate(self.masks)
            },
            item_groups={
                str(index): torch.from_numpy(groups).int()
                for index, (groups, _) in enumerate(self.caps)
            },
        )
        self.min_margin = np.inf

    def build_decoder(self, device, settings=None):
        caps = tuple((str(index), limit) for index, (_, limit) in enumerate(self.caps))
        keys = "pool", "log_ratio", "boost", tuple(self.catalog.match_masks), caps
        pool = PoolPlan(settings or self.settings, "float32", *keys)
        return BatchDecoder(self.backbone, self.catalog, {"pool": pool}, device)

    def build_requests(self, users=slice(None)):
        clicks = Ragged.from_lists(self.histories[users])
        return Requests(
            clicks,
            clicks,
            {"pool": torch.ones(len(clicks))},
            match_values={"pool": torch.from_numpy(self.values[users])},
            excluded=Ragged.from_lists(self.excluded[users]),
        )

    def list_eligible_items(self, user):
        return {
            item
            for item in range(len(self.problem.sids))
            if self.problem.available[item]
            and self.problem.eligible[item]
            and item not in self.histories[user] + self.excluded[user]
            and all(
                value == NO_VALUE or (value >= 0 and mask[value, item])
                for mask, value in zip(self.masks, self.values[user], strict=True)
            )
        }

    def run_reference(self, user):
        history, features = self.histories[user], self.catalog.features
        all_items = set(range(len(self.problem.sids)))

        def search_items(items, width):
            problem = replace(self.problem, eligible=[item in items for item in sorted(all_items)])
            if isinstance(self.settings, PcpSettings):
                logits = build_logits_function(self.backbone, features, history)
                levels = []
                _, margin = search(problem, logits, 1, set(), width, width, levels)
                leaves = dict(list(levels[-1].items())[:width])
            else:
                logits = build_masked_logits_function(self.backbone, features, history)
                settings = replace(self.settings, k=width, beam=width, coverage_weight=0)
                reference = RegenReference(problem, logits, settings, history[-5:], 1, set())
                leaves, margin = reference.leaves, reference.min_margin
            self.min_margin = min(self.min_margin, margin)
            scored = [(i, leaves[problem.sids[i]]) for i in items if problem.sids[i] in leaves]
            return sorted(scored, key=lambda pair: (-pair[1], problem.rank[pair[0]]))

        self.min_margin, k = np.inf, self.settings.k
        rules = self.caps, self.problem.categories, self.penalty
        items, pass_count = build_capped_list(
            search_items, self.list_eligible_items(user), k, k, *rules
        )
        return [(item, score + self.settings.score_offset) for item, score in items], pass_count


@pytest.mark.parametrize("decoder", ["pcp", "regen"])
def test_lists_equal_the_reference_and_are_full(decoder, device):
    pass_counts = Counter()
    for seed in range(18):
        case = Case(decoder, seed)
        lists = group_by_user(case.build_decoder(device)(case.build_requests())["pool"])
        for user, actual in enumerate(lists):
            items, eligible_items = extract_items(actual), case.list_eligible_items(user)
            assert set(items) <= eligible_items
            assert all(fits_caps(item, items[:n], case.caps) for n, item in enumerate(items))
            addable = [i for i in eligible_items - set(items) if fits_caps(i, items, case.caps)]
            assert len(items) == case.settings.k or not addable
            expected, pass_count = case.run_reference(user)
            if case.min_margin > 1e-5:
                assert_same_list(actual, expected, 1e-4)
                pass_counts[min(pass_count, 3)] += 1
    assert pass_counts.total() > 80
    assert min(pass_counts[count] for count in (1, 2, 3)) > 0


@pytest.mark.parametrize("share", [0.002, 0.02, 0.3])
def test_a_match_gives_the_lists_of_the_same_items_as_a_filter(share, device):
    rng, sizes, settings = np.random.default_rng(0), [6, 60, 9], PcpSettings(k=8, beam=8)
    problem = build_problem(rng.integers(sizes, size=(3000, 3)).tolist())
    mask, histories = rng.random(3000) < share, generate_histories(rng, 3000)
    masks = {"store": torch.from_numpy(np.packbits(mask[None], axis=1, bitorder="little"))}
    catalog, clicks = (
        replace(build_catalog(problem), match_masks=masks),
        Ragged.from_lists(histories),
    )
    pool, backbone = PoolPlan(settings, match=("store",)), HashedBackbone(sizes)
    values = {"pool": torch.zeros(len(clicks), 1, dtype=torch.long)}
    requests = Requests(clicks, clicks, {"pool": torch.zeros(len(clicks))}, match_values=values)
    lists = BatchDecoder(backbone, catalog, {"pool": pool}, device)(requests)["pool"]
    problem.eligible = mask.tolist()
    assert len(lists.items)
    assert group_by_user(lists) == decode(
        build_decoder(settings, backbone, problem, device), histories
    )


def test_the_k_of_a_request_replaces_the_pools(device):
    cases = (Case("pcp", seed) for seed in range(0, 60, 3))
    case = next(case for case in cases if len(case.list_eligible_items(2)) > 30)
    for k in (2, 30):
        actual = case.build_decoder(device)(replace(case.build_requests(), k=k))["pool"]
        settings = replace(case.settings, k=k, beam=case.settings.width)
        expected = case.build_decoder(device, settings)(case.build_requests())["pool"]
        assert group_by_user(actual) == group_by_user(expected)
        assert (actual.lengths.max() > case.settings.k) == (k > case.settings.k)


def test_a_trace_follows_the_pass_that_listed_the_item():
    for seed in (1, 2, 4, 5):
        case = Case("pcp", seed)
        decoder, requests = case.build_decoder("cpu"), case.build_requests(slice(1))
        [(_, batches)] = decoder.iterate_encoded_batches(requests)
        for item in decoder(requests)["pool"].items.tolist():
            assert (
                decoder.searches["pool"].trace_item(batches["pool"], torch.ones(1), item)[-1].kept
            )


@pytest.mark.parametrize("position_count", [0, 31, 32, 33, 200])
def test_item_bits_count_and_contain_their_members(position_count):
    mask = np.random.default_rng(0).random((3, position_count)) < np.array([[0], [0.5], [1]])
    bits = ItemBits(pack_words(mask), torch.tensor([2, 0, 1]))
    user, position = torch.arange(3)[:, None], torch.arange(position_count + 1, dtype=torch.int32)
    expected = torch.from_numpy(mask[[2, 0, 1]])
    assert torch.equal(bits.count_before(user, position)[:, 1:], expected.cumsum(1))
    assert torch.equal(bits.contains(user, position[:-1]), expected)
    assert torch.equal(bits.unpack(position_count), expected)
