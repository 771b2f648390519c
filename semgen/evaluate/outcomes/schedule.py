"""Selects the dates that a run scores, from counts that it already has."""

import datetime as dt
import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from semgen.checks.history import PastRun
from semgen.config import Config
from semgen.sources.clicks import ClickLog
from semgen.warehouse.pool_metrics import InputState
from semgen.warehouse.tables import CANDIDATES

# These bound a run's work, however long the history is.
WATCHED_DATE_COUNT = 28
MAX_DATES_PER_RUN = 7


def compute_input_states(
    config: Config, run_date: dt.date, runs: Sequence[PastRun], clicks: ClickLog
) -> dict[dt.date, InputState]:
    """Return the state of each date that the run for `run_date` watches, latest first.

    Of the dates that `runs` published and whose window `clicks` covers, those are the
    `WATCHED_DATE_COUNT` latest, and as many that were written last, which includes backfills.
    """
    days = config.evaluate.days
    # `lookback_days` or the source's own retention may have cut off the first day.
    first_click_date = min(clicks.daily_counts)
    published_dates = {run.run_date for run in runs if _has_user_lists(run)}
    runs_by_date = defaultdict(list)
    for run in reversed(runs):
        date = run.run_date
        if date in published_dates and first_click_date < date and (run_date - date).days >= days:
            runs_by_date[date].append((run.run_id, run.is_finished, run.has_stored_lists))
    last_written = list(runs_by_date)[:WATCHED_DATE_COUNT]
    latest = sorted(runs_by_date)[-WATCHED_DATE_COUNT:]

    settings = (days, sorted(config.evaluate.ks), config.timezone, config.clicks.events)
    states = {}
    for date in sorted({*last_written, *latest}, reverse=True):
        window = [date + dt.timedelta(days=offset) for offset in range(days)]
        usable_count, dropped_count = (
            sum(counts.get(day, 0) for day in window)
            for counts in (clicks.ordinary_daily_counts, clicks.daily_dropped_counts)
        )
        inputs = (settings, runs_by_date[date], usable_count + dropped_count)
        digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()
        states[date] = InputState(digest[:16], usable_count)
    return states


def list_stale_dates(
    current: Mapping[dt.date, InputState], stored: Mapping[dt.date, InputState]
) -> list[dt.date]:
    """Return the dates of `current` whose `stored` state is missing or outdated, in order.

    Deleting an item from the items table turns its clicks into dropped rows, which is no reason to
    score a date again. Adding one turns dropped rows into usable clicks, which is.
    """
    return [
        date
        for date, state in current.items()
        if date not in stored
        or stored[date].input_key != state.input_key
        or stored[date].click_count < state.click_count
    ]


def _has_user_lists(run: PastRun) -> bool:
    prefix = f"{CANDIDATES.name}."
    return any(count for key, count in run.row_counts.items() if key.startswith(prefix))
