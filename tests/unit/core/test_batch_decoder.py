import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.models.autoregressive import Autoregressive
from semgen.core.models.encoder import Architecture, Dropout
from semgen.core.models.files import load_backbone, save_backbone
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import Requests
from tests.reference.search import search
from tests.support.problems import (
    assert_same_list,
    build_catalog,
    build_logits_function,
    build_pcp_decoder,
    build_problem,
    decode,
    group_by_user,
)

SIZES = (40, 64, 5)


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    return Autoregressive(Architecture(SIZES, embedded_items=0, history_length=8)).eval()


@pytest.fixture(scope="module")
def problem():
    return build_problem(np.random.default_rng(0).integers(SIZES, size=(900, 3)).tolist())


@pytest.fixture(scope="module")
def histories():
    rng = np.random.default_rng(1)
    return [rng.integers(900, size=length).tolist() for length in rng.integers(0, 14, 70)]


def test_built_in_backbone_matches_the_reference(backbone, problem, histories, device):
    actual = decode(build_pcp_decoder(backbone, problem, device, k=20, beam=30), histories)
    for user in range(5):
        logits = build_logits_function(backbone, build_catalog(problem).features, histories[user])
        expected, _ = search(problem, logits, 0, set(histories[user]), 20, 30)
        assert_same_list(actual[user], expected, 1e-4)


@pytest.mark.parametrize("batch_size", [1, 7])
def test_lists_do_not_depend_on_batch_or_device(backbone, problem, histories, batch_size, device):
    single_batch = decode(build_pcp_decoder(backbone, problem), histories)
    decoder = build_pcp_decoder(backbone, problem, device)
    decoder.batch_size = batch_size
    for actual, expected in zip(decode(decoder, histories[::-1])[::-1], single_batch, strict=True):
        assert_same_list(actual, expected, 1e-4)


@pytest.mark.parametrize("max_batch_size", [0, 9])
def test_out_of_memory_halves_the_batch_size(backbone, problem, histories, device, max_batch_size):
    class OutOfMemoryBackbone(Autoregressive):
        def encode(self, histories):
            if len(histories.lengths) > max_batch_size:
                torch.empty(1 << 60, dtype=torch.uint8, device=device)
            return super().encode(histories)

    limited_backbone = OutOfMemoryBackbone(backbone.shape)
    limited_backbone.load_state_dict(backbone.state_dict())
    decoder = build_pcp_decoder(limited_backbone, problem, device)
    if not max_batch_size:
        with pytest.raises(RuntimeError, match="memory"):
            decode(decoder, histories)
        return
    expected_lists = decode(build_pcp_decoder(backbone, problem), histories)
    for actual, expected in zip(decode(decoder, histories), expected_lists, strict=True):
        assert_same_list(actual, expected, 1e-4)
    assert decoder.batch_size == 8  # 70 -> 35 -> 17 -> 8


def test_users_settings_and_precision_are_per_pool(backbone, problem, histories, device):
    pools = {
        "short": PoolPlan(PcpSettings(k=3)),
        "fast": PoolPlan(PcpSettings(), precision="bfloat16"),
        "none": PoolPlan(PcpSettings()),
    }
    all_users, clicks = torch.zeros(70), Ragged.from_lists(histories)
    odd_users = all_users.masked_fill(torch.arange(70) % 2 == 0, torch.nan)
    alpha = {"short": odd_users, "fast": all_users, "none": all_users * torch.nan}
    lists = BatchDecoder(backbone, build_catalog(problem), pools, device)(
        Requests(clicks, clicks, alpha)
    )
    float32_lists = decode(build_pcp_decoder(backbone, problem), histories)

    assert set(lists) == {"short", "fast"}
    for actual, expected in zip(group_by_user(lists["short"]), float32_lists[1::2], strict=True):
        assert_same_list(actual, expected[:3], 1e-4)
    overlap_counts = [
        len(dict(actual).keys() & dict(expected).keys())
        for actual, expected in zip(group_by_user(lists["fast"]), float32_lists, strict=True)
    ]
    assert group_by_user(lists["fast"]) != float32_lists
    assert np.mean(overlap_counts) > 95


