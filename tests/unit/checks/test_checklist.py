"""Which errors make a guard record its check as failed."""

import pytest

from semgen.checks.checklist import Checklist
from semgen.errors import FullDiskError, InputError, RefusedError


class MissingError(InputError):
    pass


@pytest.mark.parametrize(
    ("error_type", "expected"),
    [
        (RefusedError, {"model_before_cutoff": False}),
        (MissingError, {"model_before_cutoff": False}),
        (InputError, {}),
        (FullDiskError, {}),
        (RuntimeError, {}),
        (KeyboardInterrupt, {}),
    ],
)
def test_only_a_checks_own_errors_are_recorded_as_its_failure(error_type, expected):
    checklist = Checklist((), {}, [])
    with pytest.raises(error_type), checklist.guard("model_before_cutoff", MissingError):
        raise error_type
    assert checklist.outcomes == expected


def test_a_check_in_progress_is_not_recorded():
    # A run writes its row inside this guard, and the row remains if the run is killed.
    checklist = Checklist((), {}, [])
    with checklist.guard("latest_attempt"):
        assert checklist.outcomes == {}
    assert checklist.outcomes == {"latest_attempt": True}
