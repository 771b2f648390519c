"""Formats the JSON lines of `benchmarks.next_days` as Markdown."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean, mean
from typing import Any

MAIN, UNSEEN = "main", "unseen"  # the default pool, and the same with exclude_seen: true
_TITLES = {
    "recall_at_10": "Recall@10",
    "recall_at_100": "Recall@100",
    "known_user_recall_at_100": "Known users @100",
    "unseen_recall_at_100": "Unseen @100",
}

Arms = Mapping[str, Mapping[str, Mapping[str, float]]]  # by arm, cutoff and metric


def format_summary(results: Sequence[Mapping[str, Any]]) -> str:
    """Tabulate each arm's mean over the cutoffs of `results`. A later line replaces an earlier."""
    logs: dict[str, dict[str, dict]] = defaultdict(lambda: defaultdict(dict))
    for result in results:
        for arm, metrics in result["metrics"].items():
            logs[result["log"]][arm][result["cutoff"]] = metrics
    rows = [["Log", "Arm", "Cutoffs", *_TITLES.values()], ["---"] * (3 + len(_TITLES))]
    for log, arms in logs.items():
        for arm, cutoffs in arms.items():
            cells = [_format_cell(arms, arm, metric) for metric in _TITLES]
            rows.append([log, arm, str(len(cutoffs)), *cells])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines += ["", "In parentheses: the ratio to the best baseline's mean over the same cutoffs."]
    ratios = [_compute_ratio(arms, MAIN, "recall_at_100") for arms in logs.values() if MAIN in arms]
    if ratios and all(ratios):
        lines.append(
            f"Geometric mean of {MAIN}'s {len(ratios)} Recall@100 ratios: "
            f"{geometric_mean(ratios):.2f}×."
        )
    return "\n".join(lines)


def _format_cell(arms: Arms, arm: str, metric: str) -> str:
    if (value := _compute_mean(arms[arm], list(arms[arm]), metric)) is None:
        return ""
    ratio = None if "/" in arm else _compute_ratio(arms, arm, metric)
    return f"{value:.4f}" if ratio is None else f"{value:.4f} ({ratio:.2f}×)"


def _compute_ratio(arms: Arms, arm: str, metric: str) -> float | None:
    """Return `arm`'s mean `metric` over the best mean of the baselines that have its cutoffs."""
    prefix, cutoffs = f"{UNSEEN if arm == UNSEEN else MAIN}/", list(arms[arm])
    means = [_compute_mean(arms[name], cutoffs, metric) for name in arms if name.startswith(prefix)]
    best = max(filter(None, means), default=None)
    return _compute_mean(arms[arm], cutoffs, metric) / best if best else None


def _compute_mean(
    by_cutoff: Mapping[str, Mapping[str, float]], cutoffs: Sequence[str], metric: str
) -> float | None:
    values = [by_cutoff.get(cutoff, {}).get(metric) for cutoff in cutoffs]
    return None if None in values else mean(values)
