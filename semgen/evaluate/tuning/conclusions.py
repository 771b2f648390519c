"""States the result of `tune` in plain words: the recommendation, then its evidence, one a line."""

import itertools

from semgen.evaluate.tuning.boost import BoostGoal, BoostTuning
from semgen.evaluate.tuning.sweep import describe_setting
from semgen.evaluate.tuning.tuner import Confirmation, Tuning

_NO_RECOMMENDATION = "No setting is recommended"
_MORE_USERS = "raise evaluate.days to test on more users"


def describe_tuning(tuning: Tuning | BoostTuning) -> str:
    """Return the conclusion of `tuning`. Only a confirmed setting is recommended."""
    if isinstance(tuning, BoostTuning):
        return "\n".join(_describe_boost(tuning))
    return "\n".join(_describe_sweep(tuning))


def format_measure(goal: BoostGoal, value: float) -> str:
    """Format `value`, a share or a mean according to `goal`."""
    if goal.measure == "share":
        return f"{value:.1%}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def describe_measure(goal: BoostGoal) -> str:
    """Name the quantity that `goal` sets."""
    if goal.measure == "mean":
        return f"mean {goal.column} in the top {goal.k}"
    return f"share of items with {goal.share_of or goal.column} in the top {goal.k}"


def _describe_sweep(tuning: Tuning) -> list[str]:
    goal, sweep, verdict = tuning.goal, tuning.sweep, tuning.verdict
    if tuning.chosen is None or tuning.confirmation is None:
        return _describe_no_selection(tuning)
    chosen, baseline = tuning.confirmation
    setting = describe_setting(tuning.chosen + sweep.fixed_controls)
    evidence = (
        f"On {_describe_users(tuning.confirmation)}, {goal.metric_title} is "
        f"{chosen.values[goal.metric]:.3f}, against {baseline.values[goal.metric]:.3f} at "
        f"{sweep.baseline_title} ({goal.direction}). "
        f"{_describe_recall(tuning.confirmation, goal.k)}"
    )
    if verdict == "confirmed":
        result = "meets the target" if goal.target else f"{goal.benefit} within the budget"
        return [f"Use {setting} for pool {sweep.pool}. It {result}.", evidence]
    if goal.target is not None:
        cause, remedy = f"it missed the target of {goal.target:g}", "set a slightly higher target"
    elif not goal.has_clear_gain(chosen, baseline):
        cause, remedy = f"it did not clearly improve {goal.metric_title}", "raise the budget"
    else:
        floors = goal.compute_metric_floors(baseline)
        losses = [
            f"{1 - chosen.values[name] / baseline.values[name]:.1%} of "
            f"{goal.describe_budgeted_metric(name)} "
            f"(budget {1 - floor / baseline.values[name]:.1%})"
            for name, floor in floors.items()
            if chosen.values[name] < floor
        ]
        cause, remedy = f"it lost {' and '.join(losses)}", "raise the budget"
    action = f"The miss may be chance: {_MORE_USERS}, or" if verdict == "uncertain" else "To retry,"
    return [
        f"{_NO_RECOMMENDATION}. The best candidate was {setting}, but on other users {cause}.",
        evidence,
        f"{action} {remedy}.",
    ]


def _describe_no_selection(tuning: Tuning) -> list[str]:
    goal, sweep = tuning.goal, tuning.sweep
    if goal.target is not None:
        maximum = max(scores.values[goal.metric] for scores in tuning.frontier.values())
        return [
            f"{_NO_RECOMMENDATION}. None reaches a {goal.metric_title} of {goal.target:g}: "
            f"the highest is {maximum:.3f}.",
            f"Lower the target, or raise pools.{sweep.pool}.beam.",
        ]
    controls = sweep.fixed_controls
    condition = f", while the pool keeps {describe_setting(controls)}" if controls else ""
    has_gain = any(goal.is_improved(scores, tuning.baseline) for scores in tuning.frontier.values())
    if not has_gain:
        return [
            f"{_NO_RECOMMENDATION}. None {goal.benefit} compared with "
            f"{sweep.baseline_title}{condition}."
        ]
    return [
        f"{_NO_RECOMMENDATION}. Each one that {goal.benefit} loses more than the budget allows, "
        f"compared with {sweep.baseline_title}{condition}.",
        "Raise the budget, or try weaker settings with --values.",
    ]


