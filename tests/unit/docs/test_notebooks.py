"""The committed notebooks. `./do notebooks` executes them."""

import re

import nbformat
import pytest

from tools.notebooks import DIRECTORY


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_committed_with_its_outputs_and_no_absolute_path(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert {output.output_type for output in outputs} >= {"execute_result"}
    assert "error" not in {output.output_type for output in outputs}
    texts = [output.get("text") or output.data["text/plain"] for output in outputs]
    assert re.findall(r"(?<![\w.])/\w+/\S+", "\n".join(texts)) == []
