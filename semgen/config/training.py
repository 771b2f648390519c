"""The settings of `train`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from semgen.config.values import Days, Section


class TrainConfig(Section):
    objective: Literal["auto", "next_days", "next_click"] = Field(
        default="auto",
        description="What the backbone predicts: the user's items in the next `horizon_days`, or "
        "their next click. `auto` chooses `next_days` if the clicks span at least two horizons. "
        "Set `next_click` if the times give only an order.",
    )
    horizon_days: Days | None = Field(
        default=None,
        description="The number of days that a `next_days` backbone predicts. The default is "
        "`evaluate.days`.",
    )
    max_minutes: float = Field(
        default=15,
        gt=0,
        description="The time limit for training each backbone. Training stops earlier once "
        "validation stops improving.",
    )
    max_steps: int | None = Field(
        default=None,
        ge=1,
        description="The limit on optimizer steps for each backbone. With it, training on a CPU "
        "is repeatable, unless `max_minutes` ends it first.",
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**31,
        description="The random seed of the weights. It doesn't change which users are sampled.",
    )
    history_length: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        description="The number of a user's latest clicks that the backbone reads. The default is "
        "400 under `next_days`, and 50 under `next_click`.",
    )
    max_clicks: int = Field(
        default=20_000_000,
        ge=1000,
        description="The approximate limit on the clicks that the driver holds in memory. Beyond "
        "it, whole users are sampled. It doesn't limit `workers`.",
    )
    max_embedded_items: int = Field(
        default=100_000,
        ge=0,
        description="The number of most-clicked items that get an embedding of their own. The "
        "backbone knows the others, and new items, by their codes.",
    )
    validation_users: int | None = Field(
        default=None,
        ge=1,
        description="The number of users that training validates on. The default is 2,000 under "
        "`next_days`, and otherwise 20% of the users, up to 4,000.",
    )
    continue_from_champion: bool = Field(
        default=False,
        description="Whether training starts from the weights of the model in service. If there "
        "is no built-in model of the same objective that fits the SIDs, it starts from random "
        "weights, with a warning. `evaluate` and `tune` ignore it.",
    )
    workers: int | None = Field(
        default=None,
        ge=0,
        le=1024,
        description="The number of Spark tasks that train together on all the clicks, or 0 to "
        "train on the driver's sample. By default the driver trains, unless only the executors "
        "have GPUs.",
    )

    def get_history_length(self, *, is_next_days: bool) -> int:
        """Return `history_length`, or the default of the objective: baskets need long histories."""
        return self.history_length or (400 if is_next_days else 50)
