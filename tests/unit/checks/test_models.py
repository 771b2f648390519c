import pytest

from semgen.checks.models import check_few_unknown_codes, check_model_recent
from semgen.errors import RefusedError


def test_the_model_age_limit_is_inclusive_and_can_be_disabled():
    check_model_recent({"semgen": 45, "semgen-masked": -3}, 45)
    check_model_recent({"semgen": 400}, None)
    with pytest.raises(RefusedError, match=r"semgen-masked is 46 days old.*\n.*model_recent"):
        check_model_recent({"semgen": 0, "semgen-masked": 46}, 45)


@pytest.mark.parametrize(
    ("item_count", "max_share", "max_count"), [(1000, 0.05, 50), (10, 0.05, 1), (1000, 0, 0)]
)
def test_unknown_codes_are_allowed_up_to_the_limit(item_count, max_share, max_count):
    check_few_unknown_codes(max_count, item_count, max_share)
    with pytest.raises(RefusedError, match=f"{max_count + 1} of {item_count:,} available items"):
        check_few_unknown_codes(max_count + 1, item_count, max_share)
