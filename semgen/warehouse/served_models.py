"""Reads which runs of an output have served a registered model."""

from pyspark.sql import functions as F

from semgen.warehouse.store import Store
from semgen.warehouse.tables import RUNS

_MAX_RUN_COUNT = 5


def list_serving_runs(store: Store, model_name: str) -> list[str]:
    """Return the MLflow run IDs of the latest runs in `store` that published with `model_name`."""
    if not store.has_table(RUNS.name):
        return []
    rows = (
        store.read(RUNS.name)
        .where(F.col("status").isin("succeeded", "partial") & F.col("mlflow_run_id").isNotNull())
        .where(F.map_contains_key("model_versions", model_name))
        .orderBy(F.desc("started_at"))
        .select("mlflow_run_id")
    )
    return [run_id for (run_id,) in rows.head(_MAX_RUN_COUNT)]
