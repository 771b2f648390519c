"""The checks that use a model's own predictions to verify its input format."""

import pytest
import torch

from semgen.checks.checklist import Checklist
from semgen.commands.steps.external_model import check_input_format
from semgen.errors import RefusedError
from tests.support.models import read_external_model, save_hf_model

OFFSETS = [10, 30, 50]
SIDS = torch.randint(20, (40, 3), generator=torch.Generator().manual_seed(0)).unique(dim=0)


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """A model without a tokenizer, trained on sequences of `SIDS` at `OFFSETS`."""
    directory = tmp_path_factory.mktemp("trained")
    model = save_hf_model(directory, "qwen2")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        codes = SIDS[torch.randint(len(SIDS), (32, 2))]
        codes[:8] = torch.randint(20, (8, 2, 3))  # It learns the levels' order for any codes.
        ids = (codes + torch.tensor(OFFSETS)).flatten(1)
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(directory)
    return directory


def run_checks(directory, sids, offsets, overrides=()):
    checklist = Checklist(overrides, {}, [])
    model = read_external_model(directory, sids, tokens=offsets, history_length=1)
    return check_input_format(checklist, model, sids), checklist.overridden


@pytest.mark.parametrize("sids", [SIDS, SIDS[::3], SIDS[:1]], ids=["all", "subset", "one"])
def test_trained_format_passes(trained_directory, sids):
    probability, _ = run_checks(trained_directory, sids, OFFSETS)
    assert probability > 0.7


def test_low_probability_on_codes_is_refused_unless_overridden(trained_directory):
    with pytest.raises(RefusedError, match=r"probability_on_codes=0\.0"):
        run_checks(trained_directory, SIDS, [30, 10, 50])
    probability, overridden = run_checks(
        trained_directory, SIDS, [30, 10, 50], ("model_predicts_sids",)
    )
    assert probability < 0.1
    assert overridden == ["model_predicts_sids"]


def test_lexicographic_token_order_is_refused_without_tokenizer(trained_directory):
    code_by_token = torch.tensor(sorted(range(20), key=lambda code: f"<a_{code}>"))
    sids = code_by_token[SIDS]
    model = read_external_model(trained_directory, sids, tokens=OFFSETS, history_length=1)
    assert model.compute_probability_on_codes() > 0.5  # A permutation keeps a level's total.
    with pytest.raises(RefusedError, match="map the codes to the wrong tokens"):
        run_checks(trained_directory, sids, OFFSETS)
