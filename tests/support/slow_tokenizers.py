"""Writes the files that the slow tokenizers of transformers 4 save."""

import json
from string import ascii_letters, digits

from sentencepiece import sentencepiece_model_pb2 as protobuf

SID_TOKEN_NAMES = [f"<{letter}_{code}>" for letter in "abc" for code in range(12)]
_CHARACTERS = ["▁", *ascii_letters, *digits, *".,:<>_"]
_Piece = protobuf.ModelProto.SentencePiece


def save_slow_tokenizer(directory, family, added_tokens, is_before_4_34=False, **config):
    """Save a tokenizer of `family`, "t5" or "llama", with `added_tokens` in the given order.

    Its pieces are single characters. `config` updates tokenizer_config.json. Returns all token
    names in ID order.
    """
    is_t5 = family == "t5"
    special_tokens = ["<pad>", "</s>", "<unk>"] if is_t5 else ["<unk>", "<s>", "</s>"]
    model = protobuf.ModelProto()
    model.trainer_spec.model_type = model.trainer_spec.UNIGRAM if is_t5 else model.trainer_spec.BPE
    model.normalizer_spec.name = "identity"
    model.normalizer_spec.remove_extra_whitespaces = is_t5
    for name in special_tokens:
        model.pieces.add(piece=name, type=_Piece.UNKNOWN if name == "<unk>" else _Piece.CONTROL)
    for name in _CHARACTERS:
        model.pieces.add(piece=name, score=-1)
    file_name = "spiece.model" if is_t5 else "tokenizer.model"
    (directory / file_name).write_bytes(model.SerializeToString())

    sentinels = ["<extra_id_1>", "<extra_id_0>"] if is_t5 else []
    names = [*special_tokens, *_CHARACTERS, *sentinels, *added_tokens]
    settings = {"eos_token": "</s>", "unk_token": "<unk>", "legacy": True}
    if is_t5:
        settings |= {"tokenizer_class": "T5Tokenizer", "pad_token": "<pad>", "extra_ids": 2}
        settings["additional_special_tokens"] = sentinels[::-1]
    else:
        settings |= {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>"}
    if not is_before_4_34:
        settings["added_tokens_decoder"] = {
            names.index(name): {
                "content": name,
                "special": name not in added_tokens,
                "normalized": name in added_tokens,
            }
            for name in (*special_tokens, *sentinels, *added_tokens)
        }
    (directory / "tokenizer_config.json").write_text(json.dumps(settings | config))
    ids = {name: names.index(name) for name in added_tokens}
    (directory / "added_tokens.json").write_text(json.dumps(ids))
    return names
