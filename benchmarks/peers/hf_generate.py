"""The conventional SID decoder: Hugging Face `generate` with a trie callback."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.support.workload import Workload
from semgen.core.ragged import Ragged
from semgen.core.search.spec import DecoderSettings

HISTORY_LENGTH = 20  # as in TIGER; semgen reads up to 50 items
PAD, END, FIRST_CODE = 0, 1, 2

Tokens = tuple[int, ...]


def build_tiger_t5(vocabulary_size: int) -> Any:
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(
        vocab_size=vocabulary_size,
        d_model=128,
        d_ff=1024,
        d_kv=64,
        num_heads=6,
        num_layers=4,
        num_decoder_layers=4,
        decoder_start_token_id=PAD,
    )
    return T5ForConditionalGeneration(config).eval()


def build_small_qwen(vocabulary_size: int) -> Any:
    from transformers import Qwen2Config, Qwen2ForCausalLM

    config = Qwen2Config(
        vocab_size=vocabulary_size,
        hidden_size=256,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    return Qwen2ForCausalLM(config).eval()


def build_large_qwen(vocabulary_size: int) -> Any:
    """Return a model with the shape of Qwen2.5-0.5B, plus `vocabulary_size` tokens."""
    from transformers import Qwen2Config, Qwen2ForCausalLM

    config = Qwen2Config(
        vocab_size=151_936 + vocabulary_size,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    return Qwen2ForCausalLM(config).eval()


class Generate:
    """Constrained beam search with `model`. `sids` holds each item's tokens."""

    def __init__(self, model: Any, sids: list[list[int]], renormalise: bool) -> None:
        children = defaultdict(set)
        for sid in sids:
            for length in range(len(sid)):
                children[tuple(sid[:length])].add(sid[length])
        self._allowed_tokens = {prefix: sorted(tokens) for prefix, tokens in children.items()}
        self._model, self._depth, self._renormalise = model, len(sids[0]), renormalise

    @torch.inference_mode()
    def __call__(self, prompts: list[list[int]], k: int, beam: int) -> list[dict[Tokens, float]]:
        """Return, for each of `prompts`, the scores of its top `k` SIDs, best first."""
        is_t5 = self._model.config.is_encoder_decoder
        ids = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(prompt) for prompt in prompts], True, -1, "right" if is_t5 else "left"
        ).to(self._model.device)
        start = 1 if is_t5 else ids.shape[1]
        output = self._model.generate(
            input_ids=ids.clamp(min=PAD),
            attention_mask=(ids >= 0).long(),
            num_beams=beam,
            num_return_sequences=k,
            max_new_tokens=self._depth,
            prefix_allowed_tokens_fn=lambda _, sequence: self._allowed_tokens.get(
                tuple(sequence[start:].tolist()), [END]
            ),
            renormalize_logits=self._renormalise,
            length_penalty=0.0,
            pad_token_id=PAD,
            return_dict_in_generate=True,
            output_scores=True,
        )
        sids = output.sequences[:, start:].view(len(prompts), k, -1).tolist()
        scores = output.sequences_scores.view(-1, k).tolist()
        return [
            dict(zip(map(tuple, prompt_sids), prompt_scores, strict=True))
            for prompt_sids, prompt_scores in zip(sids, scores, strict=True)
        ]


def select_by_length_quantile(lengths: torch.Tensor, user_count: int) -> torch.Tensor:
    """Select `user_count` rows at even quantiles of `lengths`, in ascending order of length."""
    return lengths.argsort()[((torch.arange(user_count) + 0.5) / user_count * len(lengths)).long()]


def build_t5_decoder(
    workload: Workload, settings: DecoderSettings, precision: str, device: str
) -> Callable[[int, int], None]:
    """Return a function of a user count and a batch size that decodes users of `workload`.

    The weights are random, which does not affect the number of decoding steps.
    """
    sids, codebook_size = workload.catalog.features.sids.long(), workload.codebook_size
    depth = sids.shape[1]
    tokens = (sids + FIRST_CODE + torch.arange(depth) * codebook_size).tolist()
    dtype = {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    model = build_tiger_t5(FIRST_CODE + depth * codebook_size).to(device, dtype)
    generate = Generate(model, tokens, renormalise=False)
    histories = workload.history.keep_last(HISTORY_LENGTH)

    def decode(user_count: int, batch_size: int) -> None:
        for rows in select_by_length_quantile(histories.lengths, user_count).split(batch_size):
            generate(build_prompts(histories.select_rows(rows), tokens), settings.k, settings.beam)

    return decode


def build_prompts(histories: Ragged, tokens: list[list[int]]) -> list[list[int]]:
    """Build the prompt of each of `histories`. `tokens` holds each item's tokens."""
    return [
        [token for item in history for token in tokens[int(item)]] + [END]
        for history in histories.to_lists()
    ]
