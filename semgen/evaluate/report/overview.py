"""The one table that compares all pools and baselines."""

from collections.abc import Mapping

from semgen.config.pools import PoolConfig
from semgen.evaluate.comparison import Comparison
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.report.metric_tables import (
    classify_metric_difference,
    is_equivalent,
    select_metric_titles,
)
from semgen.evaluate.report.tables import Mark, Table, format_cell

_OVERVIEW_METRICS = ("recall", "ndcg", "unseen_recall", "tail_recall", "gini", "diversity")
_BRIEF_METRICS = ("recall", "unseen_recall", "gini")
_SHORT_K = 10
_NOTE = (
    "Under a pool's value: its ratio to the best baseline in that column (for Gini and diversity, "
    "to the baseline with the best recall). ▲ is a win and ▼ a loss beyond the 95% interval. "
    "Recall is the share of a user's held-out items that were listed; unseen recall counts only "
    "items new to the user, and tail recall only the least clicked 20%. Gini is lower when items "
    "are shown more evenly. Diversity is distinct categories per listed item."
)


def describe_pool(pool: PoolConfig, pools: Mapping[str, PoolConfig]) -> str:
    """Describe `pool` by its settings that differ from the default, or from another of `pools`."""
    defaults = dict(PoolConfig.model_validate({"decoder": pool.decoder}))
    siblings = [dict(other) for other in pools.values() if other.decoder == pool.decoder]

    def is_shown(key: str, value: object) -> bool:
        if key in ("decoder", "k"):
            return True
        if value is None or value == {}:
            return False
        return value != defaults[key] or any(value != sibling[key] for sibling in siblings)

    return ", ".join(
        f"{key}: {format_setting(value)}" for key, value in pool if is_shown(key, value)
    )


def format_setting(value: object) -> str:
    """Format `value` as it is written in a config file."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{', '.join(value)}]"
    if isinstance(value, dict):
        entries = (f"{key}: {format_setting(entry)}" for key, entry in value.items())
        return f"{{{', '.join(entries)}}}"
    return format_cell(value, "{:.4g}")


def build_overview_table(comparisons: Mapping[str, Comparison], *, is_brief: bool = False) -> Table:
    """Tabulate every pool of `comparisons`, then the baselines that need no model.

    With `is_brief`, it fits a terminal: it has fewer metrics, and no descriptions of the pools.
    """
    columns = _select_columns(comparisons, _BRIEF_METRICS if is_brief else _OVERVIEW_METRICS)
    pools = {name: comparison.arm.pool for name, comparison in comparisons.items()}
    rows, marks = [], []
    for name, comparison in comparisons.items():
        cells = [_build_pool_cell(comparison, metric) for metric in columns]
        label = name if is_brief else f"{name}\n{describe_pool(pools[name], pools)}"
        rows.append([label, *(text for text, _ in cells)])
        marks.append(["", *(mark for _, mark in cells)])
    for label, scores in _select_baseline_rows(comparisons, list(columns)):
        rows.append([label, *(format_cell(scores.values.get(metric)) for metric in columns)])
        marks.append([""] * len(rows[-1]))
    return Table("", ["", *columns.values()], rows, _NOTE, marks, list(range(len(comparisons))))


def _select_columns(
    comparisons: Mapping[str, Comparison], metric_names: tuple[str, ...]
) -> dict[str, str]:
    """Return recall at each pool's k and at 10, and `metric_names` at the largest common k."""
    pool_ks = sorted({entry.arm.pool.k for entry in comparisons.values()}, reverse=True)
    all_scores = [entry.scores for entry in comparisons.values()]
    common_ks = [
        k for k in pool_ks if all(f"recall_at_{k}" in scores.estimates for scores in all_scores)
    ]
    has_short_k = any(f"recall_at_{_SHORT_K}" in scores.estimates for scores in all_scores)
    short_ks = [_SHORT_K] if has_short_k else []
    columns = {f"recall_at_{k}": f"Recall@{k}" for k in (*pool_ks, *short_ks)}
    for k in common_ks[:1] or pool_ks:
        for name in metric_names:
            for scores in all_scores:
                columns |= select_metric_titles(scores, k, (name,))
    return columns


def _select_reference(comparison: Comparison, metric: str) -> str:
    """Return the name of the baseline that the pool's `metric` is compared with."""
    if metric.startswith(("gini", "diversity")):
        return comparison.verdict.baseline
    return max(
        comparison.heuristics, key=lambda name: comparison.baselines[name].values.get(metric, 0)
    )


def _build_pool_cell(comparison: Comparison, metric: str) -> tuple[str, Mark]:
    name = _select_reference(comparison, metric)
    estimate = comparison.scores.estimates.get(metric)
    reference = comparison.baselines[name].estimates.get(metric)
    if estimate is None or reference is None:
        return format_cell(estimate and estimate.value), ""
    text = format_cell(estimate.value)
    if reference.value:
        text += f"\n{estimate.value / reference.value:.2f}× {comparison.baseline_titles[name]}"
    return text, classify_metric_difference(metric, estimate.compare_with(reference))


def _select_baseline_rows(
    comparisons: Mapping[str, Comparison], metrics: list[str]
) -> list[tuple[str, Scores]]:
    """Return the first pool's baselines, and the others that a pool's cell is compared with.

    Baselines follow a pool's k and filters, so they can differ between pools.
    """
    entries: list[tuple[list[str], list[str], Scores]] = []  # titles, pool names and scores
    for index, (pool_name, comparison) in enumerate(comparisons.items()):
        recall, estimates = f"recall_at_{comparison.arm.pool.k}", comparison.scores.estimates
        references = {_select_reference(comparison, key) for key in metrics if key in estimates}
        recalls = {
            name: comparison.baselines[name].values[recall] for name in comparison.heuristics
        }
        for name in sorted(recalls, key=lambda name: -recalls[name]):
            scores, title = comparison.baselines[name], comparison.baseline_titles[name]
            entry = next((entry for entry in entries if is_equivalent(scores, entry[2])), None)
            if entry:
                entry[0].append(title)
                entry[1].append(pool_name)
            elif index == 0 or name in references:
                entries.append(([title], [pool_name], scores))
    rows = []
    for titles, pool_names, scores in entries:
        label = " = ".join(dict.fromkeys(titles))
        if len(set(pool_names)) < len(comparisons):
            label += f"\nfor {', '.join(dict.fromkeys(pool_names))}"
        rows.append((label, scores))
    return rows