def _describe_boost(tuning: BoostTuning) -> list[str]:
    goal, weight, verdict = tuning.goal, tuning.weight, tuning.verdict
    if weight is None or tuning.confirmation is None:
        return _describe_unreachable_target(tuning)
    chosen, unboosted = (
        format_measure(goal, scores.values[goal.metric])
        if goal.metric in scores.estimates
        else "undefined"
        for scores in tuning.confirmation
    )
    target = format_measure(goal, goal.target)
    low, high = (format_measure(goal, goal.target + sign * tuning.tolerance) for sign in (-1, 1))
    evidence = (
        f"On {_describe_users(tuning.confirmation)}, the {describe_measure(goal)} is {chosen}"
    )
    if weight:
        recall = _describe_recall(tuning.confirmation, goal.k)
        evidence += f", against {unboosted} without the boost. {recall}"
    else:
        evidence += " without the boost."
    if verdict == "confirmed":
        recommendation = (
            f"Use a weight of {weight:g} for {goal.column} in pool {tuning.pool_name}."
            if weight
            else f"Pool {tuning.pool_name} needs no boost of {goal.column}."
        )
        return [f"{recommendation} It meets the target of {target} ({low} to {high}).", evidence]
    chance = "The miss may be chance" if verdict == "uncertain" else "The two halves differ"
    return [
        f"No weight is recommended. The best candidate was {weight:g}, but on other users it "
        f"missed the target of {target} ({low} to {high}).",
        evidence,
        f"{chance}: {_MORE_USERS}.",
    ]


def _describe_unreachable_target(tuning: BoostTuning) -> list[str]:
    goal = tuning.goal
    values = {
        weight: scores.values[goal.metric]
        for weight, scores in tuning.frontier.items()
        if goal.metric in scores.estimates
    }
    opening = (
        f"No weight of {goal.column} reaches the target of {format_measure(goal, goal.target)}. "
        f"The {describe_measure(goal)}"
    )
    for (low, low_value), (high, high_value) in itertools.pairwise(values.items()):
        if (low_value - goal.target) * (high_value - goal.target) < 0:
            return [
                f"{opening} jumps from {format_measure(goal, low_value)} at weight {low:g} to "
                f"{format_measure(goal, high_value)} at weight {high:g}.",
                "Choose one of these as the target, or raise --k.",
            ]
    weight = min(values, key=lambda weight: (abs(values[weight] - goal.target), abs(weight)))
    return [
        f"{opening} gets no closer than {format_measure(goal, values[weight])}, "
        f"at weight {weight:g}.",
        f"Choose a target between that and {format_measure(goal, values[0])}, which the pool has "
        "without the boost.",
    ]


def _describe_users(confirmation: Confirmation) -> str:
    count = confirmation.chosen.user_count
    return f"{count:,} {'user' if count == 1 else 'users'} who took no part in the choice"


def _describe_recall(confirmation: Confirmation, k: int) -> str:
    chosen, baseline = (scores.estimates[f"recall_at_{k}"] for scores in confirmation)
    if chosen.value == baseline.value:
        return f"Recall@{k} stays at {chosen.value:.4f}."
    difference = chosen.compare_with(baseline)
    verb = "rises" if difference.difference > 0 else "falls"
    change = f"Recall@{k} {verb} from {baseline.value:.4f} to {chosen.value:.4f}"
    if not baseline.value:
        return f"{change}."
    return (
        f"{change} ({difference.difference / baseline.value:+.1%}; 95% interval "
        f"{difference.low / baseline.value:+.1%} to {difference.high / baseline.value:+.1%})."
    )
