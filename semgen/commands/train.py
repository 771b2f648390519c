"""`train`: builds any missing SIDs, samples the clicks, and fits and registers the backbones."""

import logging
from dataclasses import asdict, dataclass

from pyspark.sql import SparkSession
from pyspark.sql.utils import is_remote

from semgen.checks.models import is_model_recent
from semgen.commands.arguments import ConfigLike, DateLike
from semgen.commands.context import RunContext, open_context
from semgen.commands.steps.external_model import RegistrationResult, register_external_model
from semgen.commands.steps.fitting import fit_model
from semgen.commands.steps.inputs import check_inputs
from semgen.commands.steps.models import preserve_released_codebooks, preserve_released_models
from semgen.commands.steps.sids import (
    attach_training_sids,
    mark_provisional_items,
    store_training_sids,
)
from semgen.commands.steps.validation_verdict import compute_validation_verdicts
from semgen.config.pools import list_backbone_kinds
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.evaluate.verdict import Verdict
from semgen.registry.cache import ModelCache
from semgen.registry.model import Model
from semgen.registry.ownership import create_shop_suffix, require_write_access
from semgen.registry.resolution import ModelRequest
from semgen.registry.tracking import MlflowRun
from semgen.registry.versions import ModelRegistry
from semgen.sources.inputs import Inputs, read_sources
from semgen.spark.arrow import ItemArrays
from semgen.training.next_days.task import NextDaysData
from semgen.training.objective import prepare_training_data
from semgen.training.placement import require_schedulable_workers
from semgen.training.progress import limit_threads
from semgen.training.promotion import Champion, ChampionComparison, log_held_out_keys
from semgen.training.sample import (
    TrainingSample,
    build_training_sample,
    describe_cluster,
    is_validation_user,
)
from semgen.training.trainer import TrainingData
from semgen.warehouse.item_sids import SidTable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainResult:
    model_name: str
    model_version: int
    is_champion: bool
    continued_from: int | None  # a version
    contest: ChampionComparison | None  # None if no model could serve the items on that date
    steps: int
    seconds: float
    stopped_by: str
    validation_ndcg_at_100: float
    mlflow_run_id: str
    objective: str  # next_days or next_click
    exclude_seen: bool  # what `exclude_seen: auto` does with this model
    repeat_share: float | None  # of the targets, which decided that
    verdicts: dict[str, Verdict]  # by pool: the comparison with the baselines, on validation


@dataclass(frozen=True)
class _Challenger:
    model: Model
    result: TrainResult
    mlflow_run: MlflowRun
    is_rejected: bool


def train_models(
    spark: SparkSession, config: ConfigLike, date: DateLike
) -> dict[str, TrainResult | RegistrationResult]:
    """See `api.train`. Each kind of backbone has its own time budget and MLflow run."""
    with open_context(spark, config, date, "train") as context:
        config, run_date, tracker = context.config, context.run_date, context.connect_tracker()
        kinds = list_backbone_kinds(config.pools.values())
        results: dict[str, TrainResult | RegistrationResult] = {}
        _prepare_registry(context, {*kinds, AUTOREGRESSIVE} if config.model else set(kinds))
        if config.model:
            results[AUTOREGRESSIVE] = register_external_model(context, config.model)
            if not (kinds := [kind for kind in kinds if kind != AUTOREGRESSIVE]):
                return results
        require_schedulable_workers(config.train.workers, describe_cluster(context.spark))
        inputs = read_sources(context.scope, config, run_date)
        check_inputs(context, inputs)
        inputs = attach_training_sids(context, inputs)
        row_counts = {"items_without_sid": inputs.count_items_without_sid()}
        items = ItemArrays.collect(inputs.items)
        sample = build_training_sample(
            inputs.clicks.rows, inputs.items, items, config.train, inputs.codebook_sizes
        )
        if not sample.worker_input:  # The driver has the sample, and training needs the memory.
            context.scope.unpersist_all()
        data = prepare_training_data(sample, config, run_date.micros)
        inputs = store_training_sids(context, inputs)
        if context.sid_update:
            stored_sids = SidTable(context.store).list_versions()
            run_ids = [stored.codebooks.mlflow_run_id for stored in stored_sids]
            preserve_released_codebooks(tracker, run_ids)
        challengers = {}
        for kind in kinds:
            with tracker.track_run("train", f"train {kind} {run_date.date}") as mlflow_run:
                mlflow_run.log_params(
                    {"run_date": run_date.date, "input_versions": inputs.versions}
                )
                mlflow_run.log_metrics(
                    {"dropped": inputs.clicks.dropped_counts, "rows": row_counts}
                )
                challengers[kind] = _train_challenger(context, sample, data, kind, mlflow_run)
        if isinstance(data, NextDaysData):  # A next-click model has seen the validation days.
            _add_verdicts(context, inputs, challengers)
    return results | {kind: challenger.result for kind, challenger in challengers.items()}


