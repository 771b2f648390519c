"""PCP for one user, in plain Python and float64."""

import math
from dataclasses import dataclass, field


@dataclass
class Problem:
    """A catalog and one pool's terms, as plain lists and dicts."""

    sids: list  # a tuple of codes for each item
    available: list
    eligible: list
    rank: list
    log_ratio: dict = field(default_factory=dict)  # by prefix
    boost: dict = field(default_factory=dict)
    categories: list | None = None  # -1 for none


def list_children(problem, prefix):
    """Return the sorted prefixes of available items that extend `prefix` by one code."""
    available_sids = [
        sid
        for sid, is_available in zip(problem.sids, problem.available, strict=True)
        if is_available
    ]
    return sorted(
        {sid[: len(prefix) + 1] for sid in available_sids if sid[: len(prefix)] == prefix}
    )


def search(problem, logits, alpha, seen, k, beam, levels=None):
    """Return [(item, score)], and the smallest score margin at any pruning boundary.

    `logits(prefix)` is indexed by code. If `levels` is a list, each level's {candidate: score} is
    appended to it, best first.
    """
    eligible_items = [
        item
        for item in range(len(problem.sids))
        if problem.available[item] and problem.eligible[item] and item not in seen
    ]
    width, scores, min_margin = max(beam, k), {(): 0.0}, math.inf
    for length in range(1, len(problem.sids[0]) + 1):
        eligible_prefixes = {problem.sids[item][:length] for item in eligible_items}
        candidates = {}
        for prefix, score in scores.items():
            raw_logits = logits(prefix)
            z = {
                child: raw_logits[child[-1]]
                - alpha * problem.log_ratio.get(child, 0)
                + problem.boost.get(child, 0)
                for child in list_children(problem, prefix)
            }
            log_normalizer = math.log(sum(math.exp(value) for value in z.values()))
            candidates |= {
                child: score + (z[child] - log_normalizer)
                for child in z
                if child in eligible_prefixes
            }
        order = sorted(candidates, key=lambda child: (-candidates[child], child))
        if levels is not None:
            levels.append({child: candidates[child] for child in order})
        if len(order) > width:
            min_margin = min(min_margin, candidates[order[width - 1]] - candidates[order[width]])
        scores = {child: candidates[child] for child in order[:width]}
    scored_items = [
        (item, scores[problem.sids[item]])
        for item in eligible_items
        if problem.sids[item] in scores
    ]
    return sorted(scored_items, key=lambda pair: (-pair[1], problem.rank[pair[0]]))[:k], min_margin
