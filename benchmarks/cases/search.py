"""Compares the search alone with STATIC's PyTorch decoder, if `static_decoding` is installed.

Neither side runs a model: both read rows of one precomputed tensor of logits.
"""

from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from benchmarks.peers.static_decoder import StaticDecoder
from benchmarks.support.timing import Job, find_fastest, measure_throughput
from benchmarks.support.workload import PCP_POOL, Workload
from semgen.core.catalog import PoolPlan
from semgen.core.pcp.spec import PcpSettings
from semgen.core.search.batch_decoder import BatchDecoder

_BEAM = PCP_POOL.settings.beam
_LOGIT_STD = 2.0
_MAX_TIED_SIDS = 2  # The two searches may break ties differently.


class PrecomputedLogits:
    """`forward` implements STATIC's model protocol, and the other methods semgen's."""

    history_length = 0

    def __init__(self, row_count: int, codebook_size: int, device: str) -> None:
        self._logits = torch.randn(row_count, codebook_size, device=device) * _LOGIT_STD

    def encode(self, histories: Any) -> None:
        return None

    def logits(self, context: None, user: Tensor, codes: Tensor, level: int) -> Tensor:
        return self._logits[: len(user)]

    def forward(self, last_codes: Tensor) -> Tensor:
        return self._logits[: len(last_codes), None]


class LogitsByLastCode(PrecomputedLogits):
    """Gives both searches equal logits for a prefix, whatever the order of their beams."""

    def log_probs(self, context: None, user: Tensor, codes: Tensor, level: int) -> Tensor:
        return self._logits[codes[:, level - 1] if level else 0 * user].log_softmax(1)

    def forward(self, last_codes: Tensor) -> Tensor:
        return self._logits[last_codes]


def require_same_sids(workload: Workload, peer: StaticDecoder, device: str) -> None:
    """Require equal SIDs from both, without calibration and renormalization, which `peer` lacks."""
    model = LogitsByLastCode(workload.codebook_size, workload.codebook_size, device)
    pool = PoolPlan(PcpSettings(_BEAM, _BEAM, exclude_seen=False, full_softmax=True))
    decoder = BatchDecoder(model, workload.catalog, {"main": pool}, device)
    [(_, batches)] = decoder.iterate_encoded_batches(workload.limit_users(1).build_requests())
    alpha = torch.zeros(1, device=device)
    leaves = decoder.searches["main"](batches["main"], alpha)[1].leaves.node[0].cpu()
    trie = workload.catalog.trie
    semgen_sids = set(map(tuple, trie.get_prefixes(trie.depth, leaves).tolist()))
    peer_sids = set(map(tuple, peer(model.forward, 1, 1).tolist()))
    if (shared_count := len(semgen_sids & peer_sids)) < _BEAM - _MAX_TIED_SIDS:
        raise AssertionError(f"STATIC and semgen share only {shared_count} of {_BEAM} SIDs")


def benchmark_search(workload: Workload, device: str, repeats: int) -> dict[str, Any]:
    """Return the users per second of semgen, and of STATIC at its fastest settings."""
    batch_sizes = [2**n for n in range(1, 9)] if device == "cpu" else [256, 1024, 4096, 16_384]
    row_count = max(batch_sizes) * _BEAM  # semgen's batches are no larger.
    model = PrecomputedLogits(row_count, workload.codebook_size, device)
    decoder = BatchDecoder(model, workload.catalog, {"main": PCP_POOL}, device)
    jobs = {"semgen": Job(partial(decoder, workload.build_requests()), workload.user_count)}
    if not find_spec("static_decoding"):
        return {**measure_throughput(jobs, repeats), "static": "skipped: not installed"}

    sids, peer_user_count = workload.catalog.features.sids.numpy(), batch_sizes[-1]
    peers = {levels: StaticDecoder(sids, _BEAM, levels, device) for levels in (1, 2)}
    peer_jobs = {
        (dense_levels, batch_size): Job(
            partial(peer, model.forward, peer_user_count, batch_size), peer_user_count
        )
        for dense_levels, peer in peers.items()
        for batch_size in batch_sizes
    }
    dense_levels, batch_size = find_fastest(peer_jobs)
    require_same_sids(workload, peers[dense_levels], device)
    rates = measure_throughput(jobs | {"static": peer_jobs[dense_levels, batch_size]}, repeats)
    return {
        **rates,
        "ratio": rates["semgen"] / rates["static"],
        "static_batch": batch_size,
        "static_dense_levels": dense_levels,
    }
