"""Resolution of `model.source` to directories."""

import mlflow
import torch

from semgen.adapters.given import ExternalModel
from semgen.config.model import ExternalModelConfig
from semgen.registry.external_source import fetch_model
from tests.support.models import save_qwen


def test_mlflow_transformers_flavor_is_read(tmp_path):
    sids = [[0, 1], [2, 3]]
    model, tokenizer = save_qwen(tmp_path / "qwen", sids)
    components, directory = {"model": model, "tokenizer": tokenizer}, tmp_path / "flavor"
    mlflow.transformers.save_model(
        components, directory, task="text-generation", pip_requirements=[]
    )
    settings = ExternalModelConfig(source=str(directory))
    directories = fetch_model(settings, None, tmp_path)
    external_model = ExternalModel.read(
        directories.model, settings, torch.tensor(sids), directories.tokenizer
    )
    expected = tokenizer.encode("<a_0><b_1><a_2><b_3>")
    assert external_model.build_example_prompt(torch.tensor(sids)) == expected
