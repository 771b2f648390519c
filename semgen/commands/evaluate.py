"""`evaluate`: scores each pool against its baselines. It writes no output table."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import open_context
from semgen.commands.steps.holdout import REPORT_FILE, Holdout, open_holdout
from semgen.config.pools import PoolConfig, group_pools_by_seed, list_backbone_kinds
from semgen.core.search.spec import UNCALIBRATED
from semgen.core.seeds import Seed
from semgen.evaluate import diagnosis, illustrations
from semgen.evaluate.comparison import Comparison, compare_pools
from semgen.evaluate.evaluator import Evaluator
from semgen.evaluate.report.evaluation import EvaluationResults, render_evaluation
from semgen.evaluate.report.overview import build_overview_table
from semgen.evaluate.report.tables import Table
from semgen.evaluate.verdict import Verdict


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, dict[str, Any]]  # as in metrics.json
    diagnosis: list[diagnosis.Finding]
    tables: list[Table]
    report: Path
    verdicts: dict[str, Verdict]  # by pool


def evaluate_pools(
    spark: SparkSession,
    config: ConfigLike,
    date: DateLike,
    split: str,
    output_directory: str | Path,
) -> Evaluation:
    """See `api.evaluate`."""
    with open_context(spark, config, date, "evaluate") as context:
        # A baseline of any pool may use the default decoder.
        kinds = list_backbone_kinds([PoolConfig(), *context.config.pools.values()])
        with open_holdout(
            context, kinds, split, Path(output_directory), has_date=date is not None
        ) as holdout:
            evaluator = holdout.evaluator
            evaluator.planner.warn_about_unused_diversity(context.config.pools)
            evaluators = {
                seed: evaluator.select_seed(seed)
                for seed in group_pools_by_seed(context.config.pools)
            }
            comparisons: dict[str, Comparison] = {}
            for seed, seed_evaluator in evaluators.items():
                comparisons |= compare_pools(seed_evaluator, seed)
            findings = _collect_findings(evaluator, comparisons)
            results = _collect_results(holdout, evaluators, comparisons, findings)
            metrics = {name: comparison.to_json() for name, comparison in comparisons.items()}
            holdout.save(
                {
                    "metrics.json": metrics,
                    "diagnosis.json": [asdict(finding) for finding in findings],
                    REPORT_FILE: render_evaluation(results),
                }
            )
            holdout.mlflow_run.log_metrics(
                {name: comparison.scores.values for name, comparison in comparisons.items()}
            )
    title = "Pools and baselines. Against the best baseline, ▲ is a clear win and ▼ a clear loss."
    tables = [build_overview_table(comparisons, is_brief=True).to_plain_text(title)]
    verdicts = {name: comparison.verdict for name, comparison in comparisons.items()}
    return Evaluation(metrics, findings, tables, holdout.output_directory / REPORT_FILE, verdicts)


def _collect_results(
    holdout: Holdout,
    evaluators: dict[Seed, Evaluator],
    comparisons: dict[str, Comparison],
    findings: list[diagnosis.Finding],
) -> EvaluationResults:
    evaluator, sample_users = holdout.evaluator, []
    for seed, pools in group_pools_by_seed(evaluator.config.pools).items():
        arms = {f"Pool {name}": comparisons[name].arm for name in pools}
        sample_users += illustrations.collect_sample_users(evaluators[seed], arms)
    return EvaluationResults(
        description=holdout.description,
        ks=evaluator.config.evaluate.ks,
        comparisons=comparisons,
        findings=findings,
        sample_users=sample_users,
        alphas={
            name: illustrations.collect_alpha_histogram(comparison.arm)
            for name, comparison in comparisons.items()
            if comparison.arm.gamma and comparison.arm.pool.personalize
        },
        top_items=illustrations.collect_top_items(evaluator),
    )


def _collect_findings(
    evaluator: Evaluator, comparisons: dict[str, Comparison]
) -> list[diagnosis.Finding]:
    planner = evaluator.planner
    available = planner.items.available
    sids = planner.items.sids[available]
    mean_alpha = max(comparison.mean_alpha for comparison in comparisons.values())
    survival = [
        diagnosis.diagnose_survival(
            name, comparison.scores, comparison.baselines[UNCALIBRATED], planner.trie.depth
        )
        for name, comparison in comparisons.items()
        if UNCALIBRATED in comparison.baselines
        and "survival_at_level_1" in comparison.scores.estimates
    ]
    return [
        *survival,
        diagnosis.diagnose_category_alignment(sids, planner.diversity_categories[available]),
        diagnosis.diagnose_sibling_spread(
            evaluator.get_statistics().prefix_popularity,
            mean_alpha or evaluator.config.pcp.gamma / 2,
        ),
        diagnosis.diagnose_codebooks(sids),
        diagnosis.diagnose_sparse_categories(
            evaluator.get_statistics().category_popularity, evaluator.config.pcp
        ),
    ]
