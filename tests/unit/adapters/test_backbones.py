"""Compares the adapters with `generate`, and with an unmodified forward pass for each prefix."""

from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.peers.hf_generate import Generate
from semgen.core.catalog import PoolPlan
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from tests.reference.search import search
from tests.support.models import (
    ARCHITECTURES,
    EOS_TOKEN,
    LEVEL_OFFSETS,
    TOKEN_ID_SETTINGS,
    read_external_model,
    save_custom_module,
    save_hf_model,
)
from tests.support.problems import (
    assert_same_list,
    build_catalog,
    build_logits_function,
    build_pcp_decoder,
    build_problem,
    decode,
    group_by_user,
)

_SAMPLED_SIDS = np.random.default_rng(0).integers([14, 5, 3, 20], size=(200, 4))
_SAMPLED_SIDS[_SAMPLED_SIDS[:, 0] % 2 == 0, 1] = 3  # single-child prefixes, which branch again
_SAMPLED_SIDS[_SAMPLED_SIDS[:, 0] % 4 == 0, 2] = 1  # two consecutive single-child levels
SIDS = np.unique(_SAMPLED_SIDS, axis=0)
TOKENS = (SIDS + LEVEL_OFFSETS).tolist()
HISTORIES = [[3, 50, 9], [], [7], [90, 1, 1, 33, 120, 64], [8, 2]]


def build_prompt(history):
    items = [token for item in history[-4:] for token in [8, *TOKENS[item]]]
    return [5, 6, *items[1:], 7, EOS_TOKEN]


def generate_expected_lists(model, k, beam, renormalize):
    generate = Generate(model, TOKENS, renormalize)
    return [
        [(TOKENS.index(list(sid)), score) for sid, score in scores.items()]
        for history in HISTORIES
        for scores in generate([build_prompt(history)], k, beam)
    ]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_lists_and_scores_equal_those_of_generate(name, device, tmp_path):
    model = save_hf_model(tmp_path, name)
    external_model = read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS)
    problem = build_problem(SIDS.tolist())
    for full_softmax in (False, True):
        decoder = build_pcp_decoder(
            external_model,
            problem,
            device,
            k=8,
            beam=10,
            exclude_seen=False,
            full_softmax=full_softmax,
        )
        expected_lists = generate_expected_lists(model, 8, 10, renormalize=not full_softmax)
        for actual, expected in zip(decode(decoder, HISTORIES), expected_lists, strict=True):
            assert [item for item, _ in actual] == [item for item, _ in expected]
            assert_same_list(actual, expected, 1e-4)


@pytest.mark.parametrize("name", ["t5", "qwen2"])
def test_branch_below_single_child_prefixes_is_scored_from_skipped_codes(name, tmp_path):
    sids = [[3, 4, 2, 0], [3, 4, 2, 9], [5, 1, 0, 0], [5, 1, 2, 7]]
    model, tokens = save_hf_model(tmp_path, name), (np.array(sids) + LEVEL_OFFSETS).tolist()
    decoder = build_pcp_decoder(
        read_external_model(tmp_path, sids, **TOKEN_ID_SETTINGS),
        build_problem(sids),
        exclude_seen=False,
    )
    [expected] = Generate(model, tokens, True)([[5, 6, *tokens[2], 7, EOS_TOKEN]], 4, 4)
    expected = [(tokens.index(list(sid)), score) for sid, score in expected.items()]
    assert_same_list(decode(decoder, [[2]])[0], expected, 1e-4)


@pytest.mark.parametrize("name", ["t5", "qwen2"])
def test_calibrated_pools_that_share_a_context_equal_reference(name, tmp_path):
    save_hf_model(tmp_path, name)
    external_model = read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS)
    problem = build_problem(SIDS.tolist())
    rng = np.random.default_rng(1)
    prefixes = sorted({sid[:length] for sid in problem.sids for length in range(1, 5)})
    problem.log_ratio = {prefix: float(np.float32(rng.normal())) for prefix in prefixes}
    # These differ enough that the prefix cache is extended, and then cleared.
    alphas = {str(alpha): alpha for alpha in (0.0, 30.0, -30.0, 1.0, -1.0)}
    pools = dict.fromkeys(alphas, PoolPlan(PcpSettings(k=3, beam=3), log_ratio="log_ratio"))
    clicks = Ragged.from_lists(HISTORIES)
    weights = {key: torch.tensor([torch.nan, *[alpha] * 4]) for key, alpha in alphas.items()}
    lists = BatchDecoder(external_model, build_catalog(problem), pools)(
        Requests(clicks, clicks, weights)
    )

    for user, history in enumerate(HISTORIES[1:3]):

        @cache
        def compute_logits(prefix, history=history):
            target = torch.tensor([*prefix, *[0] * (4 - len(prefix))])
            with torch.no_grad():
                levels = external_model.network.compute_reference_logits(
                    torch.tensor(SIDS[history]), target
                )
            return levels[len(prefix)].tolist()

        for key, alpha in alphas.items():
            expected, _ = search(problem, compute_logits, alpha, set(history), 3, 3)
            assert_same_list(group_by_user(lists[key])[user], expected, 1e-3)