def _prepare_registry(context: RunContext, kinds: set[str]) -> None:
    """Require that no other shop owns the models of `kinds`, and preserve their old versions."""
    tracker = context.connect_tracker()
    names = [context.config.mlflow.get_registered_name(kind) for kind in sorted(kinds)]
    if not is_remote():  # With Spark Connect, a local output is the server's.
        create_shop_suffix(tracker)
    for name in names:
        require_write_access(tracker, name)
    for name in names:
        preserve_released_models(tracker, name)


def _add_verdicts(context: RunContext, inputs: Inputs, challengers: dict[str, _Challenger]) -> None:
    """Compare each pool with the baselines, and record that with the challenger that serves it."""
    config = context.config
    models = {kind: entry.model for kind, entry in challengers.items() if not entry.is_rejected}
    verdicts = compute_validation_verdicts(
        context, inputs, models, config.horizon_days, is_validation_user()
    )
    for name, verdict in verdicts.items():
        challenger = challengers[config.pools[name].backbone_kind]
        challenger.result.verdicts[name] = verdict
        challenger.mlflow_run.log_metrics({"ratio_to_best_baseline": {name: verdict.ratio}})


def _train_challenger(
    context: RunContext,
    sample: TrainingSample,
    data: TrainingData,
    kind: str,
    mlflow_run: MlflowRun,
) -> _Challenger:
    """Train and register a version, and promote it unless the champion validates better."""
    config, run_date, tracker = context.config, context.run_date, context.connect_tracker()
    name, settings = config.mlflow.get_registered_name(kind), config.train
    champion = Champion.find(tracker, ModelRequest(name, run_date), sample)
    warm_start, is_next_days = None, isinstance(data, NextDaysData)
    if settings.continue_from_champion:
        warm_start = (
            champion.build_warm_start(sample, is_next_days=is_next_days) if champion else None
        )
        if warm_start is None:
            log.warning("There is no %s model to continue from; starting from random weights", kind)
    continued_from = champion.version.number if champion and warm_start else None
    mlflow_run.log_params({"continued_from": continued_from})

    model, result = fit_model(config, sample, data, kind, mlflow_run, warm_start)
    model = mark_provisional_items(context, model)
    if not is_next_days:
        log_held_out_keys(mlflow_run, sample, *result.validation_sets)
    with limit_threads():
        comparison = (
            champion.compare(
                model, kind, result.validation_sets, config.get_validation_exclusion(kind)
            )
            if champion
            else None
        )
    is_rejected = bool(comparison and comparison.is_champion_better)
    if (
        champion
        and not comparison
        and settings.objective == "auto"
        and is_model_recent(
            champion.version.compute_age_days(run_date), config.checks.max_model_age_days
        )
    ):
        is_rejected = True
        log.warning(
            "Version %d remains the champion: it predicts the next days, and these clicks allow "
            "only a next-click model. Check the clicks table and the horizon, or set "
            "train.objective to next_click",
            champion.version.number,
        )
    registry = ModelRegistry(tracker, name)
    version = registry.register(
        model,
        mlflow_run,
        run_date,
        sample.compute_digest(config, run_date.micros, kind),
        is_rejected=is_rejected,
    )
    if comparison:
        mlflow_run.log_metrics({"contest": asdict(comparison)})
    if champion and comparison and is_rejected:
        registry.confirm(champion.version, run_date.cutoff)
        log.warning(
            "Version %d remains the champion: on %d held-out clicks its NDCG@100 is %.4f, and the "
            "new model's is %.4f",
            comparison.champion_version,
            comparison.held_out_clicks,
            comparison.champion_ndcg_at_100,
            comparison.new_ndcg_at_100,
        )
    is_champion = not is_rejected and registry.promote(version)
    if is_champion:
        ModelCache(config, name).store(version, model, run_date, is_champion=True)
    summary = TrainResult(
        model_name=name,
        model_version=version.number,
        is_champion=is_champion,
        continued_from=continued_from,
        contest=comparison,
        steps=result.steps,
        seconds=result.seconds,
        stopped_by=result.stopped_by,
        validation_ndcg_at_100=result.best.ndcg_at_100,
        mlflow_run_id=mlflow_run.id,
        objective=data.objective,
        exclude_seen=result.backbone.properties.excludes_seen,
        repeat_share=result.backbone.properties.repeat_share,
        verdicts={},
    )
    return _Challenger(model, summary, mlflow_run, is_rejected)
