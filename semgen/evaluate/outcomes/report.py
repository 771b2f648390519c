"""Builds the sections of `monitor`'s report."""

from collections.abc import Mapping, Sequence

from semgen.evaluate.bootstrap import Difference
from semgen.evaluate.item_metadata import QUINTILES
from semgen.evaluate.outcomes.comparison import RecallComparison, select_largest_cutoff
from semgen.evaluate.outcomes.conclusion import CAVEAT, describe_finding
from semgen.evaluate.report.charts import Chart, plot_differences, plot_time_series
from semgen.evaluate.report.page import Section
from semgen.evaluate.report.tables import Mark, Table, classify_difference, format_cell
from semgen.spark.columns import RUN_DATE
from semgen.warehouse.pool_metrics import MetricsRow

_MAX_CHARTED_POOLS = 8
_COLUMN_TITLES = {
    "users": "Users",
    "recall": "Recall",
    "default_list_recall": "Default list's recall",
    "ndcg": "NDCG",
    "hit_rate": "Hit rate",
    "gini": "Gini",
    "coverage": "Coverage",
}
_RECALL_TITLES = {
    "unseen_recall": "Unseen",
    "repeat_recall": "Repeat",
    "unclicked_recall": "Unclicked",
    **{f"{name}_recall": f"Quintile {number}" for number, name in enumerate(QUINTILES, 1)},
}


def build_sections(
    conclusion: Sequence[str],
    trends: Mapping[str, Sequence[MetricsRow]],
    falls: Mapping[str, str],
    default_lists: Mapping[str, RecallComparison],
    comparisons: Sequence[RecallComparison],
) -> list[Section]:
    """Present `conclusion`, then the comparisons, then each pool's rows in `trends` and `falls`.

    `default_lists` compares each pool with its default list, and `comparisons` with the control.
    """
    sections = [Section("Conclusion", "\n".join(conclusion))]
    if not trends:
        return sections
    by_pool = {comparison.pool: comparison for comparison in comparisons}
    charts = [_plot_trend(pool, rows) for pool, rows in list(trends.items())[:_MAX_CHARTED_POOLS]]
    details = []
    for pool, rows in trends.items():
        findings = [entry for entry in (default_lists[pool], by_pool.get(pool)) if entry]
        text = "\n".join(filter(None, [falls.get(pool), *map(describe_finding, findings)]))
        tables = _build_trend_tables(rows)
        details.append(Section(f"Pool {pool}", text, tables=tables, is_collapsed=True))
    return [
        *sections,
        Section("Comparison", CAVEAT, tables=[_build_comparison_table(default_lists, by_pool)]),
        Section("Charts", charts=[*charts, *_plot_comparisons(comparisons)]),
        Section("Each pool by date", subsections=details),
    ]


def _build_comparison_table(
    default_lists: Mapping[str, RecallComparison], by_pool: Mapping[str, RecallComparison]
) -> Table:
    header = ["Pool", "Recall", "Against its default list"]
    note = "▲ and ▼ mark the differences whose 95% interval excludes 0."
    if by_pool:
        header.append(f"Against {next(iter(by_pool.values())).control}")
        note += " Two pools are compared on the dates and the largest k that both have."
    if len(by_pool) > 1:
        note += f" The {len(by_pool)} intervals of the last column hold jointly."
    rows, marks = [], []
    for pool, own in default_lists.items():
        entries = [own, by_pool.get(pool)] if by_pool else [own]
        rows.append(
            [
                f"{pool}\n{own.users:,} users",
                f"{format_cell(own.recall) or 'none'}\nat {own.k}",
                *(_format_difference(entry, own.k) for entry in entries),
            ]
        )
        row_marks: list[Mark] = ["", ""]
        marks.append(row_marks + [classify_difference(_get_interval(entry)) for entry in entries])
    return Table("", header, rows, note, marks)


def _get_interval(comparison: RecallComparison | None) -> Difference | None:
    if comparison is None or comparison.difference is None:
        return None
    if comparison.low is None or comparison.high is None:
        return None
    return Difference(comparison.difference, comparison.low, comparison.high)


def _format_difference(comparison: RecallComparison | None, pool_k: int | None) -> str:
    if comparison is None:
        return "control"
    if (interval := _get_interval(comparison)) is None:
        return "too few\nusers" if comparison.result == "too_few_users" else "not\ncomparable"
    lines = [f"{interval.difference:+.4f}", f"{interval.low:+.4f} to", f"{interval.high:+.4f}"]
    if comparison.control:
        design = "paired" if comparison.is_paired else "unpaired"
        lines.append(design if comparison.k == pool_k else f"{design}\nat {comparison.k}")
    return "\n".join(lines)


def _plot_comparisons(comparisons: Sequence[RecallComparison]) -> list[Chart]:
    intervals = {
        f"{comparison.pool}, at {comparison.k}": interval
        for comparison in comparisons[:_MAX_CHARTED_POOLS]
        if (interval := _get_interval(comparison))
    }
    if len(intervals) < 2:  # One would only repeat the table.
        return []
    return [
        plot_differences(f"Against {comparisons[0].control}", "Difference in recall", intervals)
    ]


def _plot_trend(pool: str, rows: Sequence[MetricsRow]) -> Chart:
    rows = select_largest_cutoff(rows, pool)
    own, default = (
        {row[RUN_DATE]: row[name] if row["users"] else float("nan") for row in rows}
        for name in ("recall", "default_list_recall")
    )
    y_label = f"Recall@{rows[0]['k']}"
    return plot_time_series(f"Pool {pool}", y_label, {pool: own}, {"Default list": default})


def _build_trend_tables(rows: Sequence[MetricsRow]) -> list[Table]:
    tables = []
    for k in sorted({row["k"] for row in rows}, reverse=True):
        for title, columns, note in (
            (f"The top {k}", _COLUMN_TITLES, ""),
            (f"Recall@{k} by kind of item", _RECALL_TITLES, "Quintile 1 is the least popular."),
        ):
            cells = [
                [str(row[RUN_DATE]), *(format_cell(row[name]) for name in columns)]
                for row in reversed(rows)
                if row["k"] == k
            ]
            tables.append(
                Table(title, ["Date", *columns.values()], cells, note, text_column_count=0)
            )
    return tables
