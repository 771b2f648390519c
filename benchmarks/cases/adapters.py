"""Compares the Hugging Face adapters with `generate` on equal weights. It also times 0.1.0."""

import argparse
import itertools
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.peers.hf_generate import (
    END,
    FIRST_CODE,
    HISTORY_LENGTH,
    Generate,
    Tokens,
    build_large_qwen,
    build_prompts,
    build_small_qwen,
    build_tiger_t5,
    select_by_length_quantile,
)
from benchmarks.support import local_logs
from benchmarks.support.release import add_release_ratio, start_release_jobs
from benchmarks.support.timing import Job, find_fastest, measure_throughput
from benchmarks.support.workload import Workload
from semgen.adapters.given import ExternalModel
from semgen.config.model import ExternalModelConfig
from semgen.core.catalog import Catalog, PoolPlan
from semgen.core.models.autoregressive import Autoregressive
from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.encoder import Architecture
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import CandidateLists
from semgen.core.trie import Trie

MODELS = {"t5": build_tiger_t5, "qwen": build_small_qwen, "qwen_0.5b": build_large_qwen}
SETTINGS = PcpSettings(k=100, beam=128, exclude_seen=False)  # `generate` can't exclude seen items.
_USER_COUNT, _GPU_USER_COUNT, _MIN_PEER_USER_COUNT = 120, 1024, 4


def read_workload(directory: Path) -> Workload:
    """Return the SIDs and histories of the Parquet tables in `directory`, for an external model."""
    items = local_logs.read_items(directory)
    sids, history = local_logs.build_sids(items), local_logs.read_sequences(directory, items)
    features = ItemFeatures(torch.from_numpy(sids), torch.zeros(len(sids), dtype=torch.int32))
    catalog = Catalog(features, Trie.build(sids), torch.arange(len(sids)), {}, {})
    unused_backbone = Autoregressive(Architecture((1,), 0))
    return Workload(unused_backbone, catalog, history, torch.zeros(len(history)))


def compare_lists(
    lists: CandidateLists, peer_scores: list[dict[Tokens, float]], tokens: list[list[int]]
) -> dict[str, float]:
    """Return the share of items in `lists` that `peer_scores` has, and the largest score error."""
    lengths = lists.lengths.tolist()
    rows = zip(
        lists.users.tolist(), lists.items.split(lengths), lists.scores.split(lengths), strict=True
    )
    pairs = [
        (score, peer_scores[user].get(tuple(tokens[item])))
        for user, items, scores in rows
        for item, score in zip(items.tolist(), scores.tolist(), strict=True)
    ]
    errors = [abs(score - peer_score) for score, peer_score in pairs if peer_score is not None]
    return {"share_of_items_in_both": len(errors) / len(pairs), "largest_score_error": max(errors)}


def benchmark_adapter(
    model_name: str, workload: Workload, options: argparse.Namespace
) -> dict[str, Any]:
    """Return the throughput of semgen and its peers on `model_name`, with the same weights."""
    sids, codebook_size = workload.catalog.features.sids.long(), workload.codebook_size
    first_tokens = FIRST_CODE + torch.arange(sids.shape[1]) * codebook_size
    model = MODELS[model_name](int(first_tokens[-1]) + codebook_size)
    workload = replace(workload, history=workload.history.keep_last(HISTORY_LENGTH))
    user_count = _USER_COUNT if options.device == "cpu" else _GPU_USER_COUNT
    sample = workload.select_users(select_by_length_quantile(workload.history.lengths, user_count))
    pool = PoolPlan(SETTINGS, options.precision)
    with tempfile.TemporaryDirectory() as directory:
        model.save_pretrained(directory)
        section = {"source": directory, "tokens": first_tokens.tolist(), "prompt": ["history", END]}
        external_model = ExternalModel.read(Path(directory), ExternalModelConfig(**section), sids)
        decoder = BatchDecoder(external_model, workload.catalog, {"main": pool}, options.device)
        jobs, result = {"semgen": Job(partial(decoder, sample.build_requests()), user_count)}, {}
        if options.generate:
            model = type(model).from_pretrained(directory, dtype=options.precision)
            tokens = (sids + first_tokens).tolist()
            generate = Generate(model.to(options.device), tokens, renormalise=True)
            jobs["generate"], result = _prepare_generate(
                generate, tokens, decoder, workload, options
            )
        with start_release_jobs(options.release, sample, pool, section) as peers:
            rates = add_release_ratio(measure_throughput(jobs | peers, options.repeats))
    if options.generate:
        rates["ratio"] = rates["semgen"] / rates["generate"]
    return {**result, **rates, "mean_clicks": float(sample.history.lengths.float().mean())}


def _prepare_generate(
    generate: Generate,
    tokens: list[list[int]],
    decoder: BatchDecoder,
    workload: Workload,
    options: argparse.Namespace,
) -> tuple[Job, dict[str, Any]]:
    """Return the job of `generate` at its best batch size, and its agreement with `decoder`."""

    def decode_with_generate(clicks: Ragged, batch_size: int) -> list[dict[Tokens, float]]:
        return [
            scores
            for batch in itertools.batched(build_prompts(clicks, tokens), batch_size)
            for scores in generate(list(batch), SETTINGS.k, SETTINGS.beam)
        ]

    # On a CPU, larger batches slow `generate` down.
    batch_sizes = (1, 2) if options.device == "cpu" else (4, 16, 64)
    user_count = max(_MIN_PEER_USER_COUNT, *batch_sizes)
    sample = workload.select_users(select_by_length_quantile(workload.history.lengths, user_count))
    lists = decoder(sample.build_requests())["main"]
    agreement = compare_lists(lists, decode_with_generate(sample.history, 1), tokens)
    jobs = {
        size: Job(partial(decode_with_generate, sample.history, size), user_count)
        for size in batch_sizes
    }
    batch_size = find_fastest(jobs)
    return jobs[batch_size], {**agreement, "generate_batch": batch_size}
