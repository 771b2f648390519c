"""Labels the points of a chart so that no label covers another, a marker or a line."""

from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from matplotlib.typing import ColorType

# The offset in points, and the alignment, of each position around a point, by preference.
_POSITIONS = [
    ((x * distance, y * distance), horizontal, vertical)
    for distance in (3, 7)
    for x, horizontal in ((1, "left"), (-1, "right"))
    for y, vertical in ((1, "bottom"), (-1, "top"))
]


@dataclass(frozen=True)
class PointLabel:
    text: str
    x: float
    y: float
    color: ColorType


def add_point_labels(figure: Figure, labels: Sequence[PointLabel]) -> None:
    """Add `labels` to the finished `figure`, in order. One with no free position is left out."""
    [axes] = figure.axes
    figure.draw_without_rendering()  # The layout determines the pixel coordinates.
    occupied = [
        Bbox([point, point]).padded(line.get_markersize() / 2 * figure.dpi / 72)
        for line in axes.lines
        for point in line.get_transform().transform(line.get_xydata())
    ]
    paths = [
        line.get_transform().transform_path(line.get_path())
        for line in axes.lines
        if line.get_linestyle() != "None"
    ]

    def is_free(box: Bbox) -> bool:
        return (
            axes.bbox.count_contains(box.corners()) == 4
            and not box.count_overlaps(occupied)
            and not any(path.intersects_bbox(box, filled=False) for path in paths)
        )

    for label in labels:
        for offset, horizontal, vertical in _POSITIONS:
            text = axes.annotate(
                label.text,
                (label.x, label.y),
                offset,
                textcoords="offset points",
                ha=horizontal,
                va=vertical,
                fontsize=9,
                color=label.color,
                in_layout=False,
                parse_math=False,
            )
            if is_free(box := text.get_window_extent()):
                occupied.append(box)
                break
            text.remove()
