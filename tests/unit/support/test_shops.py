"""The comparison that the invariance tests rely on must be able to fail."""

import pandas as pd
import pytest

from tests.support.shops import BIG_USER, assert_frames_close

EXPECTED = pd.DataFrame({"user_id": [BIG_USER], "alpha": [0.5]})


def test_a_difference_within_the_tolerance_passes():
    assert_frames_close(EXPECTED.assign(alpha=0.5 + 1e-13), EXPECTED, tolerance=1e-12)


@pytest.mark.parametrize(("column", "value"), [("alpha", 0.5 + 1e-11), ("user_id", BIG_USER - 1)])
def test_a_larger_difference_or_another_integer_fails(column, value):
    with pytest.raises(AssertionError, match=column):
        assert_frames_close(EXPECTED.assign(**{column: value}), EXPECTED, tolerance=1e-12)
