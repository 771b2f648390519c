import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from semgen.core.catalog import PoolPlan
from semgen.core.models.backbone import NonFiniteLogitsError
from semgen.core.models.files import load_backbone, save_backbone
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.pcp.spec import PcpSettings
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from semgen.core.trend_schema import MICROS_PER_DAY
from semgen.training.next_days.trends import compute_past_trends
from tests.reference.next_days import compute_similarities
from tests.reference.regen import RegenReference
from tests.reference.search import search
from tests.support.next_days import (
    CUTOFF,
    add_times,
    build_random_backbone,
    build_sequences,
    encode_reference_user,
)
from tests.support.problems import (
    assert_same_list,
    build_catalog,
    extract_items,
    generate_histories,
    generate_problem,
    group_by_user,
)

SETTINGS = {AUTOREGRESSIVE: PcpSettings, MASKED: RegenSettings}


class Case:
    """A random catalog with trends, a random backbone of `kind`, and six users."""

    def __init__(self, kind, depth, seed):
        self.rng = rng = np.random.default_rng([depth, seed])
        self.problem, sizes = generate_problem(rng, depth)
        item_count = len(self.problem.sids)
        self.histories = add_times(rng, generate_histories(rng, item_count))
        trends = compute_past_trends(build_sequences(self.histories), item_count, [CUTOFF])
        self.catalog = replace(build_catalog(self.problem), trends=trends[CUTOFF])
        self.backbone, self.alphas = build_random_backbone(kind, sizes, seed), rng.uniform(0, 3, 6)

    def build_pool(self, settings, precision="float32"):
        return PoolPlan(settings, precision, "pool", "log_ratio", "boost")

    def build_decoder(self, settings, device="cpu", precision="float32"):
        pool = self.build_pool(settings, precision)
        return BatchDecoder(self.backbone, self.catalog, {"pool": pool}, device)

    def build_requests(self, histories=None, now=None):
        clicks = build_sequences(histories or self.histories)
        alpha = torch.tensor(self.alphas[: len(clicks)], dtype=torch.float32)
        return Requests(clicks, clicks, {"pool": alpha}, now=now)

    def decode(self, settings, device="cpu", **options):
        decoder = self.build_decoder(settings, device)
        return group_by_user(decoder(self.build_requests(**options))["pool"])

    def encode(self, history, excluded=()):
        return encode_reference_user(self.backbone, self.catalog, self.problem, history, excluded)

    def run_reference(self, settings, history, alpha):
        """Return the expected list, and the smallest margin of a decision that affects it."""
        seen = {item for _, item in history} if settings.exclude_seen else set()
        compute_preferences, mixture, problem = self.encode(history, seen)
        if self.backbone.kind == AUTOREGRESSIVE:
            logits = mixture.build_logits_function(problem, compute_preferences)
            return search(problem, logits, alpha, seen, settings.k, settings.beam)
        items = [item for _, item in history[-20:]]
        reference = RegenReference(
            problem, compute_preferences, settings, items, alpha, seen, mixture
        )
        return reference.scored_items, reference.min_margin


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("depth", [2, 3, 4])
def test_the_search_equals_the_reference(kind, depth, device):
    compared_count = 0
    for seed in range(5):
        case = Case(kind, depth, seed)
        k, beam = int(case.rng.choice([1, 5, 20])), int(case.rng.choice([2, 8]))
        settings = SETTINGS[kind](k=k, beam=beam, exclude_seen=seed % 2 == 0)
        lists = case.decode(settings, device)
        for history, alpha, actual in zip(case.histories, case.alphas, lists, strict=True):
            expected, margin = case.run_reference(settings, history, alpha)
            if margin > 1e-4:
                assert_same_list(actual, expected, 1e-4)
                compared_count += 1
    assert compared_count >= 15


def test_without_calibration_a_score_is_the_log_of_the_mixture():
    case = Case(AUTOREGRESSIVE, 3, seed=1)
    case.backbone.encoder.projection.weight.zero_()  # so that P_trie is the forecast
    case.catalog.item_filters["pool"][:] = True
    case.catalog.edge_values["boost"].zero_()
    case.alphas[:] = 0
    lists = case.decode(PcpSettings(k=1000, exclude_seen=False))
    for history, actual in zip(case.histories, lists, strict=True):
        _, mixture, problem = case.encode(history)
        by_sid = dict.fromkeys(problem.sids, 0.0)
        for item, _ in actual:
            mass = mixture.gate * mixture.shares[item] + mixture.pointer.get(item, 0)
            by_sid[problem.sids[item]] += mass
        assert sum(by_sid.values()) == pytest.approx(1)
        expected = [math.log(by_sid[problem.sids[item]]) for item, _ in actual]
        assert [score for _, score in actual] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("kind", SETTINGS)
