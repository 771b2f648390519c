"""The report of `evaluate`, as a pure function of its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from semgen.core.search.spec import UNCALIBRATED
from semgen.core.seeds import ITEM_SEED, NEXT_CLICK_COUNT, Seed
from semgen.evaluate.baselines.settings import MOST_POPULAR
from semgen.evaluate.comparison import Comparison
from semgen.evaluate.diagnosis import Finding
from semgen.evaluate.evaluator import Scores
from semgen.evaluate.illustrations import AlphaHistogram, SampleUser
from semgen.evaluate.report import metric_charts
from semgen.evaluate.report.metric_tables import build_difference_table, drop_repeated_scores
from semgen.evaluate.report.overview import build_overview_table, describe_pool, format_setting
from semgen.evaluate.report.page import Section, render_page
from semgen.evaluate.report.samples import build_sample_section
from semgen.evaluate.report.tables import Table, format_cell
from semgen.evaluate.stage import list_metric_ks


@dataclass(frozen=True)
class EvaluationResults:
    description: str
    ks: tuple[int, ...]  # evaluate.ks
    comparisons: Mapping[str, Comparison]  # by pool
    findings: Sequence[Finding]
    sample_users: Sequence[SampleUser]
    alphas: Mapping[str, AlphaHistogram]  # by calibrated pool
    top_items: Sequence[dict[str, Any]]


def render_evaluation(results: EvaluationResults) -> str:
    """Render `results` as an HTML page."""
    details = [_build_pool_details(results, name) for name in results.comparisons]
    top_items = _tabulate_rows(results.top_items, text_column_count=4)
    details.append(
        Section(
            "The most clicked items",
            "Each of these items raises C(p), the popularity of every prefix of its SID.",
            tables=[top_items],
            is_collapsed=True,
        )
    )
    sections = [
        Section("Conclusion", _describe_conclusion(results)),
        Section("Pools and baselines", tables=[build_overview_table(results.comparisons)]),
        build_sample_section(results.sample_users),
        _build_chart_section(results.comparisons),
        _build_diagnosis_section(results.findings),
        Section("Details", subsections=details),
    ]
    return render_page("semgen evaluation", results.description, sections)


def _describe_conclusion(results: EvaluationResults) -> str:
    verdicts = [comparison.verdict for comparison in results.comparisons.values()]
    lines = [verdict.sentence for verdict in verdicts]
    if all(verdict.result == "worse" for verdict in verdicts):
        lines.append("On these clicks, no pool is as accurate as its best baseline.")
    if any(entry.arm.pool.seed == ITEM_SEED for entry in results.comparisons.values()):
        lines.append(
            "A pool with seed: item gets one click of each user, and is scored on the other items "
            f"in the next {NEXT_CLICK_COUNT} clicks. Compare it only with its own baselines."
        )
    if titles := [finding.title for finding in results.findings if finding.needs_action]:
        lines.append(f"The diagnosis below suggests an action on: {'; '.join(titles)}.")
    return "\n".join(lines)


def _select_charted_baselines(comparison: Comparison) -> dict[str, Scores]:
    """Return the best baseline without a model, and the others that charts show, by title."""
    names = [comparison.verdict.baseline]
    names += [name for name in comparison.heuristics if name not in comparison.uncharted_baselines]
    return drop_repeated_scores(
        {comparison.baseline_titles[name]: comparison.baselines[name] for name in names}
    )[0]


def _build_chart_section(comparisons: Mapping[str, Comparison]) -> Section:
    charts = []
    for name, comparison in comparisons.items():
        pool = comparison.arm.pool
        lines = {
            comparison.frontier_titles[method]: points
            for method, points in comparison.frontiers.items()
            if points
        }
        charts.append(
            metric_charts.plot_frontier(
                f"Pool {name} and other settings",
                lines,
                pool.k,
                pool.spec.frontier_measure,
                _select_charted_baselines(comparison),
                {f"Pool {name}": comparison.scores},
            )
        )
    # The pools of two seeds have different users and baselines, so they share no chart.
    groups: dict[tuple[Seed, int], dict[str, Comparison]] = {}
    for name, comparison in comparisons.items():
        groups.setdefault((comparison.arm.pool.seed, comparison.arm.pool.k), {})[name] = comparison
    for (_, k), group in sorted(groups.items(), key=lambda entry: entry[0], reverse=True):
        pools = {f"Pool {name}": entry.scores for name, entry in group.items()}
        first = next(iter(group.values()))
        baselines = {
            first.baseline_titles[name]: first.baselines[name]
            for name in (first.verdict.baseline, MOST_POPULAR)
        }
        charts.append(metric_charts.plot_exposure(pools, baselines, k))
    return Section("Charts", charts=charts)


def _build_diagnosis_section(findings: Sequence[Finding]) -> Section:
    subsections = []
    for finding in sorted(findings, key=lambda finding: not finding.needs_action):
        figures = Section("Figures", tables=[_tabulate_rows(finding.rows)], is_collapsed=True)
        subsections.append(
            Section(finding.title, finding.sentence, subsections=[figures] if finding.rows else [])
        )
    return Section("Diagnosis", subsections=subsections)


def _tabulate_rows(rows: Sequence[dict[str, Any]], text_column_count: int = 1) -> Table:
    header = [name.replace("_", " ") for name in rows[0]] if rows else []
    cells = [
        [
            format_cell(metric_charts.GROUP_TITLES.get(value, value) if key == "group" else value)
            for key, value in row.items()
        ]
        for row in rows
    ]
    return Table("", header, cells, text_column_count=text_column_count)


def _build_pool_details(results: EvaluationResults, name: str) -> Section:
    comparison, title = results.comparisons[name], f"Pool {name}"
    pool, scores = comparison.arm.pool, comparison.scores
    heuristics: dict[str, Scores] = {}
    variants: dict[str, Scores] = {}
    for baseline_name, baseline in comparison.baselines.items():
        group = heuristics if baseline_name in comparison.heuristics else variants
        group[comparison.baseline_titles[baseline_name]] = baseline
    tables = [
        build_difference_table(f"The top {k}, beside {subject}", title, scores, baselines, k)
        for k in reversed(list_metric_ks(results.ks, pool.k))
        for subject, baselines in (("the baselines", heuristics), ("its variants", variants))
        if baselines
    ]
    charts = []
    if UNCALIBRATED in comparison.baselines and "survival_at_level_1" in scores.estimates:
        charts.append(metric_charts.plot_survival(scores, comparison.baselines[UNCALIBRATED]))
    if name in results.alphas:
        charts.append(metric_charts.plot_alphas(results.alphas[name]))
    pools = {key: entry.arm.pool for key, entry in results.comparisons.items()}
    return Section(
        f"{title}: every metric, with intervals",
        f"{describe_pool(pool, pools)}. On {scores.user_count:,} users.",
        charts=charts,
        tables=[*tables, _build_settings_table(comparison)],
        is_collapsed=True,
    )


def _build_settings_table(comparison: Comparison) -> Table:
    settings = {
        comparison.baseline_titles[name]: heuristic.to_json()
        for name, heuristic in comparison.heuristics.items()
    }
    keys = dict.fromkeys(key for entry in settings.values() for key in entry if key != "tuned")
    rows = [[key, *(format_setting(entry.get(key)) for entry in settings.values())] for key in keys]
    is_tuned = any(heuristic.is_tuned for heuristic in comparison.heuristics.values())
    note = (
        "The half-lives and weights were tuned on the horizon before the held-out one."
        if is_tuned
        else "The settings are fixed, as there is no earlier horizon to tune them on."
    )
    return Table("The baselines' settings", ["", *settings], rows, note)
