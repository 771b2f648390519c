"""The report's charts, as SVG images. pyplot is avoided: it has global state and GUI backends."""

import base64
import datetime as dt
import io
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.text import Text

from semgen.evaluate.bootstrap import Difference
from semgen.evaluate.report.point_labels import PointLabel, add_point_labels
from semgen.evaluate.report.tables import classify_difference

BASELINE_COLOR = "#5b6675"
BASELINE_MARKERS = "sD^vPX<>"
_MARK_COLORS = {"better": "#14703c", "worse": "#b3261e", "": BASELINE_COLOR}
_MAX_DATE_TICKS = 6


@dataclass(frozen=True)
class Chart:
    title: str
    uri: str  # a data URI
    note: str = ""  # how to read the chart


def plot_time_series(
    title: str,
    y_label: str,
    series: Mapping[str, Mapping[dt.date, float]],
    baselines: Mapping[str, Mapping[dt.date, float]],
) -> Chart:
    """Plot each of `series` as a colored line, and each of `baselines` as a dashed gray one."""
    figure, axes = create_figure("", y_label)
    for label, points in series.items():
        axes.plot(*zip(*sorted(points.items()), strict=True), "o-", markersize=4, label=label)
    for (label, points), marker in zip(baselines.items(), itertools.cycle(BASELINE_MARKERS)):
        coordinates = zip(*sorted(points.items()), strict=True)
        axes.plot(*coordinates, f"{marker}--", color=BASELINE_COLOR, markersize=4, label=label)
    dates = sorted({date for points in (*series.values(), *baselines.values()) for date in points})
    ticks = dates[:: math.ceil(len(dates) / _MAX_DATE_TICKS) or 1]
    axes.set_xticks(date2num(ticks), [f"{date:%b} {date.day}" for date in ticks])
    axes.set_ylim(bottom=0)
    return render_chart(title, figure)


def plot_differences(title: str, x_label: str, differences: Mapping[str, Difference]) -> Chart:
    """Plot each of `differences` with its interval, in a row of its own, around a line at 0."""
    figure, axes = create_figure(x_label, "", height=1 + 0.4 * len(differences))
    axes.axvline(0, color=BASELINE_COLOR, linewidth=1)
    for row, difference in enumerate(differences.values()):
        color = _MARK_COLORS[classify_difference(difference)]
        axes.plot([difference.low, difference.high], [row, row], color=color)
        axes.plot(difference.difference, row, "o", color=color)
    axes.set_yticks(range(len(differences)), [textwrap.fill(label, 24) for label in differences])
    axes.set_ylim(len(differences) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    return render_chart(title, figure, "Lines are 95% intervals.")


def create_figure(x_label: str, y_label: str, height: float = 3.8) -> tuple[Figure, Axes]:
    """Create a figure of `height` inches, whose text is legible at a phone's width."""
    figure = Figure(figsize=(5, height), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def render_chart(
    title: str, figure: Figure, note: str = "", point_labels: Sequence[PointLabel] = ()
) -> Chart:
    """Render `figure` as SVG, with `point_labels`, and with its legend below the axes."""
    [axes] = figure.axes
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        labels = [textwrap.fill(label, 28) for label in labels]
        figure.legend(
            handles, labels, loc="outside lower center", ncols=2, frameon=False, fontsize=9
        )
    for text in figure.findobj(Text):
        text.set_parse_math(False)  # A `$` in a user's column name is no formula.
    if point_labels:
        add_point_labels(figure, point_labels)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Creator": None, "Date": None})
    uri = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    return Chart(title, uri, note)
