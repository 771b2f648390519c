"""Renders the command reference from the help texts of the Typer application."""

from typing import Any

import typer

from semgen.cli import build_app
from tools.reference.markdown import render_table

_INTRODUCTION = """\
# Commands

[Operations](../operations.md#output-and-exit-codes) describes their output and exit codes."""


def collect_commands(command: Any = None, name: str = "semgen") -> dict[str, Any]:
    """Return the commands under `command` (default: the application), by their full `name`."""
    command = command or typer.main.get_command(build_app())
    if not hasattr(command, "commands"):
        return {name: command}
    groups = (collect_commands(child, f"{name} {key}") for key, child in command.commands.items())
    return {key: child for group in groups for key, child in group.items()}


def render_cli_page() -> str:
    """Return cli.md: each command's help, and a table of its parameters."""
    commands = collect_commands()
    links = ", ".join(f"[`{name}`](#{name.replace(' ', '-')})" for name in commands)
    blocks = [_INTRODUCTION, f"The commands are {links}."]
    for name, command in commands.items():
        rows = (
            (_format_usage(parameter), _format_default(parameter), parameter.help)
            for parameter in command.params
        )
        blocks += [f"## {name}", command.help, render_table(("Option", "Default", "Meaning"), rows)]
    return "\n\n".join(blocks)


def _format_usage(parameter: Any) -> str:
    placeholder = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return f"`{placeholder}`"
    return f"`{parameter.opts[0]}`" if parameter.is_flag else f"`{parameter.opts[0]} {placeholder}`"


def _format_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    return f"`{parameter.default}`" if parameter.default else ""
