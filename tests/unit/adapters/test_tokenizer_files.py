"""Prompts for checkpoints with slow tokenizers, as LETTER and LC-Rec save them.

The expected tokens are those that transformers 4.57.1, or 4.31.0 where stated, returns.
"""

import json
import re

import pytest
import torch
import yaml

from semgen.checks.external_model import check_prompt_reproducible
from semgen.errors import InputError, RefusedError
from tests.support.models import read_external_model, save_hf_model, save_tokenizer
from tests.support.slow_tokenizers import SID_TOKEN_NAMES, save_slow_tokenizer

SIDS = [[1, 5, 0], [10, 11, 2]]
FIRST, SECOND = "<a_1> <b_5> <c_0>", "<a_10> <b_11> <c_2>"
LEXICOGRAPHIC_NAMES = sorted(SID_TOKEN_NAMES)
TEXT_SETTINGS = {"prompt": "a {history} b:", "separator": ", "}
LEGACY_LLAMA_TOKENS = f"<s> ▁ a ▁ {FIRST} ▁ , ▁ {SECOND} ▁ ▁ b :"


def save_checkpoint(directory, family, added_tokens=LEXICOGRAPHIC_NAMES, **config):
    names = save_slow_tokenizer(directory, family, added_tokens, **config)
    save_hf_model(directory, family, vocab_size=len(names))
    return names


def read_prompt_tokens(directory, names, **settings):
    """Return the space-separated tokens of the prompt for `SIDS`, which must pass its check."""
    model = read_external_model(directory, SIDS, history_length=2, **settings)
    evidence = model.prompt_evidence
    check_prompt_reproducible(evidence.encodings, evidence.is_tokenizer_exact)
    return " ".join(names[token] for token in model.build_example_prompt(torch.tensor(SIDS)))


def list_offsets(names):
    return [names.index(f"<{letter}_0>") for letter in "abc"]


@pytest.mark.parametrize(
    ("family", "config", "settings", "expected"),
    [
        ("t5", {}, {}, f"{FIRST} {SECOND} </s>"),
        ("t5", {}, TEXT_SETTINGS, f"▁ a {FIRST} ▁ , {SECOND} ▁ b : </s>"),
        ("t5", {}, {"special_tokens": False}, f"{FIRST} {SECOND}"),
        (
            "t5",
            {"is_before_4_34": True},
            {"prompt": "{history} <extra_id_0>"},
            f"{FIRST} {SECOND} <extra_id_0> </s>",
        ),
        ("llama", {}, TEXT_SETTINGS, LEGACY_LLAMA_TOKENS),
        ("llama", {"legacy": None}, TEXT_SETTINGS, LEGACY_LLAMA_TOKENS),
        ("llama", {"add_eos_token": True}, TEXT_SETTINGS, LEGACY_LLAMA_TOKENS),
        ("llama", {"add_bos_token": False}, {}, f"{FIRST} {SECOND}"),
        ("llama", {"legacy": False}, TEXT_SETTINGS, f"<s> ▁ a ▁ {FIRST} , ▁ {SECOND} ▁ b :"),
        ("llama", {"legacy": False}, {}, f"<s> ▁ {FIRST} {SECOND}"),
        ("llama", {"legacy": False, "add_prefix_space": False}, {}, f"<s> {FIRST} {SECOND}"),
    ],
)
def test_prompt_equals_slow_tokenizer_output(family, config, settings, expected, tmp_path):
    names = save_checkpoint(tmp_path, family, **config)
    assert read_prompt_tokens(tmp_path, names, **settings) == expected


