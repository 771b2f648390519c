"""Selects, from the earlier runs, the references that a run's inputs are compared with."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace

type DatedValue = tuple[dt.date, float]

ITEMS_MEASURE, USERS_MEASURE = "items", "users"
WINDOW_CLICKS_KEY = "clicks_in_user_window"  # in `runs.row_counts`: the sum of `user_alpha.clicks`
_EROSION_DAYS = 28


@dataclass(frozen=True)
class PastRun:
    """The columns of a row of `runs` that the checks read."""

    run_id: str
    run_date: dt.date
    command: str
    measures: dict[str, float]
    row_counts: dict[str, int]
    dropped_rows: dict[str, int]
    overridden_checks: list[str]
    is_finished: bool = True  # False if it was killed, was cancelled or failed
    # Whether `candidates` has its lists. Read only for a date with a rollback or an unfinished run.
    has_stored_lists: bool = False

    @property
    def has_statistics(self) -> bool:
        """Whether it computed statistics. Some rows of format 1 have no `ITEMS_MEASURE`."""
        return ITEMS_MEASURE in self.measures or USERS_MEASURE in self.measures


@dataclass(frozen=True)
class ErasedClicks:
    """What `erase` has left of the clicks that a run counted in its `window_days` user window."""

    window_days: int
    remaining_count: int
    erased_count: int | None  # None if it is unknown

    def compute_min_count(self, click_count: int, day_count: float) -> int:
        """Return the fewest clicks that remain of the run's `click_count` in `day_count` days."""
        if day_count >= self.window_days:
            return min(click_count, self.remaining_count)
        return 0 if self.erased_count is None else max(click_count - self.erased_count, 0)


class RunHistory:
    """The publications among `runs`, which are those with a commit, in order of their start.

    A publication is a `run`, or a `recall` combined with the run that wrote its statistics. One
    that is unfinished, or whose date was rolled back, counts only if it has stored lists. If no
    lists were ever published, consumers read the statistics, so each `stats` is a publication.
    """

    def __init__(self, runs: Sequence[PastRun]) -> None:
        self.runs = runs
        self.statistics_writers: dict[dt.date, PastRun] = {}
        self.rolled_back_run_ids: set[str] = set()
        has_lists = any(run.command != "stats" for run in runs)
        by_date: dict[dt.date, list[PastRun]] = {}
        for run in runs:
            if run.has_statistics:
                self.statistics_writers[run.run_date] = run
            writer = self.statistics_writers.get(run.run_date)
            if run.command == "rollback":
                earlier = by_date.get(run.run_date, [])
                self.rolled_back_run_ids |= {past.run_id for past in earlier}
                by_date[run.run_date] = [past for past in earlier if past.has_stored_lists]
            elif writer and (run.command != "stats" or not has_lists):
                self.rolled_back_run_ids.discard(writer.run_id)
                publication = replace(
                    writer,
                    measures=writer.measures | run.measures,
                    overridden_checks=[*writer.overridden_checks, *run.overridden_checks],
                    is_finished=run.is_finished,
                    has_stored_lists=run.has_stored_lists,
                )
                by_date.setdefault(run.run_date, []).append(publication)
        self._latest_first = [
            run
            for date in sorted(by_date, reverse=True)
            for run in reversed(by_date[date])
            if run.is_finished or run.has_stored_lists
        ]

    def list_served(self, until: dt.date) -> list[PastRun]:
        """Return the publications of the dates up to `until`, latest first."""
        return [run for run in self._latest_first if run.run_date <= until]

    def find_served(self, until: dt.date = dt.date.max) -> PastRun | None:
        """Return the publication that consumers get, among the dates up to `until`."""
        return next(iter(self.list_served(until)), None)

    def is_backfill(self, date: dt.date) -> bool:
        """Return whether consumers are served a date after `date`."""
        return bool(self._latest_first) and self._latest_first[0].run_date > date

    def find_last_override(self, check: str, until: dt.date) -> dt.date:
        """Return the latest served date up to `until` that overrode `check`, or `date.min`."""
        dates = (run.run_date for run in self._latest_first if check in run.overridden_checks)
        return next((date for date in dates if date <= until), dt.date.min)

    def find_reference(self, measure: str, check: str, date: dt.date) -> DatedValue | None:
        """Return the value of `measure` that `check` compares with in a run for `date`.

        It is the recent peak, so that small losses add up. A backfill may read the items table of
        its own date or today's, so it gets the lower of the two peaks.
        """
        peaks = (self._find_peak(measure, check, until) for until in (date, dt.date.max))
        return min(filter(None, peaks), key=lambda peak: peak[1], default=None)

    def select_measures_before(self, date: dt.date) -> dict[str, DatedValue]:
        """Return the latest served date and value of each measure before `date`."""
        return {
            name: (run.run_date, value)
            for run in reversed(self._latest_first)
            if run.run_date < date
            for name, value in run.measures.items()
        }

    def _find_peak(self, measure: str, check: str, until: dt.date) -> DatedValue | None:
        """The publications before an override of `check`, or without `measure`, don't count."""
        runs = self.list_served(until)
        values = []
        for run in runs:
            if (
                runs[0].run_date - run.run_date
            ).days > _EROSION_DAYS or measure not in run.measures:
                break
            values.append((run.run_date, run.measures[measure]))
            if check in run.overridden_checks:
                break
        return max(values, key=lambda value: value[1], default=None)
