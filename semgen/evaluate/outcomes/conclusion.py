"""Turns the comparisons of `monitor` into sentences that end in an action."""

from collections.abc import Mapping, Sequence

from semgen.evaluate.outcomes.comparison import LOSS_ACTION, RecallComparison, Result

CAVEAT = (
    "Clicks depend on what was shown: a list that users saw has an advantage over one that they "
    "didn't see, such as the default list. Only pools that were shown to a random split of the "
    "users measure each other's effect."
)

_MAX_FINDINGS_PER_KIND = 4
_MORE_USERS_ACTION = "Give the pool more users, or judge its settings with `semgen evaluate`."
_DEFAULT_LIST_ACTIONS: dict[Result, str] = {
    "worse": LOSS_ACTION,
    "unclear": "Compare it with the baselines in `semgen evaluate` before you rely on it.",
    "too_few_users": _MORE_USERS_ACTION,
    "better": "No action is needed.",
}
_CONTROL_ACTIONS: dict[Result, str] = {
    "better": "If the users were split at random, adopt the settings of {pool}.",
    "worse": "If the users were split at random, keep the settings of {control}.",
    "unclear": "Keep {control}, or add users if a difference in this interval matters.",
    "too_few_users": _MORE_USERS_ACTION,
    "not_comparable": "",  # Its sentence has the remedy.
}
_PAIRED_ACTION = (
    "The pools have the same users, so the one that was shown has an advantage. To decide, split "
    "the users with pools.{pool}.users and pools.{control}.users."
)


def describe_finding(comparison: RecallComparison) -> str:
    """Return the sentence of `comparison`, followed by the action that it calls for."""
    if comparison.control is None:
        action = _DEFAULT_LIST_ACTIONS[comparison.result]
    elif comparison.is_paired and comparison.result in ("better", "worse"):
        action = _PAIRED_ACTION
    else:
        action = _CONTROL_ACTIONS[comparison.result]
    action = action.format(pool=comparison.pool, control=comparison.control)
    return f"{comparison.sentence} {action}".rstrip()


def build_conclusion(
    falls: Mapping[str, str],
    default_lists: Mapping[str, RecallComparison],
    comparisons: Sequence[RecallComparison],
) -> list[str]:
    """Return the most urgent of `falls`, `comparisons` and `default_lists`, as paragraphs."""
    by_control = sorted(comparisons, key=lambda entry: list(_CONTROL_ACTIONS).index(entry.result))
    # A fall on the last date adds nothing to a loss over the period, nor a win to a fall.
    losing_pools = {pool for pool, entry in default_lists.items() if entry.result == "worse"}
    new_falls = {pool: text for pool, text in falls.items() if pool not in losing_pools}
    small_pools = {entry.pool for entry in comparisons if entry.result == "too_few_users"}
    by_default_list = sorted(
        (
            entry
            for pool, entry in default_lists.items()
            if pool not in new_falls and not (pool in small_pools and entry.low is None)
        ),
        key=lambda entry: list(_DEFAULT_LIST_ACTIONS).index(entry.result),
    )
    winners = [entry.pool for entry in by_default_list if entry.result == "better"]
    summaries = []
    if len(winners) > 1:
        by_default_list = [entry for entry in by_default_list if entry.result != "better"]
        subject = f"{len(winners):,} pools"
        if len(winners) <= _MAX_FINDINGS_PER_KIND:
            subject = f"Pools {', '.join(winners[:-1])} and {winners[-1]}"
        summaries.append(f"{subject} beat their default lists, which needs no action.")
    kinds = (
        list(new_falls.values()),
        [describe_finding(entry) for entry in by_control],
        [describe_finding(entry) for entry in by_default_list],
        summaries,
    )
    paragraphs = [text for findings in kinds for text in findings[:_MAX_FINDINGS_PER_KIND]]
    if omitted_count := sum(map(len, kinds)) - len(paragraphs):
        paragraphs.append(
            f"The pools' sections of the report have {omitted_count:,} more findings."
        )
    return paragraphs
