"""The Python signatures and CLI options of release 0.1.0.

`data/golden/interface.json` was recorded from commit 71117da. A refactoring must pass with that
file unchanged; a feature that adds a parameter or option adds it there.

Import only documented names from semgen here, and no test helper.
"""

import inspect
import json
import logging
import os
import re
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest

from semgen import api, errors
from semgen.cli import main
from semgen.loaders.amazon import load_amazon
from semgen.loaders.letter import load_letter

GOLDEN = json.loads((Path(__file__).parents[2] / "data/golden/interface.json").read_text())


def format_signature(function):
    """Return the parameters' names, kinds and defaults. Type names are free to change."""
    parameters = inspect.signature(function).parameters.values()
    untyped = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(untyped))


def collect_signatures():
    members = {f"api.{name}": getattr(api, name) for name in sorted(api.__all__)}
    members |= {"load_amazon": load_amazon, "load_letter": load_letter}
    return {
        name: "class" if inspect.isclass(member) else format_signature(member)
        for name, member in members.items()
    }


@pytest.fixture
def restore_process_state():
    """Undo what `main` sets for a whole process: environment, warning filters and loggers."""
    # PySpark's query loggers stay disabled: once `main` has created them, they reject its keywords.
    names = ("", "semgen")
    loggers = [logging.getLogger(name) for name in names]
    states = [(logger.handlers[:], logger.level, logger.disabled) for logger in loggers]
    with mock.patch.dict(os.environ), warnings.catch_warnings():
        yield
    for logger, (handlers, level, disabled) in zip(loggers, states, strict=True):
        logger.handlers[:], logger.disabled = handlers, disabled
        logger.setLevel(level)


def collect_options(command, capsys):
    """Return the option names in the help of `command` and of its subcommands, by command."""
    with (
        mock.patch.dict(os.environ, COLUMNS="200"),
        mock.patch.object(sys, "argv", [*command.split(), "--help"]),
        pytest.raises(SystemExit, match=r"^0$"),
    ):
        main()
    help_text = re.sub(r"\x1b\[[0-9;]*m", "", capsys.readouterr().out)
    option_panel, _, command_panel = help_text.partition("─ Commands ─")
    # Only the first column of a panel is read, because descriptions can mention other options.
    options = {command: sorted(re.findall(r"^│ [* ]{0,3}(--[\w-]+)", option_panel, re.MULTILINE))}
    for subcommand in re.findall(r"^│ (\w[\w-]*)", command_panel, re.MULTILINE):
        options |= collect_options(f"{command} {subcommand}", capsys)
    return options


def test_signatures_match_release():
    signatures = collect_signatures()
    assert {name: signatures.get(name) for name in GOLDEN["signatures"]} == GOLDEN["signatures"]


@pytest.mark.usefixtures("restore_process_state")
def test_cli_commands_and_options_match_release(capsys):
    assert collect_options("semgen", capsys) == GOLDEN["options"]


@pytest.mark.parametrize(
    ("name", "exit_code"), [("SemgenError", 1), ("InputError", 2), ("RefusedError", 3)]
)
def test_error_classes_keep_their_exit_codes(name, exit_code):
    error_class = getattr(errors, name)
    assert issubclass(error_class, errors.SemgenError)
    assert error_class.exit_code == exit_code
