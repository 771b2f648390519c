"""ReGen's steps have no shape that depends on values, so a GPU waits only twice in a round."""

import warnings
from dataclasses import replace

import pytest
import torch

from semgen.core.models.encoder import Architecture
from semgen.core.models.kinds import MASKED
from semgen.core.models.masked import Masked
from semgen.core.regen import step
from semgen.core.regen.legal_codes import Extents
from semgen.core.regen.logits import compute_state_logits
from semgen.core.regen.rounds import TensorRounds
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from tests.support.synchronization import use_fake_cuda
from tests.unit.core.conftest import needs_cuda
from tests.unit.core.test_next_days import Case

SETTINGS = RegenSettings(k=5, beam=8, rounds=2)

pytestmark = pytest.mark.usefixtures("short_slices")


def build_search_inputs(device="cpu", is_next_click=False):
    """Return a pool's search with a match and shared SIDs, a batch, and its α."""
    case = Case(MASKED, 3, seed=1)
    backbone = case.backbone
    if is_next_click:
        backbone = Masked(Architecture(backbone.shape.codebook_sizes, 0, width=8)).eval()
    mask = torch.randint(256, (3, len(case.problem.sids) // 8 + 1), dtype=torch.uint8)
    pool = replace(case.build_pool(SETTINGS), match=("store",))
    catalog = replace(case.catalog, match_masks={"store": mask})
    decoder = BatchDecoder(backbone, catalog, {"pool": pool}, device)
    requests = replace(case.build_requests(), match_values={"pool": torch.arange(6)[:, None] % 3})
    with torch.inference_mode():
        [(_, batches)] = decoder.iterate_encoded_batches(requests)
    return decoder.searches["pool"], batches["pool"], torch.ones(6, device=device)


@pytest.mark.parametrize("is_next_click", [False, True])
def test_a_pass_on_fake_cuda_tensors_synchronizes_twice_a_round(is_next_click):
    inputs = build_search_inputs(is_next_click=is_next_click)
    # Each round reads its extents and its number of steps. The listing reads the checksum.
    answers = [[1, 2, 0, 50], 1, [8, 2, 2, 50], 2, [True, 20]]
    with use_fake_cuda(answers) as cuda:
        search, batch, alpha = cuda.convert(inputs)
        items, _ = search(batch, alpha)
    assert (items.node.is_cuda, items.node.shape) == (True, (6, 5))
    assert cuda.synchronization_count == 2 * SETTINGS.rounds + 1


@needs_cuda
@pytest.mark.parametrize("is_next_click", [False, True])
def test_a_pass_on_a_gpu_synchronizes_twice_a_round(is_next_click):
    search, batch, alpha = build_search_inputs("cuda", is_next_click)
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            search(batch, alpha)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    count = sum("called a synchronizing" in str(warning.message) for warning in caught)
    assert 0 < count <= 2 * SETTINGS.rounds + 1


def run_first_step(prediction, beam, extents):
    chosen = step.select_positions(step.compute_confidence(prediction, beam, extents), 0.9)
    position = chosen[..., 0]
    candidates = step.score_children(prediction, beam, position, extents)
    return step.select_children(prediction.terms.index, beam, position, candidates, SETTINGS.width)


@torch.inference_mode()
def test_a_step_traces_as_one_graph():
    pool_search, batch, alpha = build_search_inputs()
    terms, query = pool_search.search.terms, pool_search.build_query(batch, alpha, SETTINGS.width)
    rounds = TensorRounds(terms, query, None)
    rounds.run_round(threshold=1)
    beam = next(rounds.iterate_steps(threshold=1)).parents
    extents = Extents.measure(terms.index, beam.states)
    extents = extents.cover_descendants(terms.index, beam.origin.shape[1])
    assert extents.list_length
    assert extents.slice_length
    control = torch.randn(6, terms.index.depth, terms.index.codebook_size)
    logits = compute_state_logits(terms.index, batch, beam.states)
    arguments = step.Prediction(terms, query, logits, control), beam, extents

    compiled = torch.compile(run_first_step, fullgraph=True, backend="eager", dynamic=False)
    actual, expected = compiled(*arguments), run_first_step(*arguments)
    assert expected.states.is_fixed.sum() > beam.states.is_fixed.sum()
    assert torch.equal(actual.states.leaf, expected.states.leaf)
    assert torch.equal(actual.pointer.slot, expected.pointer.slot)
    torch.testing.assert_close(actual.states.score, expected.states.score, rtol=0, atol=1e-5)