def test_tokenizer_json_is_used_only_if_it_has_the_added_tokens(tmp_path):
    names = save_checkpoint(tmp_path, "llama", add_bos_token=False)
    save_tokenizer(tmp_path / "base", [])
    (tmp_path / "base" / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    expected = LEGACY_LLAMA_TOKENS.removeprefix("<s> ")
    assert read_prompt_tokens(tmp_path, names, **TEXT_SETTINGS) == expected

    (tmp_path / "added_tokens.json").unlink()
    fast = save_tokenizer(tmp_path, SID_TOKEN_NAMES)
    fast_names = fast.convert_ids_to_tokens(range(len(fast)))
    assert read_prompt_tokens(tmp_path, fast_names) == f"<s> {FIRST} {SECOND}"


def test_version_dependent_prompt_is_refused_with_usable_token_ids(tmp_path):
    names = save_checkpoint(tmp_path, "llama", is_before_4_34=True)
    with pytest.raises(RefusedError, match="depends on the version") as raised:
        read_prompt_tokens(tmp_path, names, **TEXT_SETTINGS)
    suggestions = map(yaml.safe_load, re.findall(r"\{.*\}", str(raised.value)))
    assert [read_prompt_tokens(tmp_path, names, **settings) for settings in suggestions] == [
        f"<s> ▁ a {FIRST} ▁ , {SECOND} ▁ b :",  # transformers 4.31.0
        LEGACY_LLAMA_TOKENS,
    ]


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_converted_tokenizer_is_refused_unless_its_rules_are_kept(add_prefix_space, tmp_path):
    pieces = ["<|endoftext|>", *"abĠ,:"]
    names = [*pieces, *LEXICOGRAPHIC_NAMES]
    (tmp_path / "vocab.json").write_text(json.dumps({name: names.index(name) for name in pieces}))
    (tmp_path / "merges.txt").write_text("#version: 0.2\n")
    config = {
        "tokenizer_class": "GPT2Tokenizer",
        "add_prefix_space": add_prefix_space,
        "added_tokens_decoder": {names.index(name): {"content": name} for name in names[6:]},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    save_hf_model(tmp_path, "gpt2")
    if add_prefix_space:
        with pytest.raises(RefusedError, match="conversion of GPT2Tokenizer"):
            read_prompt_tokens(tmp_path, names, **TEXT_SETTINGS)
    else:
        expected = f"a Ġ {FIRST} , Ġ {SECOND} Ġ b :"
        assert read_prompt_tokens(tmp_path, names, **TEXT_SETTINGS) == expected


@pytest.mark.parametrize("content", [None, b"version https://git-lfs.github.com/spec/v1\n"])
def test_unreadable_sentencepiece_model_blocks_only_text_prompts(content, tmp_path):
    names, file = save_checkpoint(tmp_path, "t5"), tmp_path / "spiece.model"
    file.unlink()
    if content:
        file.write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)Can't load the model's tokenizer.*token IDs"):
        read_prompt_tokens(tmp_path, names)
    assert read_prompt_tokens(tmp_path, names, prompt=["history", 1]) == f"{FIRST} {SECOND} </s>"


def test_offsets_in_numeric_order_are_accepted(tmp_path):
    names = save_checkpoint(tmp_path, "llama", SID_TOKEN_NAMES)
    settings = {"tokens": list_offsets(names), "prompt": [1, "history", 3]}
    assert read_prompt_tokens(tmp_path, names, **settings) == f"<s> {FIRST} {SECOND} ▁"


@pytest.mark.parametrize("file_name", ["added_tokens.json", "tokenizer_config.json"])
def test_offsets_that_contradict_lexicographic_order_are_rejected(file_name, tmp_path):
    names = save_checkpoint(tmp_path, "t5")
    for other_name in {"added_tokens.json", "tokenizer_config.json"} - {file_name}:
        (tmp_path / other_name).unlink()
    offsets = list_offsets(names)
    message = f"level 0.*code 1 to token ID {offsets[0] + 1}, and <a_1> is {offsets[0] + 3}"
    with pytest.raises(InputError, match=message):
        read_external_model(tmp_path, SIDS, tokens=offsets)


@pytest.mark.parametrize("shifts", [(12, -12, 0), (-1, -1, -1), (0, 0, 1)])
def test_swapped_or_shifted_offsets_are_rejected(shifts, tmp_path):
    names = save_checkpoint(tmp_path, "t5", SID_TOKEN_NAMES)
    offsets = [offset + shift for offset, shift in zip(list_offsets(names), shifts, strict=True)]
    with pytest.raises(InputError, match="contradicts"):
        read_external_model(tmp_path, SIDS, tokens=offsets)


@pytest.mark.parametrize(
    "pattern", ["<|sid_{level}_{code}|>", "[{code}:L{level}]", "<sid{index}>", "<sid{index:03}>"]
)
def test_offsets_are_compared_with_other_token_names(pattern, tmp_path):
    tokens = [
        pattern.format(level=index // 12, code=index % 12, index=index) for index in range(36)
    ]
    first_id = save_checkpoint(tmp_path, "t5", tokens).index(tokens[0])
    offsets = [first_id, first_id + 12, first_id + 24]
    assert read_external_model(tmp_path, SIDS, tokens=offsets).prompt_evidence.are_codes_named
    tokens[2], tokens[10] = tokens[10], tokens[2]
    save_slow_tokenizer(tmp_path, "t5", tokens)
    with pytest.raises(InputError, match=r"contradicts.*level 0"):
        read_external_model(tmp_path, SIDS, tokens=offsets)


def test_offsets_that_contradict_tokenizer_json_are_rejected(tmp_path):
    save_hf_model(tmp_path, "qwen2")
    offsets = save_tokenizer(tmp_path, SID_TOKEN_NAMES).encode("<a_0><b_0><c_0>")[1:]
    with pytest.raises(InputError, match="contradicts"):
        read_external_model(tmp_path, SIDS, tokens=offsets)
