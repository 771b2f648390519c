"""The charts of `evaluate` and `tune`."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from semgen.evaluate.evaluator import Scores
from semgen.evaluate.illustrations import AlphaHistogram
from semgen.evaluate.item_metadata import POPULARITY_GROUPS
from semgen.evaluate.report.charts import (
    BASELINE_COLOR,
    BASELINE_MARKERS,
    Chart,
    create_figure,
    render_chart,
)
from semgen.evaluate.report.point_labels import PointLabel
from semgen.evaluate.report.tables import format_cell

GROUP_TITLES = dict(
    zip(
        POPULARITY_GROUPS,
        (
            "Unclicked",
            "Quintile 1 (coldest)",
            "Quintile 2",
            "Quintile 3",
            "Quintile 4",
            "Quintile 5 (hottest)",
        ),
        strict=True,
    )
)
_BASELINE_LINE_STYLES = ("--", "-.")
_MIN_RELATIVE_RECALL = 0.7


def plot_frontier(
    title: str,
    lines: Mapping[str, Mapping[Any, Scores]],
    k: int,
    measure: str,
    baselines: Mapping[str, Scores],
    highlighted: Mapping[str, Scores],
) -> Chart:
    """Plot recall against `measure`, both at `k`.

    `lines` holds scores by label and setting. `baselines` and `highlighted` are single points.
    """
    is_gini = measure == "gini"
    direction = "lower is more even" if is_gini else "higher is broader"
    return plot_recall_against(
        title,
        (f"{measure}_at_{k}", f"{measure.title()}@{k} ({direction})"),
        k,
        lines,
        baselines,
        highlighted,
        note=f"Toward the upper {'left' if is_gini else 'right'} is better.",
    )


def plot_recall_against(
    title: str,
    x_axis: tuple[str, str],
    k: int,
    lines: Mapping[str, Mapping[Any, Scores]],
    baselines: Mapping[str, Scores],
    highlighted: Mapping[str, Scores],
    *,
    note: str,
    is_share: bool = False,
) -> Chart:
    """Plot Recall@`k` against `x_axis`, a metric and its label. See `plot_frontier`."""
    x_metric, x_label = x_axis
    figure, axes = create_figure(x_label, f"Recall@{k}", height=4.4)

    def get_point(scores: Scores) -> tuple[float, float]:
        values = scores.values
        return values.get(x_metric, np.nan), values[f"recall_at_{k}"]

    labels = []
    for label, points in lines.items():
        coordinates = [get_point(scores) for scores in points.values()]
        [line] = axes.plot(*np.transpose(coordinates), marker="o", markersize=4, label=label)
        # Of the settings with equal scores, only the first is labelled.
        first_settings = dict(reversed(list(zip(coordinates, points, strict=True))))
        labels += [
            PointLabel(format_cell(setting, "{:g}"), x, y, line.get_color())
            for (x, y), setting in reversed(first_settings.items())
            if np.isfinite(x)
        ]
    # A baseline far below the settings would compress them into a corner. The best is always drawn.
    recalls = {label: get_point(scores)[1] for label, scores in baselines.items()}
    drawn = [*highlighted.values(), *(each for line in lines.values() for each in line.values())]
    lowest = min((get_point(scores)[1] for scores in drawn), default=0)
    floor = min([_MIN_RELATIVE_RECALL * lowest, max(recalls.values(), default=0)])
    for (label, scores), marker in zip(baselines.items(), itertools.cycle(BASELINE_MARKERS)):
        if recalls[label] >= floor:
            axes.plot(*get_point(scores), marker, color=BASELINE_COLOR, markersize=6, label=label)
    note += " The numbers are settings."
    if omitted := [
        f"{label} ({recall:.4f})" for label, recall in recalls.items() if recall < floor
    ]:
        note += f" Below the chart: {', '.join(omitted)}."
    for label, scores in highlighted.items():
        axes.plot(*get_point(scores), "ko", markersize=10, fillstyle="none", label=label)
    axes.margins(0.1)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(useOffset=False)
    if is_share:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return render_chart(title, figure, note, labels)


def plot_survival(calibrated: Scores, uncalibrated: Scores) -> Chart:
    """Plot the survival of `calibrated` and `uncalibrated` at each level, by popularity group."""
    levels = range(1, sum(name.startswith("survival_at") for name in calibrated.estimates) + 1)
    figure, axes = create_figure("SID level", "Held-out clicks still in the beam", height=4.2)
    axes.set(xticks=levels, ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    for index, (group, label) in enumerate(GROUP_TITLES.items()):
        metrics = [f"{group}_survival_at_level_{level}" for level in levels]
        if metrics[0] in calibrated.estimates:
            values = [calibrated.values[metric] for metric in metrics]
            baseline_values = [uncalibrated.values[metric] for metric in metrics]
            axes.plot(levels, values, f"C{index}o-", markersize=3, label=label)
            axes.plot(levels, baseline_values, f"C{index}--", linewidth=1)
    return render_chart("Survival by item popularity", figure, "Dashed lines are γ = 0.")


def plot_exposure(pools: Mapping[str, Scores], baselines: Mapping[str, Scores], k: int) -> Chart:
    """Plot the Lorenz curve of item exposure in the top `k` of `pools` and of `baselines`."""
    figure, axes = create_figure("Share of items, least shown first", "Share of impressions", 4.4)
    for label, scores in pools.items():
        axes.plot(*np.transpose(scores.curves.get(k, [[0, 0]])), label=label)
    for (label, scores), style in zip(baselines.items(), itertools.cycle(_BASELINE_LINE_STYLES)):
        curve = np.transpose(scores.curves.get(k, [[0, 0]]))
        axes.plot(*curve, linestyle=style, color=BASELINE_COLOR, linewidth=1.2, label=label)
    axes.plot([0, 1], [0, 1], ":", color="silver", label="Equal exposure")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    note = "The closer to the diagonal, the more evenly the items are shown."
    return render_chart(f"Exposure in the top {k}", figure, note)


def plot_alphas(histogram: AlphaHistogram) -> Chart:
    """Plot `histogram`."""
    figure, axes = create_figure("α", "Users", height=4.2)
    left_edges = np.array(list(histogram.user_counts)) * histogram.bin_width
    axes.bar(left_edges, list(histogram.user_counts.values()), histogram.bin_width, align="edge")
    return render_chart("Distribution of α", figure, "A higher α shows a user fewer popular items.")