def test_a_code_that_the_model_lacks_is_refused(backbone, device):
    decoder = build_pcp_decoder(backbone, build_problem([(0, 0, 1), (0, 0, 5)]), device)
    with pytest.raises(ValueError, match="scores 5 codes at level 3, but an item has the code 5"):
        decode(decoder, [[]])


def test_many_items_on_one_sid_lower_the_batch_size_of_a_pool_that_ranks_them_all(backbone):
    problem = build_problem([(0, 0, 0)] * 50_000)
    plain, diverse = (build_pcp_decoder(backbone, problem, mmr=weight) for weight in (0, 1))
    assert diverse.batch_size * 4 < plain.batch_size


def test_decoding_state_equals_the_training_state(backbone, problem, histories):
    batch = build_catalog(problem).features.build_histories(Ragged.from_lists(histories))
    every_position = backbone.encoder(backbone.encoder.embed_items(batch.codes, batch.slots))
    torch.testing.assert_close(backbone.encode(batch), every_position[range(70), batch.lengths])


def test_dropout_matches_its_rate_and_preserves_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(501, 401))
    assert float((dropped == 0).float().mean()) == pytest.approx(0.3, abs=0.005)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)


def test_model_and_catalog_round_trip(backbone, problem, histories, tmp_path):
    pytest.importorskip("safetensors")
    save_backbone(backbone, tmp_path)
    build_catalog(problem).save(tmp_path / "catalog")
    loaded = BatchDecoder(
        load_backbone(tmp_path),
        Catalog.load(tmp_path / "catalog"),
        {"pool": PoolPlan(PcpSettings())},
    )
    assert decode(loaded, histories) == decode(build_pcp_decoder(backbone, problem), histories)


def test_pools_do_not_share_filters(backbone, device):
    problem = build_problem([(first, second, 0) for first in range(20) for second in range(40)])
    problem.eligible = [second % 2 == 0 for _, second, _ in problem.sids]
    pools = {
        "all": PoolPlan(PcpSettings(k=30), log_ratio="log_ratio"),
        "even": PoolPlan(PcpSettings(k=20), item_filter="pool", log_ratio="log_ratio"),
    }
    decoder = BatchDecoder(backbone, build_catalog(problem), pools, device)
    clicks = Ragged.from_lists([[3, 4]])
    requests = Requests(clicks, clicks, dict.fromkeys(pools, torch.ones(1)))
    for name, lists in decoder(requests).items():
        single_pool = BatchDecoder(backbone, build_catalog(problem), {name: pools[name]}, device)
        assert lists.items.tolist() == single_pool(requests)[name].items.tolist()
        assert (lists.items % 2).any() == (name == "all")


def test_core_imports_nothing_else_of_semgen_and_no_spark():
    program = (
        "import importlib, pkgutil, sys, semgen.core as core\n"
        "for m in pkgutil.walk_packages(core.__path__, 'semgen.core.'):\n"
        "    importlib.import_module(m.name)\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in modules if name.startswith("semgen.")} == {"core"}
    assert not {"pyspark", "pandas", "mlflow", "pydantic"} & set(modules)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_the_decoder_benchmark_needs_only_torch_and_numpy(device):
    program = (
        "import runpy, sys\n"
        "absent = 'pandas psutil pyarrow pydantic pyspark safetensors'\n"
        "absent += ' static_decoding transformers'\n"
        "sys.modules.update(dict.fromkeys(absent.split()))\n"
        "sys.path[:0] = ['benchmarks']\n"
        "runpy.run_path('benchmarks/run.py', run_name='__main__')"
    )
    options = f"--rows search decode --items 500 --users 8 --repeats 1 --device {device}".split()
    stdout = subprocess.check_output(
        [sys.executable, "-c", program, *options], text=True, cwd=Path(__file__).parents[3]
    )
    _, search_row, _, decode_row, _ = map(json.loads, stdout.splitlines())
    assert search_row["static"].startswith("skipped")
    assert "generate" not in decode_row["float32"]
    assert decode_row["bfloat16"]["share_of_cpu_float32_lists"] > 0.9
