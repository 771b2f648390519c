"""Formats results as tables of text, for the HTML page and for the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from semgen.evaluate.bootstrap import Difference

Mark = Literal["better", "worse", ""]  # shown as a green ▲, a red ▼, or not at all
_MARK_PREFIXES = {"better": "▲ ", "worse": "▼ ", "": ""}


@dataclass(frozen=True)
class Table:
    """In a cell, the lines after the first are shown in small print."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    marks: Sequence[Sequence[Mark]] = ()  # empty, or of the shape of `rows`
    emphasized_rows: Sequence[int] = ()
    text_column_count: int = 1  # the leading columns, which are left-aligned and may wrap

    def get_mark(self, row_index: int, column_index: int) -> Mark:
        """Return the mark of the cell at `row_index` and `column_index`."""
        return self.marks[row_index][column_index] if self.marks else ""

    def to_plain_text(self, title: str) -> Table:
        """Return a copy for a terminal, under `title`: marks are text, and values stand alone."""
        rows = [
            [
                text.replace("\n", " (", 1) + ")"
                if column == 0 and "\n" in text
                else _MARK_PREFIXES[self.get_mark(index, column)] + text.partition("\n")[0]
                for column, text in enumerate(row)
            ]
            for index, row in enumerate(self.rows)
        ]
        return Table(title, self.header, rows)


def classify_difference(difference: Difference | None, is_lower_better: bool = False) -> Mark:
    """Return the mark of `difference`; none unless its interval excludes 0."""
    if difference is None or not difference.is_significant:
        return ""
    return "better" if (difference.high < 0) == is_lower_better else "worse"


def format_cell(value: Any, float_format: str = "{:.4f}") -> str:
    """Format `value`: a float by `float_format`, an integer with separators, None as empty."""
    if value is None:
        return ""
    if isinstance(value, float):
        return float_format.format(value)
    return f"{value:,}" if isinstance(value, int) else str(value)
