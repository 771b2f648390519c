"""The limits of the checks."""

from typing import Annotated

from pydantic import Field

from semgen.config.values import Days, Section, Text

Share = Annotated[float, Field(ge=0, le=1)]


class ChecksConfig(Section):
    min_last_day_share: Share = Field(
        default=0.4,
        description="The check `last_day_arrived` fails if the last day has under this share of "
        "the usual clicks: the median of the previous 28 days, or of the same weekday among them "
        "if that is lower.",
    )
    max_dropped_share: Share = Field(
        default=0.1,
        description="The check `few_rows_dropped` fails if over this share of the clicks read "
        "can't be used, or over twice this share of a new day's clicks.",
    )
    min_history_share: Share = Field(
        default=0.5,
        description="The checks `history_intact` and `users_retained` fail if under this share of "
        "the served date's clicks or user IDs remain in the source.",
    )
    max_user_share: Share | None = Field(
        default=0.1,
        description="A user with over this share of the clicks, or over 2,000 a day, is a "
        "placeholder or a bot if they also have over 200 clicks and 30 times the median user's. "
        "They keep their own list, but count for no popularity, trend, training or evaluation. "
        "With null, every user counts.",
    )
    min_items_share: Share = Field(
        default=0.5,
        description="The check `catalogue_intact` fails if the available items with a SID are "
        "under this share of their peak in the last 28 days of served dates.",
    )
    max_incomplete_share: Share = Field(
        default=0,
        description="The checks `every_user_has_a_list` and `lists_full` fail if over this share "
        "of a pool's users have no list, or one that is shorter than the eligible items allow.",
    )
    max_unknown_code_share: Share = Field(
        default=0.05,
        description="The check `few_unknown_codes` fails if more than one item, and over this "
        "share of the available items, have a code that the model lacks. Fewer such items are "
        "left out and counted.",
    )
    max_model_age_days: Days | None = Field(
        default=45,
        description="The check `model_recent` fails if the model is older than this on the run's "
        "date. The age counts from the last `train` that promoted the version, or whose new model "
        "lost to it. With null, there is no limit.",
    )
    drift_share: float = Field(
        default=0.25,
        ge=0,
        description="A measure in `runs.measures` that has changed by over this share since the "
        "previous served date is listed in `runs.warnings`. Drift never stops a run.",
    )
    override: tuple[Text, ...] = Field(
        default=(),
        description="The command continues if one of these checks fails, and records that in "
        "`runs.overridden_checks`. `--override` adds a name for one run. Only some checks can be "
        "overridden.",
    )
