"""Executes the notebooks on the demo's simulated shop, and stores their outputs in place."""

import argparse
import os
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from semgen import api
from semgen.demo.tour import run_demo

DIRECTORY = Path(__file__).parents[1] / "notebooks"
_CELL_TIMEOUT_SECONDS = 900


def execute_notebook(path: Path, config: Path) -> nbformat.NotebookNode:
    """Return the notebook at `path`, executed on `config`, with no output that names this machine.

    Its files are written to a temporary directory.
    """
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as directory:
        client = NotebookClient(
            notebook,
            timeout=_CELL_TIMEOUT_SECONDS,
            record_timing=False,
            coalesce_streams=True,
            resources={"metadata": {"path": directory}},
        )
        output_path = api.load_config(config).output.path
        client.execute(
            env=os.environ | {"SEMGEN_CONFIG": str(config), "SEMGEN_OUTPUT": output_path}
        )
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # The libraries' logs go to stderr.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    text = nbformat.writes(notebook).replace(f"{os.path.realpath(directory)}/", "")
    return nbformat.reads(text.replace(str(config.parent), "../semgen-demo"), as_version=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demo", type=Path, help="a directory in which `semgen demo` has run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        demo_directory = (options.demo or Path(temporary_directory)).resolve()
        if not options.demo:
            with api.start_session() as spark:
                run_demo(spark, demo_directory)
        for path in sorted(DIRECTORY.glob("*.ipynb")):
            nbformat.write(execute_notebook(path, demo_directory / "semgen.yaml"), path)


if __name__ == "__main__":
    main()
