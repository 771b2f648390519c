"""Executes the `sh` blocks of the README and the getting-started page, in a copy of the project."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import ROOT, run_process
from tests.support.walkthrough import GETTING_STARTED, README, list_steps

SELECTED_TEST = "test_no_page_has_an_error"


@pytest.fixture
def clone(tmp_path):
    """A copy of the files that git doesn't ignore. It is deleted, as it gains several GB."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    directory = tmp_path / "home" / "clone"
    for name in names:
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    yield directory
    shutil.rmtree(directory.parent)


def run_shell_blocks(page, clone, last_command="", **environment):
    """Run the `sh` blocks of `page` and `last_command` in one shell, and return the output.

    `~` is the parent of `clone`. HOME keeps its value, for the package caches and settings.
    """
    blocks = [step.text for step in list_steps(page) if step.language == "sh"]
    script = "".join(blocks).replace("~/", "../") + last_command
    log = clone.parents[1] / "shell.log"
    return run_process(["bash", "-e", "-c", script], log, cwd=clone, **environment)


def test_the_readme_installs_and_runs_the_demo_and_the_tests(clone):
    output = run_shell_blocks(README, clone, PYTEST_ADDOPTS=f"-k {SELECTED_TEST}")
    assert "A simulated shop: " in output
    assert (clone / "semgen-demo" / "evaluation" / "report.html").is_file()
    assert "3 passed" in output


def test_getting_started_installs_the_command_and_the_text_extra(clone):
    check = "python -c 'import sentence_transformers'; semgen --help; realpath $(command -v semgen)"
    output = run_shell_blocks(GETTING_STARTED, clone, check)
    assert Path(output.splitlines()[-1]) == clone.parent / "semgen-env" / "bin" / "semgen"