@pytest.mark.parametrize(("name", "width"), [("t5", 128), ("t5", 160), ("qwen2", 32)])
def test_beams_share_one_copy_of_history_cache(name, width, tmp_path):
    """240 more beams allocate far less than 240 copies of the history's cache would."""
    save_hf_model(tmp_path, name, hidden_size=width, num_attention_heads=2, head_dim=64)
    external_model = read_external_model(
        tmp_path, SIDS, **TOKEN_ID_SETTINGS | {"history_length": 60}
    )
    backbone = external_model.build_backbone(torch.device("cpu"), torch.float32)
    histories = build_catalog(build_problem(SIDS.tolist())).features.build_histories(
        Ragged.from_lists([list(range(60))])
    )
    codes = torch.cartesian_prod(*map(torch.arange, (16, 16, 1, 1)))

    def measure_allocated_bytes(beam_count):
        with torch.inference_mode():
            context = backbone.encode(histories)
            with torch.profiler.profile(profile_memory=True) as profile:
                backbone.logits(
                    context, torch.zeros(beam_count, dtype=torch.long), codes[:beam_count], 2
                )
        return sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())

    cache_bytes = 2 * 2 * 300 * 128 * 4  # layers × (key, value) × tokens × width × bytes
    assert 0 < measure_allocated_bytes(256) - measure_allocated_bytes(16) < 240 * cache_bytes / 4


@pytest.mark.parametrize("name", ["t5-narrow", "qwen2"])
def test_bfloat16_is_close_and_does_not_modify_model(name, tmp_path):
    save_hf_model(tmp_path, name)
    external_model = read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS)
    catalog = build_catalog(build_problem(SIDS.tolist()))
    pools = {
        dtype: PoolPlan(PcpSettings(k=200, beam=200), dtype) for dtype in ("bfloat16", "float32")
    }
    clicks, alpha = Ragged.from_lists(HISTORIES), dict.fromkeys(pools, torch.zeros(5))
    lists = BatchDecoder(external_model, catalog, pools)(Requests(clicks, clicks, alpha))
    approximate, exact = (dict(group_by_user(lists[dtype])[0]) for dtype in pools)
    assert 0 < max(abs(approximate[item] - exact[item]) for item in exact) < 0.3
    backbone = external_model.build_backbone(torch.device("cpu"), torch.bfloat16)
    assert all(buffer.dtype == torch.float32 for buffer in backbone.model.buffers())
    external_model.check()


def test_longer_history_reduces_batch_size(tmp_path):
    save_hf_model(tmp_path, "qwen2")
    batch_sizes = [
        build_pcp_decoder(
            read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS | overrides),
            build_problem(SIDS.tolist()),
        ).batch_size
        for overrides in ({}, {"history_length": 200})
    ]
    assert batch_sizes[0] > 10 * batch_sizes[1] > 0


def test_custom_module_equals_reference(tmp_path):
    model, settings = save_custom_module(tmp_path)
    model.history_length = 4
    external_model = read_external_model(tmp_path, SIDS, history_length=4, **settings)
    problem = build_problem(SIDS.tolist())
    features = build_catalog(problem).features
    lists = decode(build_pcp_decoder(external_model, problem, k=5, beam=8), HISTORIES)
    full_softmax_lists = decode(
        build_pcp_decoder(external_model, problem, k=1, full_softmax=True), HISTORIES
    )
    for history, actual, [(item, score)] in zip(HISTORIES, lists, full_softmax_lists, strict=True):
        logits, sid = build_logits_function(model, features, history), problem.sids[item]
        assert_same_list(actual, search(problem, logits, 0, set(history), 5, 8)[0], 1e-4)
        terms = [torch.tensor(logits(sid[:level])).log_softmax(0)[sid[level]] for level in range(4)]
        assert score == pytest.approx(float(sum(terms)), abs=1e-4)
