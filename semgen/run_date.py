"""The date that a run's lists are served on. Click windows end at its start."""

import datetime as dt
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from semgen.core.trend_schema import MICROS_PER_DAY as MICROS_PER_DAY
from semgen.errors import InputError


@dataclass(frozen=True)
class RunDate:
    """A calendar date in an IANA time zone."""

    date: dt.date
    timezone: str

    @classmethod
    def parse(cls, date: dt.date | str | None, timezone: str) -> RunDate:
        """Parse `date` (YYYY-MM-DD) in `timezone`. None means today."""
        if date is None:
            return cls(dt.datetime.now(ZoneInfo(timezone)).date(), timezone)
        try:
            return cls(dt.date.fromisoformat(str(date)), timezone)
        except ValueError:
            raise InputError(f"'{date}' is not a date. Give it as YYYY-MM-DD.") from None

    @classmethod
    def from_micros(cls, micros: int, timezone: str) -> RunDate:
        """Return the date in `timezone` at `micros` microseconds since the epoch."""
        return cls(
            dt.datetime.fromtimestamp(micros // 1_000_000, ZoneInfo(timezone)).date(), timezone
        )

    def require_not_future(self) -> None:
        """Raise `InputError` if the date is after today in its time zone."""
        if self.date > (today := self.parse(None, self.timezone).date):
            raise InputError(
                f"{self.date} is in the future: today is {today} in {self.timezone}. "
                "Check --date and timezone."
            )

    def add_days(self, days: int) -> RunDate:
        """Return the date `days` calendar days later."""
        return RunDate(self.date + dt.timedelta(days=days), self.timezone)

    @property
    def cutoff(self) -> dt.datetime:
        """The start of the date, in UTC."""
        return dt.datetime.combine(self.date, dt.time(), ZoneInfo(self.timezone)).astimezone(dt.UTC)

    @property
    def micros(self) -> int:
        """The cutoff in microseconds since the epoch, the internal unit of click times."""
        return int(self.cutoff.timestamp()) * 1_000_000
