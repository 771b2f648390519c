"""What a subprocess prints to a terminal and to a pipe."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.cli import run_cli

# The second line is logged once the bar has shown a state.
PROGRESS_PROGRAM = """
import logging, queue
from semgen.cli.output import configure_process
from semgen.progress import track_progress
configure_process()
calls = queue.SimpleQueue()
for title in ("[b]Decoding", "Scoring"):
    with track_progress(title, "users", lambda: calls.put(0) or 5, total=1000):
        calls.get(), calls.get()
        logging.getLogger("semgen").info("Shard done")
        print("result")
"""


def run_on_terminal(stream, *arguments):
    """Run Python with its `stream` on a terminal; return that text, and stdout's if it is piped."""
    controller, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    streams = {"stdout": subprocess.PIPE, stream: terminal}
    chunks = []
    with subprocess.Popen([sys.executable, *arguments], env=environment, **streams) as process:
        os.close(terminal)
        with suppress(OSError):  # Linux reports the end of a terminal's output as EIO.
            while chunk := os.read(controller, 4096):
                chunks.append(chunk)
        os.close(controller)
        piped, _ = process.communicate()
    assert process.returncode == 0
    return b"".join(chunks).decode(), piped


@pytest.fixture
def load_arguments(tmp_path):
    (tmp_path / "inter.json").write_text('{"0": [1, 1]}')
    (tmp_path / "index.json").write_text('{"1": ["<a_1>", "<b_2>"]}')
    files = (tmp_path / "inter.json", tmp_path / "index.json")
    return ["load", "letter", *files, "--out", tmp_path / "out"]


def test_a_terminal_gets_a_summary(load_arguments):
    text, _ = run_on_terminal("stdout", "-m", "semgen", *load_arguments)
    assert text == f"Wrote 2 clicks and 1 items to {load_arguments[-1]}.\r\n"


def test_a_terminal_gets_json_on_request(load_arguments):
    text, _ = run_on_terminal("stdout", "-m", "semgen", *load_arguments, "--json")
    assert json.loads(text)["clicks"] == 2


def test_a_pipe_gets_json(load_arguments):
    assert json.loads(run_cli(*load_arguments).stdout)["clicks"] == 2


def test_bars_stay_below_the_log_and_off_stdout():
    text, piped = run_on_terminal("stderr", "-c", PROGRESS_PROGRAM)
    assert piped == b"result\nresult\n"
    plain = re.sub(r"\x1b\[[\d;]*m", "", text)
    for title in ("[b]Decoding", "Scoring"):
        bar = r" [━╸╺ ]+ 5 of 1,000 users, [\d.]+/s, \d:\d\d elapsed, about [\d:]+ left"
        assert re.search(re.escape(title) + bar, plain)
    assert len(re.findall(r"\x1b\[2K\d\d:\d\d:\d\d Shard done\r\n", plain)) == 2  # erases the bar
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")  # The cursor is visible again.
