"""The Markdown that several reference pages use."""

from collections.abc import Iterable, Sequence


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of `rows` under `header`. A `|` in a cell stays text."""
    return "\n".join(
        f"| {' | '.join(cell.replace('|', r'\|') for cell in cells)} |"
        for cells in (header, ["---"] * len(header), *rows)
    )
