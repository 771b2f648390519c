"""Tiny random models, saved in the formats that `model.source` accepts."""

import torch
from safetensors.torch import save_model
from torch import nn

from semgen.adapters.given import ExternalModel
from semgen.config.model import ExternalModelConfig

LEVEL_OFFSETS = [10, 30, 50, 70]  # the token of code 0 at each level
EOS_TOKEN, VOCABULARY_SIZE = 1, 100
TOKEN_ID_SETTINGS = {
    "tokens": LEVEL_OFFSETS,
    "prompt": [5, 6, "history", 7, EOS_TOKEN],
    "separator": [8],
    "history_length": 4,
}

_T5 = {
    "d_model": 24,
    "d_ff": 32,
    "d_kv": 8,
    "num_heads": 2,
    "num_layers": 2,
    "decoder_start_token_id": 0,
}
_LM = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
# Weights this large make the logits depend strongly on every token and position.
_LM |= {"num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2, "pad_token_id": 0}
_LM |= {"bos_token_id": 2, "eos_token_id": EOS_TOKEN}
_WINDOW = {"use_sliding_window": True, "max_window_layers": 1}
ARCHITECTURES = {
    "t5": ("t5", _T5),
    "t5-1.1": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "t5-narrow": ("t5", _T5 | {"d_kv": 16}),  # d_model <= 2 * d_kv, as in TIGER
    "mt5": ("mt5", _T5),
    "qwen2": ("qwen2", _LM),
    "qwen2-window": ("qwen2", _LM | _WINDOW | {"sliding_window": 6}),
    "qwen3": ("qwen3", _LM | {"tie_word_embeddings": True}),
    "llama": ("llama", _LM),
    "mistral": ("mistral", _LM | {"sliding_window": 2}),
    "gemma3": ("gemma3_text", _LM | {"sliding_window": 5, "final_logit_softcapping": 1.5}),
    "gpt2": (
        "gpt2",
        {
            "n_embd": 32,
            "n_layer": 2,
            "n_head": 2,
            "initializer_range": 0.2,
            "eos_token_id": EOS_TOKEN,
        },
    ),
}


def save_hf_model(directory, name, **overrides):
    """Save and return a model of `name`, a key of `ARCHITECTURES` or a `model_type`."""
    import transformers

    model_type, settings = ARCHITECTURES.get(name, (name, _LM))
    config = transformers.AutoConfig.for_model(
        model_type, **{"vocab_size": VOCABULARY_SIZE} | settings | overrides
    )
    is_seq2seq = config.is_encoder_decoder
    model_class = (
        transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    )
    torch.manual_seed(0)
    model = model_class.from_config(config).eval()
    if name == "t5-1.1":
        model.lm_head.weight = nn.Parameter(torch.randn_like(model.lm_head.weight) / 4)
    model.save_pretrained(directory)
    return model


def save_tokenizer(directory, added_tokens):
    """Save and return a byte-level tokenizer like Qwen's, with `added_tokens` and a BOS token."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    pieces = ["<s>", *"abcdenostwx<>_,:0123456789ĠĊ", "Ġn", ",Ġ"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, [("Ġ", "n"), (",", "Ġ")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.add_tokens(sorted(added_tokens))
    tokenizer.save_pretrained(directory)
    return tokenizer


def list_token_names(sids):
    return [
        [f"<{letter}_{code}>" for letter, code in zip("abcd", sid, strict=False)] for sid in sids
    ]


def read_external_model(directory, sids, **settings):
    return ExternalModel.read(
        directory, ExternalModelConfig(source=str(directory), **settings), torch.as_tensor(sids)
    )


class MeanOfCodes(nn.Module):
    """The example of docs/own-model.md, with tied weights."""

    def __init__(self, depth, size, width=16):
        super().__init__()
        self.codebook_sizes = [size] * depth
        self.codes = nn.Embedding(depth * size, width)
        self.head = nn.Linear(width, depth * size)
        self.head.weight = self.codes.weight
        self.register_buffer("first", torch.arange(depth) * size)

    def encode(self, histories):
        clicks = self.codes(histories.codes + self.first).sum(2)
        is_click = torch.arange(clicks.shape[1], device=clicks.device) < histories.lengths[:, None]
        return (clicks * is_click[..., None]).sum(1) / histories.lengths.clamp(min=1)[:, None]

    def logits(self, context, user, codes, level):
        prefix = self.codes(codes[:, :level] + self.first[:level]).sum(1)
        return self.head(torch.tanh(context[user] + prefix)).chunk(len(self.first), 1)[level]


class UnmaskedModule(MeanOfCodes):
    """Violates the protocol: its context depends on the padding."""

    def encode(self, histories):
        return self.codes(histories.codes + self.first).sum((1, 2))


class ModuleWithReservedCode(MeanOfCodes):
    """Masks the last code of each level with a large negative logit."""

    def logits(self, context, user, codes, level):
        logits = super().logits(context, user, codes, level)
        return logits.index_fill(1, torch.tensor([logits.shape[1] - 1]), -1e9)


class UnmaskedModuleWithReservedCode(ModuleWithReservedCode, UnmaskedModule):
    """Violates the protocol by far less than the magnitude of its masked logit."""


class StatefulModule(MeanOfCodes):
    """Violates the protocol: its state misses the codes of levels that the search skips."""

    def logits(self, context, user, codes, level):
        last = self.codes(codes[:, level - 1] + self.first[level - 1]) if level else 0
        self.state = getattr(self, "state", 0) + last if level else context[user]
        return self.head(self.state).chunk(len(self.first), 1)[level]


def save_custom_module(directory, module_class=MeanOfCodes, depth=4, size=20):
    """Save a `module_class` instance; return it and the `model` settings that describe it."""
    torch.manual_seed(0)
    model = module_class(depth, size)
    directory.mkdir(exist_ok=True)
    save_model(model, str(directory / "model.safetensors"))
    return model, {
        "architecture": f"{__name__}:{module_class.__name__}",
        "arguments": {"depth": depth, "size": size},
    }


def save_qwen(directory, sids):
    """Save and return a Qwen2 model, and a tokenizer with a token for each code of `sids`."""
    names = {name for sid in list_token_names(sids) for name in sid}
    return save_hf_model(directory, "qwen2"), save_tokenizer(directory, names)
