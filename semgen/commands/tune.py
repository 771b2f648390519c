"""`tune`: selects a setting of one pool. It writes no output table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike, resolve_config
from semgen.commands.context import open_context
from semgen.commands.steps.holdout import REPORT_FILE, Holdout, open_holdout
from semgen.errors import InputError
from semgen.evaluate.evaluator import Evaluator
from semgen.evaluate.illustrations import collect_sample_users
from semgen.evaluate.report.tables import Table
from semgen.evaluate.report.tuning import (
    TuningResults,
    build_confirmation_tables,
    build_frontier_table,
    render_tuning,
)
from semgen.evaluate.tuning.boost import BoostGoal, BoostTuning, build_boost_arm, tune_boost
from semgen.evaluate.tuning.conclusions import describe_tuning
from semgen.evaluate.tuning.goal import Budgets, Goal
from semgen.evaluate.tuning.sweep import Sweep, resolve_k, select_pool
from semgen.evaluate.tuning.tuner import Tuning, build_baseline_arm, tune_pool
from semgen.recall.requests import Arm


@dataclass(frozen=True)
class TuneResult:
    chosen: dict[str, Any] | None
    verdict: str
    sentence: str
    config_lines: str | None  # None unless the verdict is "confirmed"
    details: dict[str, Any]  # as in tuning.json
    tables: list[Table]
    report: Path


def tune_setting(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike,
    *,
    pool: str | None,
    parameter: str | None,
    values: Sequence[Any],
    k: int | None,
    budget: float,
    value_budget: float | None,
    hottest_budget: float | None,
    diversity: float | None,
    boost: str | None,
    share: float | None,
    mean: float | None,
    share_of: str | None,
    split: str,
    output_directory: str | Path,
) -> TuneResult:
    """See `api.tune`."""
    config = resolve_config(config)
    pool_name = select_pool(config, pool)
    k, budgets = resolve_k(config, pool_name, k), Budgets(budget, value_budget, hottest_budget)
    tune: Callable[[Evaluator], Tuning | BoostTuning]
    if any(option is not None for option in (boost, share, mean, share_of)):
        if parameter or values or diversity is not None or budgets != Budgets():
            raise InputError(
                "--boost solves for its own target. Omit --parameter, --values, --diversity and "
                "the budgets."
            )
        boost_goal = BoostGoal.from_options(boost, share, mean, share_of, k)
        tune = partial(tune_boost, pool_name=pool_name, goal=boost_goal)
    else:
        sweep = Sweep.from_options(
            config, pool, parameter, values, for_target=diversity is not None
        )
        goal = Goal("diversity" if sweep.diversifies else "gini", k, budgets, diversity)
        tune = partial(tune_pool, sweep=sweep, goal=goal)
    config = config.model_copy(update={"evaluate": config.evaluate.model_copy(update={"ks": (k,)})})
    kinds = [config.pools[pool_name].backbone_kind]
    with (
        open_context(spark, config, date, "tune") as context,
        open_holdout(
            context, kinds, split, Path(output_directory), has_date=date is not None
        ) as holdout,
    ):
        evaluator = holdout.evaluator.select_seed(config.pools[pool_name].seed)
        return _save_result(replace(holdout, evaluator=evaluator), tune(evaluator))


def _build_compared_arms(evaluator: Evaluator, tuning: Tuning | BoostTuning) -> dict[str, Arm]:
    """Return the arms of the chosen setting of `tuning` and of its baseline, by title."""
    if isinstance(tuning, BoostTuning):
        chosen, baseline = (
            build_boost_arm(evaluator, tuning.pool, tuning.goal.column, weight)
            for weight in (tuning.weight or 0.0, 0.0)
        )
    else:
        chosen = evaluator.build_arm(*tuning.sweep.apply_setting(tuning.chosen or ()))
        baseline = build_baseline_arm(evaluator, tuning.sweep)
    return {f"With {tuning.chosen_title}": chosen, f"With {tuning.baseline_title}": baseline}


def _save_result(holdout: Holdout, tuning: Tuning | BoostTuning) -> TuneResult:
    evaluator, details, sample_users = holdout.evaluator, tuning.to_json(), []
    if tuning.confirmation:
        sample_users = collect_sample_users(evaluator, _build_compared_arms(evaluator, tuning))
    description = f"Pool {details['pool']}. {holdout.description}"
    report = render_tuning(TuningResults(description, tuning, sample_users))
    holdout.save({"tuning.json": details, REPORT_FILE: report})
    logged = {key: details[key] for key in ("pool", "chosen", "verdict")}
    if isinstance(tuning, BoostTuning):  # MLflow restricts the characters of a key.
        logged["chosen"] = {"boost": tuning.goal.column, "weight": tuning.weight}
    holdout.mlflow_run.log_params({"tune": logged})
    if tuning.confirmation:
        holdout.mlflow_run.log_metrics({details["pool"]: tuning.confirmation.chosen.values})
    tables = [build_frontier_table(tuning), *build_confirmation_tables(tuning)]
    return TuneResult(
        chosen=details["chosen"],
        verdict=tuning.verdict,
        sentence=describe_tuning(tuning),
        config_lines=tuning.config_lines,
        details=details,
        tables=[table.to_plain_text(table.title) for table in tables],
        report=holdout.output_directory / REPORT_FILE,
    )
