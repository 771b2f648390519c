"""Trains one built-in backbone, and logs its progress to MLflow."""

import logging

from semgen.config import Config
from semgen.core.models.backbone import ItemFeatures
from semgen.registry.model import Model
from semgen.registry.tracking import MlflowRun
from semgen.training.sample import TrainingSample
from semgen.training.task import WarmStart
from semgen.training.trainer import TrainingData, TrainingResult, train_backbone
lazy from semgen.training.executors import train_on_executors  # It imports pyspark.ml.

log = logging.getLogger(__name__)


def fit_model(
    config: Config,
    sample: TrainingSample,
    data: TrainingData,
    kind: str,
    mlflow_run: MlflowRun,
    warm_start: WarmStart | None = None,
) -> tuple[Model, TrainingResult]:
    """Train a backbone of `kind` for `config` on the `data` of `sample`, from any `warm_start`."""
    sequences, exclude_seen = sample.users.sequences, config.get_validation_exclusion(kind)
    if source := sample.worker_input:
        result = train_on_executors(source, sample, data, kind, warm_start, exclude_seen)
        mlflow_run.log_params({"workers": source.worker_count})
        mlflow_run.log_metrics({"rows": {"worker_clicks": result.click_count}})
    else:
        result = train_backbone(data, kind, sample.codebook_sizes, warm_start, exclude_seen)
    log.info("Trained on %s examples in %d steps", f"{result.example_count:,}", result.steps)
    properties = result.backbone.properties
    mlflow_run.log_params(
        {
            "stopped_by": result.stopped_by,
            "objective": data.objective,
            "exclude_seen": properties.excludes_seen,
        }
    )
    log.info(
        "%.1f%% of the targets are repeats, so `exclude_seen: auto` %s seen items",
        100 * (properties.repeat_share or 0),
        "removes" if properties.excludes_seen else "lists",
    )
    row_counts = {"sampled_users": len(sequences), "sampled_clicks": len(sequences.values)}
    mlflow_run.log_metrics({"rows": row_counts, "seconds": {"training": result.seconds}})
    for validation in result.validations:
        metrics = {"loss": validation.loss, "validation_ndcg_at_100": validation.ndcg_at_100}
        mlflow_run.log_metrics(metrics, validation.step)
    return Model(result.backbone, sample.item_ids, ItemFeatures(sample.sids, result.slots)), result
