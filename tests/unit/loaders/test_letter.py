import pytest

from semgen.errors import InputError
from semgen.loaders.letter import load_letter
from tests.support.datasets import INDEX, INTER, write_file


@pytest.mark.parametrize(
    ("inter", "index", "message"),
    [
        (INDEX, INTER, "Can't use .*index at '0'.*\nGive a file of the form"),
        ('{"0": [1', INDEX, "Invalid JSON"),
        ({"0": [2, 3]}, INDEX, "such as '3', are not in"),
        ({}, INDEX, "no clicks"),
    ],
)
def test_invalid_letter_files_are_rejected(tmp_path, inter, index, message):
    with pytest.raises(InputError, match=message):
        load_letter(
            write_file(tmp_path, "inter", inter), write_file(tmp_path, "index", index), tmp_path
        )
    assert not list(tmp_path.glob("*.parquet"))
