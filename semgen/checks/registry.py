"""Every check that a run can record, in the order that `run` makes them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from semgen.checks import external_model, inputs, lists, models, statistics, users, volume
from semgen.errors import InputError


@dataclass(frozen=True)
class CheckSpec:
    """A check, by its `name` in `runs.checks` and in `--override`.

    `function` takes measured values and raises if they fail. A check without one is a guard: it
    passes if an operation, such as reading the sources, completes.
    """

    name: str
    function: Callable[..., None] | None = None
    is_overridable: bool = False
    failure: str = ""  # when it fails, for the checks reference
    exit_codes: str = "3"  # of a command that it stops, for the same reference


CHECKS = (
    CheckSpec(
        "model_before_cutoff",
        failure="There is no model (exit code 2), or every model has seen clicks from the run's "
        "date or later.",
        exit_codes="2 or 3",
    ),
    CheckSpec(
        "model_recent",
        models.check_model_recent,
        is_overridable=True,
        failure="The model is over `checks.max_model_age_days` old on the run's date.",
    ),
    CheckSpec(
        "inputs_readable",
        failure="A source or column is missing, an event type is misspelled, an item ID is "
        "repeated, or SIDs are malformed.",
        exit_codes="2",
    ),
    CheckSpec(
        "id_types_unchanged",
        inputs.check_id_types_unchanged,
        failure="An ID column's type differs from that in the output tables.",
        exit_codes="2",
    ),
    CheckSpec(
        "stats_reusable",
        statistics.check_stats_reusable,
        is_overridable=True,
        failure="For `recall`: the statistics were made under an override and rolled back, or the "
        "sources now have 1.5 times the items, a restored column, or a click count that "
        "differs by that factor.",
    ),
    CheckSpec(
        "few_rows_dropped",
        inputs.check_few_rows_dropped,
        is_overridable=True,
        failure="Over `checks.max_dropped_share` of the clicks can't be used, or twice that share "
        "of a new day's. Rows with no readable time count against all the rows scanned.",
    ),
    CheckSpec(
        "clicks_in_window",
        inputs.check_clicks_in_window,
        failure="No click falls in `pcp.popularity_days`.",
        exit_codes="2",
    ),
    CheckSpec(
        "last_day_arrived",
        volume.check_last_day_arrived,
        is_overridable=True,
        failure="The last day has under `checks.min_last_day_share` of the usual clicks, or the "
        "last 2 to 60 days all have under a quarter of that.",
    ),
    CheckSpec(
        "recent_days_arrived",
        volume.check_recent_days_arrived,
        is_overridable=True,
        failure="Almost empty new days, within any 8 days, lack over 3.5 usual days of clicks.",
    ),
    CheckSpec(
        "days_loaded_once",
        volume.check_days_loaded_once,
        is_overridable=True,
        failure="A new day's share of duplicated clicks is 40 points above the earlier days'.",
    ),
    CheckSpec(
        "users_plausible",
        users.check_users_plausible,
        is_overridable=True,
        failure="All clicks have one user ID, a few users made the last day's clicks, or almost "
        "none of its users is known.",
    ),
    CheckSpec(
        "history_intact",
        inputs.check_history_intact,
        is_overridable=True,
        failure="The source has under `checks.min_history_share` of the clicks that the served "
        "run read, in all or in its last 1, 7 or 28 days. Erased users' clicks are "
        "allowed for.",
    ),
    CheckSpec(
        "users_retained",
        users.check_users_retained,
        is_overridable=True,
        failure="Under `checks.min_history_share` of the served date's user IDs remain.",
    ),
    CheckSpec(
        "columns_intact",
        inputs.check_columns_intact,
        is_overridable=True,
        failure="An optional column that the served run used, such as `available`, is missing or "
        "has lost half of its values.",
    ),
    CheckSpec(
        "items_have_sids",
        failure="semgen builds the SIDs, and has none for the date.",
        exit_codes="2 or 3",
    ),
    CheckSpec(
        "items_available",
        statistics.check_items_available,
        failure="No item with a SID is available.",
    ),
    CheckSpec(
        "catalogue_intact",
        statistics.check_catalogue_intact,
        is_overridable=True,
        failure="The available items with a SID are under `checks.min_items_share` of their peak "
        "in the last 28 days of served dates.",
    ),
    CheckSpec(
        "stats_current",
        statistics.check_stats_current,
        failure="For `recall`: the date's statistics are missing, unfinished, or from other "
        "settings or reader options. Credentials may change.",
        exit_codes="2",
    ),
    CheckSpec(
        "model_fits_items",
        failure="An item's SID has changed since training, or a pool has no item.",
    ),
    CheckSpec(
        "few_unknown_codes",
        models.check_few_unknown_codes,
        is_overridable=True,
        failure="More than one item, and over `checks.max_unknown_code_share` of them, have a "
        "code that the model lacks.",
    ),
    CheckSpec(
        "finite_logits",
        failure="The model returns NaN or infinity.",
    ),
    CheckSpec(
        "every_user_has_a_list",
        lists.check_every_user_has_a_list,
        is_overridable=True,
        failure="Over `checks.max_incomplete_share` of a pool's users have no row.",
    ),
    CheckSpec(
        "lists_valid",
        lists.check_lists_valid,
        failure="A list has a repeated, excluded or ineligible item, or breaks a cap.",
    ),
    CheckSpec(
        "lists_full",
        lists.check_lists_full,
        is_overridable=True,
        failure="Over `checks.max_incomplete_share` of the lists are shorter than the eligible "
        "items allow.",
    ),
    CheckSpec(
        "users_decoded",
        lists.check_users_decoded,
        failure="No user is in any pool.",
    ),
    CheckSpec(
        "latest_attempt",
        failure="A run for the date that started later has already committed.",
    ),
    CheckSpec(
        "prompt_reproducible",
        external_model.check_prompt_reproducible,
        is_overridable=True,
        failure="For `train` with `model`: a slow tokenizer is not T5's, mT5's, Llama's, Gemma's, "
        "Qwen2's or GPT-2's without a prefix space, or was saved before transformers "
        "4.34, whose spacing around added tokens can change the prompt.",
    ),
    CheckSpec(
        "model_predicts_sids",
        external_model.check_model_predicts_sids,
        is_overridable=True,
        failure="For `train` with `model`: some level's tokens get under half of the whole "
        "softmax. Or no tokenizer names the IDs in `model.tokens`, and the model prefers "
        "an item's SID to random codes in under 75% of pairs.",
    ),
)


def validate_overrides(names: Iterable[str]) -> None:
    """Raise `InputError` unless all `names` are overridable checks."""
    overridable = [spec.name for spec in CHECKS if spec.is_overridable]
    for name in names:
        if name not in overridable:
            raise InputError(
                f"The config is not valid:\n  checks.override: '{name}' is not a check that can be "
                f"overridden. Choose from: {', '.join(overridable)}."
            )
