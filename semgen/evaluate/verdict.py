"""Whether a pool beats the best baseline that needs no model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from semgen.evaluate.bootstrap import Estimate

Result = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Verdict:
    """The field names are keys of metrics.json."""

    result: Result  # unclear if the interval holds 0
    k: int
    users: int
    recall: float
    baseline: str  # the one with the highest Recall@k on these users
    baseline_recall: float
    difference: float
    low: float  # the bounds of the difference's 95% interval
    high: float
    ratio: float | None  # None if baseline_recall is 0
    sentence: str


def build_verdict(
    pool_name: str, k: int, user_count: int, recall: Estimate, baselines: Mapping[str, Estimate]
) -> Verdict:
    """Compare the Recall@`k` of pool `pool_name`, `recall`, with the highest of `baselines`.

    All the estimates must be of the same `user_count` users.
    """
    baseline_name, baseline = max(baselines.items(), key=lambda entry: entry[1].value)
    difference = recall.compare_with(baseline)
    ratio = recall.value / baseline.value if baseline.value else None
    result: Result
    if not difference.is_significant:
        result, relation = "unclear", "shows no clear difference from"
    elif difference.low > 0:
        result, relation = "better", "beats"
    else:
        result, relation = "worse", "loses to"
    ratio_text = "" if ratio is None else f"{ratio:.2f}×; "
    sentence = (
        f"Pool {pool_name} {relation} the best baseline, {baseline_name}: Recall@{k} is "
        f"{recall.value:.4f} against {baseline.value:.4f} ({ratio_text}difference "
        f"{difference.difference:+.4f}, 95% interval {difference.low:+.4f} to "
        f"{difference.high:+.4f}) on {user_count:,} {'user' if user_count == 1 else 'users'}."
    )
    return Verdict(
        result=result,
        k=k,
        users=user_count,
        recall=recall.value,
        baseline=baseline_name,
        baseline_recall=baseline.value,
        difference=difference.difference,
        low=difference.low,
        high=difference.high,
        ratio=ratio,
        sentence=sentence,
    )
