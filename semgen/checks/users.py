"""The checks that the user IDs identify the same users as before."""

import datetime as dt
from dataclasses import dataclass

from semgen.errors import RefusedError

_MIN_SINGLE_USER_CLICKS = 200
_MIN_DAY_CLICKS, _MIN_REFERENCE_USERS, _CONCENTRATION_RATIO = 20, 8, 5
_MIN_RETURNING_USERS, _MIN_RETURNING_RATIO = 30, 0.1


@dataclass(frozen=True)
class DayActivity:
    date: dt.date
    click_count: int
    user_count: int
    returning_user_count: int  # those with a click on an earlier day


def check_users_plausible(
    user_count: int, click_count: int, last_day: DayActivity, reference_day: DayActivity
) -> None:
    """Refuse if `click_count` clicks have a `user_count` of 1, or `last_day` has unusual users.

    They are unusual if, compared with `reference_day`, a few users made all the clicks, or there
    are about as many users and almost none of them is known.
    """
    remedy = (
        "\nFix the user IDs of the clicks. If they are correct, add --override users_plausible."
    )
    if user_count == 1 and click_count > _MIN_SINGLE_USER_CLICKS:
        raise RefusedError(f"All {click_count:,} clicks have the same user ID.{remedy}")
    # The user counts include outliers, whose clicks are not counted.
    reference_user_count = min(reference_day.user_count, reference_day.click_count)
    if last_day.click_count < _MIN_DAY_CLICKS or reference_user_count < _MIN_REFERENCE_USERS:
        return
    user_ratio = last_day.user_count / reference_day.user_count
    click_ratio = last_day.click_count / reference_day.click_count
    if _CONCENTRATION_RATIO * user_ratio < min(click_ratio, 1):
        raise RefusedError(
            f"The {last_day.click_count:,} clicks of {last_day.date} are from "
            f"{last_day.user_count:,} users; {reference_day.date} had "
            f"{reference_day.click_count:,} from {reference_day.user_count:,}.{remedy}"
        )
    expected_count = reference_day.returning_user_count * min(user_ratio, 1)
    if (
        user_ratio > 0.5
        and expected_count >= _MIN_RETURNING_USERS
        and last_day.returning_user_count < _MIN_RETURNING_RATIO * expected_count
    ):
        raise RefusedError(
            f"{last_day.returning_user_count:,} of the {last_day.user_count:,} users of "
            f"{last_day.date} have an earlier click, where about {expected_count:,.0f} are "
            f"usual.{remedy}"
        )


def check_users_retained(
    shared_count: int, expected_count: int, served_date: dt.date, min_share: float
) -> None:
    """Refuse if `shared_count` is under `min_share` of the `expected_count` of `served_date`."""
    if shared_count < min_share * expected_count:
        raise RefusedError(
            f"{shared_count / expected_count:.0%} of the user IDs of {served_date} are still in "
            f"the clicks; checks.min_history_share={min_share:g}.\nFix the user IDs. If they did "
            "change, add --override users_retained."
        )
