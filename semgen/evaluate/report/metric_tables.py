"""The tables of metrics that `evaluate` and `tune` share."""

from collections.abc import Mapping

from semgen.evaluate.bootstrap import Difference
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.report.tables import Mark, Table, classify_difference, format_cell
from semgen.evaluate.stage import SEARCH_TIME_METRIC
from semgen.evaluate.targets import EVENT_PREFIX

METRIC_TITLES = {
    "recall": "Recall",
    "known_user_recall": "Known users' recall",
    "unseen_recall": "Unseen recall",
    "repeat_recall": "Repeat recall",
    "ndcg": "NDCG",
    "node_recall": "Node recall",
    "tail_recall": "Tail recall",
    "fifth_1_recall": "Coldest quintile's recall",
    "fifth_5_recall": "Hottest quintile's recall",
    "captured_value": "Captured value",
    "gini": "Gini",
    "node_gini": "Node Gini",
    "coverage": "Coverage",
    "diversity": "Diversity",
}
# Metrics that equal another on many logs, as node recall does if no two items share a SID.
_PARENT_METRICS = {
    "known_user_recall": "recall",
    "unseen_recall": "recall",
    "repeat_recall": "recall",
    "node_recall": "recall",
    "node_gini": "gini",
}


def select_metric_titles(
    scores: Scores, k: int, names: tuple[str, ...] = tuple(METRIC_TITLES)
) -> dict[str, str]:
    """Return the title of each metric of `names` at `k` that `scores` has, by metric key.

    A metric is left out if it only repeats its parent metric.
    """
    values = scores.values

    def is_repeat(name: str) -> bool:
        parent = values.get(f"{_PARENT_METRICS.get(name)}_at_{k}")
        return parent is not None and abs(values[f"{name}_at_{k}"] - parent) < 1e-9

    return {
        f"{name}_at_{k}": f"{METRIC_TITLES[name]}@{k}"
        for name in names
        if f"{name}_at_{k}" in values and not is_repeat(name)
    }


def classify_metric_difference(metric: str, difference: Difference | None) -> Mark:
    """Return the mark of a `difference` in `metric`."""
    return classify_difference(difference, metric.startswith(("gini_", "node_gini_")))


def is_equivalent(scores: Scores, other: Scores) -> bool:
    """Return whether `scores` and `other` agree in every common metric but the search time."""
    return all(
        abs(estimate.value - other.estimates[name].value) < 1e-12
        for name, estimate in scores.estimates.items()
        if name in other.estimates and name != SEARCH_TIME_METRIC
    )


def drop_repeated_scores(scores_by_label: Mapping[str, Scores]) -> tuple[dict[str, Scores], str]:
    """Return the first of each set of equivalent `scores_by_label`, and a note on the others."""
    distinct: dict[str, Scores] = {}
    repeats: dict[str, list[str]] = {}
    for label, scores in scores_by_label.items():
        original = next((key for key in distinct if is_equivalent(scores, distinct[key])), None)
        if original is None:
            distinct[label] = scores
        else:
            repeats.setdefault(original, []).append(label)
    notes = (f"Same scores as {key}: {'; '.join(labels)}." for key, labels in repeats.items())
    return distinct, " ".join(notes)


def build_difference_table(
    title: str, arm_name: str, scores: Scores, baselines: Mapping[str, Scores], k: int
) -> Table:
    """Tabulate the metrics at `k` of `scores` beside `baselines`, with paired differences."""
    distinct, repeat_note = drop_repeated_scores({arm_name: scores, **baselines})
    del distinct[arm_name]
    differences = [scores.compare_with(baseline) for baseline in distinct.values()]
    metric_titles = select_metric_titles(scores, k)
    for metric in scores.estimates:
        if metric.startswith(EVENT_PREFIX) and metric.endswith(suffix := f"_recall_at_{k}"):
            event_type = metric.removeprefix(EVENT_PREFIX).removesuffix(suffix)
            metric_titles[metric] = f"Recall@{k} of {event_type}"
    if SEARCH_TIME_METRIC in scores.estimates:
        metric_titles[SEARCH_TIME_METRIC] = "Search, ms per user"
    rows = [
        [
            metric_title,
            format_cell(scores.estimates[metric].value),
            *(
                _format_baseline_cell(baseline.values.get(metric), difference.get(metric))
                for baseline, difference in zip(distinct.values(), differences, strict=True)
            ),
            format_cell(scores.estimates[metric].target_count),
        ]
        for metric, metric_title in metric_titles.items()
    ]
    note = (
        f"Small print: {arm_name} minus the value above, and its 95% interval (paired bootstrap). "
        f"{repeat_note}"
    )
    return Table(title, ["", arm_name, *distinct, "Held-out clicks"], rows, note.strip())


def _format_baseline_cell(value: float | None, difference: Difference | None) -> str:
    if difference is None:
        return format_cell(value)
    interval = f"[{difference.low:+.4f}, {difference.high:+.4f}]"
    return f"{format_cell(value)}\n{difference.difference:+.4f}\n{interval}"
