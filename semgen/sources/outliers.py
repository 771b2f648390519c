"""Identifies outlier users: placeholder IDs and bots, whose clicks would dominate everyone's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

type UserId = object  # of the source column's type

MIN_OUTLIER_CLICKS = 200
_MIN_RATIO_TO_MEDIAN = 30
_MAX_DAILY_CLICKS = 2000  # In a large shop, a bot has only a small share of the clicks.


@dataclass(frozen=True)
class ClickPeriod:
    """The usable clicks of the last `day_count` days before a cutoff."""

    day_count: int
    click_count: int
    top_users: Mapping[UserId, int]  # the click counts of the most active users, descending


@dataclass(frozen=True)
class Outlier:
    """A user who has `click_count` of the clicks of `period`."""

    user_id: UserId
    click_count: int
    period: ClickPeriod

    def format_warning(self) -> str:
        """Return the warning that names this user."""
        return (
            f"User '{str(self.user_id)[:80]}' has {self.click_count:,} of the "
            f"{self.period.click_count:,} clicks of the last {self.period.day_count:,} days, and "
            "is treated as a placeholder or a bot: these clicks count for no other user's list. "
            "To count them, set checks.max_user_share to null."
        )


def find_outliers(
    periods: Sequence[ClickPeriod], median_click_count: float, max_share: float
) -> list[Outlier]:
    """Return the users with over `max_share` of one of `periods`, or an implausible daily rate.

    An outlier also has many times `median_click_count`, that of a user's whole history, so the
    customers of a shop with few users are not outliers.
    """
    floor = max(MIN_OUTLIER_CLICKS, _MIN_RATIO_TO_MEDIAN * median_click_count)
    outliers: dict[UserId, Outlier] = {}
    for period in periods:
        remaining_count = period.click_count  # A larger outlier must not mask a smaller one.
        for user_id, count in period.top_users.items():
            limit = min(max_share * remaining_count, _MAX_DAILY_CLICKS * period.day_count)
            if count > max(floor, limit):
                outliers.setdefault(user_id, Outlier(user_id, count, period))
                remaining_count -= count
    return list(outliers.values())
