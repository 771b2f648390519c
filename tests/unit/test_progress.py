import logging
from contextlib import contextmanager
from queue import SimpleQueue

import pytest

from semgen import progress
from semgen.progress import (
    LogDisplay,
    ProgressEstimator,
    ProgressState,
    format_duration,
    iterate_with_progress,
    track_progress,
)


class QueueDisplay:
    interval_seconds = 0.001

    def __init__(self):
        self.states, self.open_titles = SimpleQueue(), []

    @contextmanager
    def open_task(self, title):
        self.open_titles.append(title)
        try:
            yield self.states.put
        finally:
            self.open_titles.remove(title)

    def wait_for_text(self, prefix):
        return any(self.states.get(timeout=30).text.startswith(prefix) for _ in range(10_000))


def test_the_estimate_follows_the_rate_at_the_last_increase():
    estimator = ProgressEstimator("users", total=4000)
    assert estimator.estimate_state(0, 5) == ProgressState("4,000 users, 0:05 elapsed", None)
    assert estimator.estimate_state(1000, 20) == ProgressState(
        "1,000 of 4,000 users, 50/s, 0:20 elapsed, about 1:00 left", 0.25
    )
    assert estimator.estimate_state(1000, 40) == ProgressState(
        "1,000 of 4,000 users, 50/s, 0:40 elapsed, about 0:40 left", 0.5
    )


def test_an_expired_estimate_is_left_out_and_a_retry_cannot_exceed_the_total():
    estimator = ProgressEstimator("users", total=100)
    estimator.estimate_state(50, 100)
    assert estimator.estimate_state(50, 300) == ProgressState(
        "50 of 100 users, 0.5/s, 5:00 elapsed", 0.5
    )
    assert estimator.estimate_state(130, 400).text == "100 of 100 users, 0.25/s, 6:40 elapsed"


@pytest.mark.parametrize(("total", "expected"), [(None, "14:00"), (10**6, "14:00"), (1200, "1:00")])
def test_the_earlier_limit_bounds_a_training(total, expected):
    state = ProgressEstimator("steps", total, max_seconds=900).estimate_state(600, 60)
    assert state.text.endswith(f"steps, 10/s, 1:00 elapsed, at most {expected} left")


def test_durations():
    expected = ["0:00", "1:00", "10:05", "1:00:00", "10:00:00"]
    assert list(map(format_duration, (0, 59.6, 605, 3600, 36_000))) == expected


def test_a_loop_reports_while_a_step_runs_and_ends_on_an_error(monkeypatch):
    monkeypatch.setattr(progress, "_display", display := QueueDisplay())

    def fail_in_third_step():
        for value in iterate_with_progress("abcd", "Fitting", "levels"):
            if value == "c":
                assert display.open_titles == ["Fitting"]
                assert display.wait_for_text("2 of 4 levels")
                raise KeyError(value)

    with pytest.raises(KeyError):
        fail_in_third_step()
    assert display.open_titles == []


def test_a_log_display_logs_each_state(monkeypatch, caplog):
    monkeypatch.setattr(progress, "_display", LogDisplay(0.001))
    monkeypatch.setattr(logging.getLogger("semgen"), "propagate", True)
    calls = SimpleQueue()
    with (
        caplog.at_level(logging.INFO, "semgen"),
        track_progress("Training", "steps", lambda: calls.put(None) or 7),
    ):
        for _ in range(3):
            calls.get(timeout=30)
    assert caplog.messages[-1].startswith("Training: 7 steps, ")
