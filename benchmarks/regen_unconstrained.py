"""Runs ReGen without its constraint, and measures the share of valid SIDs and the recall.

Each user's last click is the target, so the workload's model must not have been trained on it.
The built-in backbone is trained on valid codes only, so it has not learned to avoid invalid ones.
"""

import argparse
import copy
import json
import sys
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

if not __package__:  # Run as a script: `benchmarks` and `semgen` are in the repository root.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.support.workload import Workload
from semgen.core.catalog import PoolPlan
from semgen.core.models.backbone import UNKNOWN
from semgen.core.models.masked import Masked
from semgen.core.ragged import find_nonzero
from semgen.core.regen.search import RegenSearch
from semgen.core.regen.spec import RegenSettings
from semgen.core.regen.states import NO_POSITION
from semgen.core.regen.step import select_positions
from semgen.core.regen.terms import compute_control
from semgen.core.search.beam import Beam
from semgen.core.search.protocol import EncodedBatch, Query, Requests, Search, SearchResult


def search_unconstrained(batch: EncodedBatch, settings: RegenSettings) -> tuple[Tensor, Tensor]:
    """Search with every code allowed; return SIDs [users, W, depth] and scores, best first."""
    user_count, width = len(batch.seen), settings.width
    backbone = cast(Masked, batch.backbone)
    sizes = torch.tensor(backbone.shape.codebook_sizes)
    depth, codebook_size = len(sizes), int(sizes.max())
    user = torch.arange(user_count).repeat_interleave(width)
    control = compute_control(batch, settings, codebook_size)
    codes = torch.full((user_count * width, depth), UNKNOWN)
    score = torch.full((user_count, width), -torch.inf).index_fill_(1, torch.tensor(0), 0)
    # A state with no position to unmask has itself as its only child.
    unchanged = torch.eye(codebook_size)[0].log()
    for threshold in settings.thresholds:
        logits = backbone.logits(batch.context, batch.users[user], codes)
        if control is not None:
            logits[:, : control.shape[1]] += control[user]
        logits.masked_fill_(torch.arange(codebook_size) >= sizes[:, None], -torch.inf)
        log_probs = logits.log_softmax(2)
        confidence = log_probs.amax(2).exp().masked_fill_(codes != UNKNOWN, -1)
        chosen = select_positions(confidence, threshold)
        origin = torch.arange(len(user))
        for step in range(int((chosen != NO_POSITION).sum(1).max())):
            position = chosen[origin, step]
            gain = log_probs[origin, position].where(position[:, None] != NO_POSITION, unchanged)
            score, cell = (score.view(-1, 1) + gain).view(user_count, -1).topk(width)
            parent = user * width + cell.flatten() // codebook_size
            codes, origin, position = codes[parent], origin[parent], position[parent]
            rows = find_nonzero(position != NO_POSITION)
            codes[rows, position[rows]] = cell.flatten()[rows] % codebook_size
    return codes.view(user_count, width, depth), score


class UnconstrainedSearch:
    """Replaces the `constrained` search of a pool, and drops the SIDs that no item has."""

    def __init__(self, constrained: RegenSearch) -> None:
        sids, self._settings = constrained.terms.index.sids.tolist(), constrained.settings
        self._leaf_by_sid = {tuple(sid): leaf for leaf, sid in enumerate(sids)}
        self.is_valid = torch.empty(0)  # [users, W] of the last call, best first

    def __call__(self, query: Query) -> SearchResult:
        sids, score = search_unconstrained(query.batch, self._settings)
        missing = len(self._leaf_by_sid)
        leaf = torch.tensor(
            [[self._leaf_by_sid.get(tuple(sid), missing) for sid in row] for row in sids.tolist()]
        )
        self.is_valid = (leaf != missing) & score.isfinite()
        has_item = query.user_filter.count_leaf_items(leaf.clamp(max=missing - 1)) > 0
        leaf, order = leaf.where(self.is_valid & has_item, missing).sort(1)
        score = score.gather(1, order).where(leaf != missing, -torch.inf)
        return SearchResult(Beam(leaf.clamp(max=missing - 1), score), [], torch.zeros(()))


def count_hits(items: Beam, targets: Tensor) -> Tensor:
    """Count, for each user, the entries of `items` that equal the user's item in `targets`."""
    return ((items.node == targets[:, None]) & items.is_filled).sum(1)


def compute_mean_and_interval(by_user: Tensor) -> list[float]:
    """Return the mean of `by_user`, and its 95% interval by the normal approximation."""
    mean, error = by_user.double().mean(), by_user.double().std() / len(by_user) ** 0.5
    return [float(mean + sign * 1.96 * error) for sign in (0, -1, 1)]


@torch.inference_mode()
def measure_validity(workload: Workload, settings: RegenSettings) -> dict[str, list[float]]:
    """Return the share of valid SIDs, and the recall with and without the constraint."""
    clicks = workload.history.select_rows(find_nonzero(workload.history.lengths > 1))
    history = clicks.select_slices(clicks.offsets[:-1], clicks.lengths - 1)
    targets = clicks.values[clicks.offsets[1:] - 1]
    decoder = workload.build_decoder(PoolPlan(settings))
    pool_search, unconstrained_pool = decoder.searches["main"], copy.copy(decoder.searches["main"])
    search = UnconstrainedSearch(cast(RegenSearch, pool_search.search))
    unconstrained_pool.search = cast(Search, search)
    parts = []
    requests = Requests(history, history, {"main": torch.zeros(len(history))})
    for rows, batches in decoder.iterate_encoded_batches(requests):
        batch, alpha = batches["main"], torch.zeros(len(rows))
        (items, _), (constrained, _) = unconstrained_pool(batch, alpha), pool_search(batch, alpha)
        is_valid = search.is_valid
        parts.append(
            {
                "real_share_of_best_k_ids": is_valid[:, : settings.k].float().mean(1),
                "real_share_of_beam": is_valid.float().mean(1),
                "recall": count_hits(items, targets[rows]),
                "recall_with_constraint": count_hits(constrained, targets[rows]),
            }
        )
    return {
        name: compute_mean_and_interval(torch.cat([part[name] for part in parts]))
        for name in parts[0]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", type=Path, required=True, help="with a masked backbone")
    parser.add_argument("--k", type=int, default=10)
    parser.add_argument("--strength", type=float, default=RegenSettings.strength)
    parser.add_argument("--coverage-weight", type=float, default=RegenSettings.coverage_weight)
    options = parser.parse_args()
    settings = RegenSettings(
        options.k, strength=options.strength, coverage_weight=options.coverage_weight
    )
    print(json.dumps(measure_validity(Workload.load(options.workload), settings), indent=2))


if __name__ == "__main__":
    main()
