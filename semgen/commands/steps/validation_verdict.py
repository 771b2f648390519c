"""Compares newly trained models with the tuned baselines, on the validation users."""

import logging
from dataclasses import replace

from pyspark.sql import Column

from semgen.commands.context import RunContext
from semgen.config.pools import group_pools_by_seed
from semgen.core.seeds import USER_SEED
from semgen.errors import InputError, RefusedError
from semgen.evaluate.comparison import compare_recall
from semgen.evaluate.evaluator import Evaluator
from semgen.evaluate.splits import split_next_days
from semgen.evaluate.verdict import Verdict
from semgen.recall.planner import Planner
from semgen.registry.model import Models
from semgen.sources.inputs import Inputs
from semgen.spark.scope import SparkScope

log = logging.getLogger(__name__)


def compute_validation_verdicts(
    context: RunContext,
    inputs: Inputs,
    models: Models,
    horizon_days: int,
    is_validation_user: Column,
) -> dict[str, Verdict]:
    """Return and log the verdict of each user pool that `models` serve, by name.

    The last `horizon_days` of the clicks of `inputs`, which end at `context`'s cutoff, are held
    out. Only the users that the predicate `is_validation_user` on user_id selects are scored. The
    result is empty if they have no target, if no click is earlier, or if a pool can't be decoded.
    """
    config, cutoff = context.config, context.run_date.add_days(-horizon_days)
    user_pools = group_pools_by_seed(config.pools).get(USER_SEED, {})
    pools = {name: pool for name, pool in user_pools.items() if pool.backbone_kind in models}
    dates = inputs.clicks.daily_counts
    if not (pools and min(dates) < cutoff.date <= max(dates)):
        return {}
    with SparkScope(context.spark, config) as scope:
        if not inputs.items.storageLevel.useMemory:
            scope.cache(inputs.items)
        clicks = scope.cache(inputs.clicks.rows)
        split = split_next_days(clicks, cutoff, horizon_days, config.clicks.event_weights)
        split = replace(split, targets=scope.cache(split.targets.where(is_validation_user)))
        if split.targets.isEmpty():
            return {}
        try:
            evaluator = Evaluator(scope, Planner(models, inputs), split)
            arms = {name: evaluator.build_arm(pool) for name, pool in pools.items()}
            comparisons = compare_recall(evaluator, arms)
        except (InputError, RefusedError) as error:  # A pool's settings must not fail a training.
            log.warning("The pools were not compared with the baselines. %s", error)
            return {}
    verdicts = {name: comparison.verdict for name, comparison in comparisons.items()}
    for verdict in verdicts.values():
        level = logging.WARNING if verdict.result == "worse" else logging.INFO
        log.log(level, "Validation from %s: %s", cutoff.date, verdict.sentence)
    return verdicts
