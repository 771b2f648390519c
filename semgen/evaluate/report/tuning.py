"""The report of `tune`, as a pure function of its results."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from semgen.evaluate.evaluator import Scores
from semgen.evaluate.illustrations import SampleUser
from semgen.evaluate.report import metric_charts
from semgen.evaluate.report.charts import Chart
from semgen.evaluate.report.metric_tables import (
    build_difference_table,
    classify_metric_difference,
    drop_repeated_scores,
    select_metric_titles,
)
from semgen.evaluate.report.page import Section, render_page
from semgen.evaluate.report.samples import build_sample_section
from semgen.evaluate.report.tables import Table, format_cell
from semgen.evaluate.tuning.boost import BoostTuning
from semgen.evaluate.tuning.conclusions import describe_measure, describe_tuning, format_measure
from semgen.evaluate.tuning.sweep import describe_setting
from semgen.evaluate.tuning.tuner import Tuning

_METRICS = ("recall", "fifth_1_recall", "fifth_5_recall", "captured_value", "gini", "diversity")


@dataclass(frozen=True)
class TuningResults:
    description: str
    tuning: Tuning | BoostTuning
    sample_users: Sequence[SampleUser]  # empty if no setting was chosen


def render_tuning(results: TuningResults) -> str:
    """Render `results` as an HTML page."""
    tuning = results.tuning
    frontier_table, charts = build_frontier_table(tuning), [_plot_settings(tuning)]
    sections = [Section("Conclusion", describe_tuning(tuning), tuning.config_lines)]
    if tuning.confirmation is None:
        sections += [
            Section("Settings tried", tables=[frontier_table]),
            Section("Charts", charts=charts),
        ]
        return render_page("semgen tuning", results.description, sections)

    (chosen, baseline), k = tuning.confirmation, tuning.goal.k
    chosen_title, baseline_title = tuning.chosen_title, tuning.baseline_title
    charts.append(
        metric_charts.plot_exposure({chosen_title: chosen}, {baseline_title: baseline}, k)
    )
    differences = build_difference_table("", chosen_title, chosen, {baseline_title: baseline}, k)
    is_calibration = isinstance(tuning, Tuning) and not tuning.sweep.diversifies
    if is_calibration and "survival_at_level_1" in chosen.estimates:
        charts.append(metric_charts.plot_survival(chosen, baseline))
    details = [
        Section("Settings tried", tables=[frontier_table], is_collapsed=True),
        Section(
            "Every metric on the confirming users, with intervals",
            tables=[differences],
            is_collapsed=True,
        ),
    ]
    sections += [
        Section("Confirmation", tables=build_confirmation_tables(tuning)),
        build_sample_section(results.sample_users),
        Section("Charts", charts=charts),
        Section("Details", subsections=details),
    ]
    return render_page("semgen tuning", results.description, sections)


def build_frontier_table(tuning: Tuning | BoostTuning) -> Table:
    """Tabulate every setting of `tuning` whose scores differ from an earlier one's."""
    points = {tuning.baseline_title: tuning.baseline}
    if isinstance(tuning, BoostTuning):
        points |= {f"weight {key:g}": scores for key, scores in tuning.frontier.items() if key}
    else:
        points |= {describe_setting(key): scores for key, scores in tuning.frontier.items()}
    distinct, note = drop_repeated_scores(points)
    title = f"On the {tuning.baseline.user_count:,} choosing users"
    emphasized = [index for index, label in enumerate(distinct) if label == tuning.chosen_title]
    return replace(_tabulate_scores(tuning, title, distinct), note=note, emphasized_rows=emphasized)


def build_confirmation_tables(tuning: Tuning | BoostTuning) -> list[Table]:
    """Tabulate the chosen setting of `tuning` above its baseline; no table if none was chosen."""
    if tuning.confirmation is None:
        return []
    chosen, baseline = tuning.confirmation
    title = f"On the {chosen.user_count:,} confirming users"
    points = {tuning.chosen_title: chosen, tuning.baseline_title: baseline}
    table, differences = _tabulate_scores(tuning, title, points), chosen.compare_with(baseline)
    marks = [
        ""
        if metric.startswith("boost_")
        else classify_metric_difference(metric, differences.get(metric))
        for metric in _select_columns(tuning)
    ]
    note = f"▲ is a win and ▼ a loss against {tuning.baseline_title}, beyond the 95% interval."
    return [
        replace(
            table, note=note, marks=[["", *marks], [""] * len(table.header)], emphasized_rows=[0]
        )
    ]


def _select_columns(tuning: Tuning | BoostTuning) -> dict[str, str]:
    goal = tuning.goal
    titles = select_metric_titles(tuning.baseline, goal.k, _METRICS)
    return {goal.metric: f"{goal.measure.title()}@{goal.k}"} | titles


def _tabulate_scores(
    tuning: Tuning | BoostTuning, title: str, points: Mapping[str, Scores]
) -> Table:
    columns = _select_columns(tuning)

    def format_value(metric: str, value: float | None) -> str:
        if isinstance(tuning, BoostTuning) and metric == tuning.goal.metric and value is not None:
            return format_measure(tuning.goal, value)
        return format_cell(value)

    rows = [
        [label, *(format_value(metric, scores.values.get(metric)) for metric in columns)]
        for label, scores in points.items()
    ]
    return Table(title, ["", *columns.values()], rows)


def _plot_settings(tuning: Tuning | BoostTuning) -> Chart:
    title, baselines = "Settings tried", {tuning.baseline_title: tuning.baseline}
    label = "Recommended" if tuning.verdict == "confirmed" else "Best candidate"
    if isinstance(tuning, Tuning):
        highlighted = {label: tuning.frontier[tuning.chosen]} if tuning.chosen else {}
        lines, goal = _group_frontier_lines(tuning), tuning.goal
        return metric_charts.plot_frontier(
            title, lines, goal.k, goal.measure, baselines, highlighted
        )
    boost = tuning.goal
    return metric_charts.plot_recall_against(
        title,
        (boost.metric, f"{boost.measure.title()} in the top {boost.k}"),
        boost.k,
        {f"By the weight of {boost.column}": tuning.frontier},
        baselines,
        {} if tuning.weight is None else {label: tuning.frontier[tuning.weight]},
        note=f"Recall against the {describe_measure(boost)}.",
        is_share=boost.measure == "share",
    )


def _group_frontier_lines(tuning: Tuning) -> dict[str, dict[Any, Scores]]:
    """Group the frontier by all parameters but the last, and sort each line by the last."""
    lines: dict[str, dict[Any, Scores]] = defaultdict(dict)
    for (*fixed, (parameter, value)), scores in tuning.frontier.items():
        prefix = f"{describe_setting(tuple(fixed))}, " if fixed else ""
        lines[f"{prefix}by {parameter}"][value] = scores
    # A parameter can mix numbers with strings, as `prior_mean` does. Strings sort last.
    return {
        label: dict(sorted(points.items(), key=lambda point: (isinstance(point[0], str), point[0])))
        for label, points in lines.items()
    }
