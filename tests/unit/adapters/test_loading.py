"""The models and input formats that `ExternalModel.read` accepts and rejects."""

import json
import sys

import pytest
import torch
from pydantic import ValidationError
from safetensors.torch import load_file, save_file

from semgen.adapters.given import load_stored, save_stored
from semgen.adapters.probe import ProbeError
from semgen.config.model import ExternalModelConfig
from semgen.config.values import BASE_DIRECTORY
from semgen.errors import InputError
from tests.support.models import (
    TOKEN_ID_SETTINGS,
    MeanOfCodes,
    ModuleWithReservedCode,
    StatefulModule,
    UnmaskedModule,
    UnmaskedModuleWithReservedCode,
    list_token_names,
    read_external_model,
    save_custom_module,
    save_hf_model,
    save_tokenizer,
)

SIDS = [[1, 0, 2, 0], [12, 3, 2, 5], [1, 10, 0, 0], [4, 3, 7, 5]]
TOKEN_NAMES = list_token_names(SIDS)


@pytest.fixture
def qwen_tokenizer(tmp_path):
    save_hf_model(tmp_path, "qwen2")
    return save_tokenizer(tmp_path, {name for sid in TOKEN_NAMES for name in sid})


def update_config(directory, **changes):
    file = directory / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("special_tokens", [True, False])
def test_text_prompt_equals_tokenizer_output(qwen_tokenizer, tmp_path, special_tokens):
    text_settings = {"prompt": "seen: {history} next:\n", "separator": ", "}
    prompt = read_external_model(
        tmp_path, SIDS, special_tokens=special_tokens, **text_settings
    ).network.prompt
    for item_count in range(5):
        text = f"seen: {', '.join(map(''.join, TOKEN_NAMES[:item_count]))} next:\n"
        assert prompt.encode_history(SIDS[:item_count]) == qwen_tokenizer.encode(
            text, add_special_tokens=special_tokens
        )


def test_token_patterns_can_depend_on_level(tmp_path):
    save_hf_model(tmp_path, "t5")
    names = [f"[{level}:{code}]" for sid in SIDS for level, code in enumerate(sid)]
    tokenizer = save_tokenizer(tmp_path, names)
    expected = tokenizer.encode("[0:12][1:3][2:2][3:5]")
    for tokens in ("[{level}:{code}]", [f"[{level}:{{code}}]" for level in range(4)]):
        prompt = read_external_model(tmp_path, SIDS, tokens=tokens).network.prompt
        assert prompt.encode_history(SIDS[1:2]) == expected


@pytest.mark.parametrize(("name", "token"), [("t5", 0), ("qwen2", 2)])
def test_empty_prompt_becomes_one_special_token(name, token, tmp_path):
    save_hf_model(tmp_path, name)
    prompt = read_external_model(tmp_path, SIDS, tokens=TOKEN_ID_SETTINGS["tokens"]).network.prompt
    assert prompt.encode_history([]) == [token]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokens": "<{code}>"}, "code 1 at level 0.*no token"),
        ({"tokens": ["<a_{code}>"] * 3}, "3 entries, and SIDs have 4"),
        ({"tokens": [10, 20, 40, 60]}, "code 12 at level 0"),
        ({"tokens": [10, 30, 50, 97]}, "code 5 at level 3"),
        ({"prompt": ["history", 100]}, "token 100, and the model has only 100"),
    ],
)
def test_incompatible_input_format_is_rejected(qwen_tokenizer, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        read_external_model(tmp_path, SIDS, **settings)


def test_tokenizer_that_merges_codes_is_rejected(qwen_tokenizer, tmp_path):
    qwen_tokenizer.add_tokens(["<a_12><b_3>"])
    qwen_tokenizer.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="one token for each code"):
        read_external_model(tmp_path, SIDS)


_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 16}
_ROPE |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("bart", {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 2}, "bart"),
        ("gemma2", {}, "caps its attention scores"),
        ("bloom", {}, "doesn't support this architecture"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "differ by up to"),
        ("gpt2", {"n_positions": 20}, "26 tokens, and the model has 20 positions"),
        ("llama", {"rope_parameters": _ROPE, "max_position_embeddings": 64}, "16 positions"),
        ("t5", {"decoder_start_token_id": None}, "no decoder_start_token_id"),
    ],
)
def test_unsupported_architecture_is_rejected(name, changes, message, tmp_path):
    save_hf_model(tmp_path, name, **changes)
    with pytest.raises(InputError, match=message):
        read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModelForCausalLM": "custom.Model"}}, "requires remote code"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ({"model_type": "unheard_of"}, "can't load the model"),
        ({"intermediate_size": 48}, "can't load the model"),
        ({"num_hidden_layers": 1, "layer_types": None}, "has extra weights"),
        ({"num_hidden_layers": 3, "layer_types": None}, "lacks weights"),
    ],
)
def test_nonstandard_checkpoint_is_rejected(changes, message, tmp_path):
    save_hf_model(tmp_path, "qwen2")
    update_config(tmp_path, **changes)
    with pytest.raises(InputError, match=message):
        read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS)


def test_errors_name_missing_config_tokenizer_and_library(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no config\.json"):
        read_external_model(tmp_path, SIDS)
    save_hf_model(tmp_path, "t5")
    with pytest.raises(InputError, match="no tokenizer"):
        read_external_model(tmp_path, SIDS)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="pip install 'transformers"):
        read_external_model(tmp_path, SIDS)


