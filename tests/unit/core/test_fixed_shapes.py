"""PCP's search has no shape that depends on values, so a GPU runs it without waiting."""

import warnings
from dataclasses import replace
from functools import partial

import torch

from semgen.core import kernels
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.core.pcp import level
from semgen.core.pcp import search as pcp_search
from semgen.core.pcp.spec import PcpSettings
from semgen.core.search.batch_decoder import BatchDecoder
from tests.support.problems import assert_same_list
from tests.support.synchronization import use_fake_cuda
from tests.unit.core.conftest import needs_cuda
from tests.unit.core.test_next_days import Case

SETTINGS = PcpSettings(k=5, beam=8, mmr=0.5)


def build_search_inputs(device="cpu"):
    """Return a pool's search with a match, a mixture and shared SIDs, a batch, and its α."""
    case = Case(AUTOREGRESSIVE, 3, seed=1)
    mask = torch.randint(256, (3, len(case.problem.sids) // 8 + 1), dtype=torch.uint8)
    pool = replace(case.build_pool(SETTINGS), match=("store",))
    catalog = replace(case.catalog, match_masks={"store": mask})
    decoder = BatchDecoder(case.backbone, catalog, {"pool": pool}, device)
    requests = replace(case.build_requests(), match_values={"pool": torch.arange(6)[:, None] % 3})
    [(_, batches)] = decoder.iterate_encoded_batches(requests)
    return decoder.searches["pool"], batches["pool"], torch.ones(6, device=device)


def test_a_pass_on_fake_cuda_tensors_synchronizes_once():
    inputs = build_search_inputs()
    with use_fake_cuda(answers=[[True, 20]]) as cuda:
        search, batch, alpha = cuda.convert(inputs)
        items, _ = search(batch, alpha)
    assert (items.node.is_cuda, items.node.shape, cuda.synchronization_count) == (True, (6, 5), 1)


@needs_cuda
def test_a_pass_on_a_gpu_synchronizes_once():
    search, batch, alpha = build_search_inputs("cuda")
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            search(batch, alpha)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1


def test_a_step_traces_as_one_graph():
    def expand_level(*arguments):
        edges, state, _, query = arguments
        return level.select_children(edges, state.beam, *level.score_children(*arguments), query)

    pool_search, batch, alpha = build_search_inputs()
    search, query = pool_search.search, pool_search.build_query(batch, alpha, SETTINGS.width)
    compiled = torch.compile(expand_level, fullgraph=True, backend="eager", dynamic=False)
    for edges, (_, parents, kept) in zip(search.edges, search.iterate_levels(query), strict=True):
        logits = search.compute_logits(edges, parents.beam, query)
        actual = compiled(edges, parents, logits, query)
        assert torch.equal(actual.beam.node, kept.beam.node)
        torch.testing.assert_close(actual.beam.score, kept.beam.score, rtol=0, atol=1e-5)
        torch.testing.assert_close(actual.trie_term, kept.trie_term, rtol=0, atol=1e-5)


@needs_cuda
def test_the_compiled_search_on_a_gpu_equals_the_cpu(monkeypatch, caplog):
    monkeypatch.setattr(pcp_search, "_MIN_COMPILED_CELLS", 0)
    torch.set_float32_matmul_precision("high")  # The decoder turns TF32 off again.
    case = Case(AUTOREGRESSIVE, 3, seed=1)
    for actual, expected in zip(case.decode(SETTINGS, "cuda"), case.decode(SETTINGS), strict=True):
        assert_same_list(actual, expected, 1e-4)
    assert torch.get_float32_matmul_precision() == "highest"
    assert "torch.compile failed" not in caplog.text


def test_a_function_that_cannot_be_compiled_still_runs(monkeypatch, caplog):
    def fail(graph, inputs):
        raise RuntimeError("no C compiler")

    compile_function = torch.compile
    monkeypatch.setattr(torch, "compile", partial(compile_function, backend=fail))
    add_one = kernels.CompiledFunction(lambda values: values + 1)
    assert [add_one(torch.zeros(1)).item() for _ in range(2)] == [1, 1]
    assert caplog.text.count("torch.compile failed") == 1
