"""Runs the CLI in a subprocess."""

import os
import subprocess
import sys


def run_cli(*arguments, python_options=(), **environment):
    command = [sys.executable, *python_options, "-m", "semgen", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