def test_the_pointer_orders_the_items_of_a_shared_sid(kind):
    case = Case(kind, 2, seed=0)
    history = case.histories[2]
    problem = replace(case.problem, sids=[(0, 0)] * len(case.problem.sids))
    case.problem, case.catalog = (
        problem,
        replace(build_catalog(problem), trends=case.catalog.trends),
    )
    settings = SETTINGS[kind](k=3, exclude_seen=False)
    expected = extract_items(case.run_reference(settings, history, 0)[0])
    assert extract_items(case.decode(settings, histories=[history])[0]) == expected
    assert expected != sorted(expected, key=problem.rank.__getitem__)


def test_the_candidates_are_the_available_own_and_covisited_items(monkeypatch):
    monkeypatch.setattr("semgen.core.trend_schema.COVISITS_PER_ITEM", 1000)
    case = Case(AUTOREGRESSIVE, 3, seed=2)
    similarities = compute_similarities(case.histories, CUTOFF)
    for history in case.histories:
        clicked = {item for _, item in history[-20:]}
        items = clicked.union(*(similarities.get(item, {}) for item in clicked))
        expected = {item for item in items if case.problem.available[item]}
        assert case.encode(history)[1].pointer.keys() == expected


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_list_depends_on_ages_and_event_types_but_not_on_tie_order(kind):
    case, settings = Case(kind, 3, seed=1), SETTINGS[kind](k=10, exclude_seen=False)
    basket = [(CUTOFF - MICROS_PER_DAY, item, 0) for item in range(8)]
    [original] = case.decode(settings, histories=[basket])
    assert_same_list(case.decode(settings, histories=[basket[::-1]])[0], original, 1e-5)
    [later] = case.decode(settings, histories=[basket], now=CUTOFF + 30 * MICROS_PER_DAY)
    [purchased] = case.decode(settings, histories=[[(time, item, 7) for time, item, _ in basket]])
    for changed in (later, purchased):
        assert max(abs(a[1] - b[1]) for a, b in zip(changed, original, strict=True)) > 1e-3


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_trace_ends_at_the_listed_score(kind):
    case = Case(kind, 3, seed=4)
    settings = SETTINGS[kind](k=5) if kind == AUTOREGRESSIVE else RegenSettings(coverage_weight=0)
    decoder, requests = case.build_decoder(settings), case.build_requests([case.histories[3]])
    [(_, batches)] = decoder.iterate_encoded_batches(requests)
    for item, score in group_by_user(decoder(requests)["pool"])[0]:
        steps = decoder.searches["pool"].trace_item(batches["pool"], requests.alpha["pool"], item)
        assert (steps[-1].kept, steps[-1].score) == (True, pytest.approx(score, abs=1e-5))


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_stored_backbone_gives_the_same_lists(kind, tmp_path):
    case = Case(kind, 3, seed=0)
    expected, original = case.decode(SETTINGS[kind]()), case.backbone
    save_backbone(original, tmp_path)
    case.backbone = load_backbone(tmp_path)
    assert (case.backbone.shape, case.backbone.properties) == (original.shape, original.properties)
    assert case.decode(SETTINGS[kind]()) == expected


def test_bfloat16_scores_are_close(device):
    case, settings = Case(AUTOREGRESSIVE, 3, seed=1), PcpSettings(k=5)
    lists = case.build_decoder(settings, device, "bfloat16")(case.build_requests())["pool"]
    for actual, expected in zip(group_by_user(lists), case.decode(settings), strict=True):
        assert_same_list(actual, expected, 0.2)


@pytest.mark.parametrize("part", ["encoder.codes.weight", "forecaster.mixing", "pointer.output"])
def test_nan_weights_are_refused(part):
    case = Case(AUTOREGRESSIVE, 3, seed=0)
    case.backbone.get_parameter(part).fill_(torch.nan)
    with pytest.raises(NonFiniteLogitsError):
        case.decode(PcpSettings())
