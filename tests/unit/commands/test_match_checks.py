"""The detection of several match values in one text."""

import pytest

from semgen.commands.steps.match_checks import find_delimited_value


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["7", "7|8", "8"], "7|8"),
        (["7", "7.0;8.0", "8"], "7.0;8.0"),
        (["north", "north, south", "south"], "north, south"),
        (["Paris", "Paris, TX"], None),
        (["7", "8", "|"], None),
    ],
)
def test_a_value_is_delimited_if_each_part_is_also_a_value(values, expected):
    assert find_delimited_value(values) == expected