def test_pickle_requires_allow_pickle_and_is_stored_as_safetensors(tmp_path):
    save_hf_model(tmp_path, "qwen2")
    expected = read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS).compute_digest()
    weights_file = tmp_path / "model.safetensors"
    torch.save(load_file(weights_file), tmp_path / "pytorch_model.bin")
    weights_file.unlink()
    with pytest.raises(InputError, match="allow_pickle"):
        read_external_model(tmp_path, SIDS, **TOKEN_ID_SETTINGS)
    save_stored(
        read_external_model(tmp_path, SIDS, allow_pickle=True, **TOKEN_ID_SETTINGS),
        tmp_path / "stored",
    )
    assert {file.suffix for file in (tmp_path / "stored").iterdir()} == {".json", ".safetensors"}
    assert load_stored(tmp_path / "stored").compute_digest() == expected


@pytest.mark.parametrize("name", ["t5-1.1", "qwen3", "custom"])
def test_stored_files_are_stable_across_round_trips(name, tmp_path):
    if name == "custom":
        _, settings = save_custom_module(tmp_path)
    else:
        save_hf_model(tmp_path, name)
        settings = TOKEN_ID_SETTINGS
    external_model, files = read_external_model(tmp_path, SIDS, **settings), []
    for copy in "abc":
        save_stored(external_model, tmp_path / copy)
        files.append({file.name: file.read_bytes() for file in (tmp_path / copy).iterdir()})
        external_model = load_stored(tmp_path / copy)
        external_model.check()
    assert files[1] == files[2]


@pytest.mark.parametrize(
    ("module_class", "changes", "message"),
    [
        (UnmaskedModule, {}, "differ by up to"),
        (UnmaskedModuleWithReservedCode, {}, "differ by up to"),
        (StatefulModule, {}, "doesn't reproduce the model's unbatched logits"),
        (MeanOfCodes, {"architecture": "tests.nowhere:Model"}, "Can't import"),
        (MeanOfCodes, {"architecture": "json:dumps"}, "not a torch.nn.Module"),
        (MeanOfCodes, {"architecture": "torch.nn:Identity"}, "has no `codebook_sizes`"),
        (MeanOfCodes, {"arguments": {"depth": 4}}, "Check model.arguments"),
        (MeanOfCodes, {"arguments": {"depth": 4, "size": 21}}, "size mismatch"),
    ],
)
def test_custom_module_that_violates_protocol_is_rejected(module_class, changes, message, tmp_path):
    _, settings = save_custom_module(tmp_path, module_class)
    with pytest.raises(InputError, match=message):
        read_external_model(tmp_path, SIDS, **settings | changes)


def test_probe_tolerance_is_independent_of_masked_logits(tmp_path):
    _, settings = save_custom_module(tmp_path, ModuleWithReservedCode)
    model = read_external_model(tmp_path, SIDS, **settings)
    assert model.probe.logits.min() == -1e9
    with torch.inference_mode():
        model.probe.logits.mul_(1 + 1e-6)  # a rounding error
    model.check()
    model.network.model.head.bias.data[3] += 0.01
    with pytest.raises(ProbeError, match=r"differ by up to 0\.01"):
        model.check()


def test_custom_module_requires_every_code_and_weight(tmp_path):
    settings, file = save_custom_module(tmp_path, size=12)[1], tmp_path / "model.safetensors"
    with pytest.raises(InputError, match=r"SIDs need \[13, 11, 8, 6\]"):
        read_external_model(tmp_path, SIDS, **settings)
    save_file(
        {name: tensor for name, tensor in load_file(file).items() if name != "head.bias"}, file
    )
    with pytest.raises(InputError, match=r"head\.bias is in only one of"):
        read_external_model(tmp_path, SIDS, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "no placeholder"}, "prompt must hold"),
        ({"tokens": [1, -2]}, "text in quotes, or a list of token IDs"),
        ({"tokens": "<a>"}, "tokens must hold"),
        ({"tokens": [1, 9], "separator": ", "}, "separator must be a list of token IDs"),
        ({"prompt": ["history", 1], "separator": ", "}, "token IDs, as prompt is"),
        ({"separator": [8]}, "separator must be text"),
        ({"architecture": "a:B", "prompt": "a {history}"}, "prompt is for Hugging Face"),
        ({"arguments": {"width": 1}}, "arguments needs architecture"),
        ({"revision": "main"}, "revision is for a hub name"),
    ],
)
def test_inconsistent_settings_are_rejected(settings, message):
    with pytest.raises(ValidationError, match=message):
        ExternalModelConfig(source="./model", **settings)


def test_local_directory_takes_precedence_over_hub_name(tmp_path):
    (tmp_path / "team" / "tiger").mkdir(parents=True)
    sources = [
        ExternalModelConfig.model_validate(
            {"source": source}, context={BASE_DIRECTORY: tmp_path}
        ).source
        for source in ("team/tiger", "team/qwen", "./qwen", "models:/tiger@best")
    ]
    assert sources == [
        f"{tmp_path}/team/tiger",
        "team/qwen",
        f"{tmp_path}/qwen",
        "models:/tiger@best",
    ]
