"""Renders the reference of the output tables from their specs."""

from semgen.warehouse.tables import TABLES
from tools.reference.markdown import render_table

_INTRODUCTION = """\
# Output tables

Each table is partitioned by `run_date`. [Reading the output](../tables.md) has the consumers' \
queries."""


def render_tables_page() -> str:
    """Return tables.md: each table's description and column comments."""
    blocks = [_INTRODUCTION]
    for name, spec in TABLES.items():
        blocks += [f"## {name}", spec.description]
        if spec.comments:
            comments = spec.select_comments(spec.optional_comments)
            rows = ((f"`{column}`", comment) for column, comment in comments.items())
            blocks.append(render_table(("Column", "Meaning"), rows))
    return "\n\n".join(blocks)
