"""The checks of the models that serve a run."""

from collections.abc import Mapping

from semgen.errors import RefusedError


def is_model_recent(age_days: int, max_age_days: int | None) -> bool:
    """Return whether `age_days` is within `max_age_days`. None is no limit."""
    return max_age_days is None or age_days <= max_age_days


def check_model_recent(age_days_by_model: Mapping[str, int], max_age_days: int | None) -> None:
    """Refuse if an age in `age_days_by_model` exceeds `max_age_days`, unless that is None."""
    for name, age_days in age_days_by_model.items():
        if not is_model_recent(age_days, max_age_days):
            raise RefusedError(
                f"Model {name} is {age_days} days old on the run's date; "
                f"checks.max_model_age_days={max_age_days}.\nRun `semgen train` with the same "
                "--date. To use this model anyway, add --override model_recent."
            )


def check_few_unknown_codes(unknown_count: int, item_count: int, max_share: float) -> None:
    """Refuse if `unknown_count`, of `item_count` available items, is over `max_share` of them.

    So that a small shop isn't refused, one item is allowed unless `max_share` is 0.
    """
    if unknown_count > max(max_share * item_count, 1 if max_share else 0):
        raise RefusedError(
            f"{unknown_count:,} of {item_count:,} available items have a code beyond the model's; "
            f"checks.max_unknown_code_share={max_share}.\nUse `semgen train` with the same --date "
            "to retrain. To leave them out, add --override few_unknown_codes."
        )
