"""Renders the checks reference from the registry's rows."""

from semgen.checks.registry import CHECKS
from tools.reference.markdown import render_table

_INTRODUCTION = """\
# Checks

These are the checks, in order. [Operations](../operations.md#checks) says when they apply, and \
the [settings](settings.md#checks) give their limits."""


def render_checks_page() -> str:
    """Return checks.md: one row for each check."""
    rows = (
        (f"`{spec.name}`", spec.failure, spec.exit_codes, "Yes" if spec.is_overridable else "No")
        for spec in CHECKS
    )
    table = render_table(("Check", "Fails when", "Exit code", "Overridable"), rows)
    return f"{_INTRODUCTION}\n\n{table}"
