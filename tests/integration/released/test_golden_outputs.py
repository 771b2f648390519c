"""The keys and names in everything that the commands print and store, as in release 0.1.0.

`data/golden/outputs.json` was recorded from commit 71117da. Many of its keys come from dataclass
fields and module attributes, so a rename in the source can change them. A refactoring must pass
with that file unchanged; a feature that adds a key adds it there. Message wording is not recorded.

Import only documented names from semgen here, and no test helper.
"""

import io
import json
import logging
import os
import re
import shutil
import sys
import warnings
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest import mock

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from deltalake import DeltaTable
from safetensors import safe_open
from safetensors.torch import save_model

from semgen import api, display
from semgen.cli import main
from semgen.warehouse.store import Store

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
EXTERNAL_FIXTURE = DATA_DIRECTORY / "format-1-external"
GOLDEN = json.loads((DATA_DIRECTORY / "golden" / "outputs.json").read_text())
DATE = "2026-03-30"  # The clicks of the two days from this date on are held out by `evaluate`.

# Concurrent steps fill these maps, so their order varies between runs.
UNORDERED_MAPS = {"checks", "output_versions", "row_counts"}

REQUIRED_SETTINGS = {
    "clicks": {"source": "clicks.parquet"},
    "items": {"source": "items.parquet"},
    "output": "./tables",
}
BUILT_IN_SETTINGS = REQUIRED_SETTINGS | {
    "items": {"source": "items.parquet", "columns": {"sid": None, "value": "price"}},
    "tokenize": {"levels": 2, "codebook_size": 4, "rqvae_steps": 2},
    "train": {"objective": "next_click", "max_steps": 2, "history_length": 4},
    "pools": {"main": {"k": 5, "beam": 8}, "diverse": {"decoder": "regen", "k": 3, "beam": 4}},
    "evaluate": {"ks": [], "gammas": [2], "strengths": [4], "coverage_weights": [1]},
}
HUGGING_FACE_SETTINGS = REQUIRED_SETTINGS | {
    "model": {
        "source": str(EXTERNAL_FIXTURE / "models" / "semgen-given"),
        "cutoff": "2026-03-24",
        "tokens": [10, 18, 24, 28],
    },
    "checks": {"override": ["model_predicts_sids"]},  # The weights are random.
}
CUSTOM_MODULE_SETTINGS = REQUIRED_SETTINGS | {
    "model": {
        "source": "./custom-module",
        "cutoff": "2026-03-24",
        "architecture": f"{__name__}:ConstantLogits",
        "arguments": {"depth": 4, "size": 8},
    },
}
# The sections and the decoder whose defaults are absent from a minimal config.
OPTIONAL_SECTION_SETTINGS = REQUIRED_SETTINGS | {
    "users": "users.parquet",
    "model": {"source": "models:/external/1"},
    "pools": {"main": {}, "diverse": {"decoder": "regen"}},
}


class ConstantLogits(torch.nn.Module):
    """The smallest model that implements the protocol of docs/own-model.md."""

    def __init__(self, depth, size):
        super().__init__()
        self.codebook_sizes = [size] * depth
        self.bias = torch.nn.Parameter(torch.zeros(depth, size))

    def encode(self, histories):
        return histories.lengths

    def logits(self, context, user, codes, level):
        return self.bias[level].expand(len(user), -1)


def describe_keys(value, path="$"):
    """Return one line "path: key key ..." for each JSON object in `value`, in document order.

    Array elements share the path `path[]`. If all values of an object are objects with the same
    keys, they share the path `path.*`.
    """
    if isinstance(value, list):
        lines = (line for element in value for line in describe_keys(element, f"{path}[]"))
        return list(dict.fromkeys(lines))
    if not isinstance(value, dict):
        return []
    keys = sorted(value) if path.rpartition(".")[2] in UNORDERED_MAPS else list(value)
    lines = [" ".join([f"{path}:", *keys])]
    children = [describe_keys(value[key], f"{path}.*") for key in keys]
    if len(children) > 1 and all(child == children[0] for child in children):
        return lines + children[0]
    return lines + [line for key in keys for line in describe_keys(value[key], f"{path}.{key}")]


def describe_file(file):
    """Return the JSON keys, tensor names or columns of `file`; None for other formats."""
    if file.suffix == ".json":
        content = json.loads(file.read_text())
        is_written_by_transformers = "transformers_version" in content
        return None if is_written_by_transformers else describe_keys(content)
    if file.suffix == ".safetensors":
        with safe_open(file, "pt") as tensors:
            names = sorted(tensors.keys())
            return [f"{name}: {tensors.get_slice(name).get_dtype()}" for name in names]
    if file.suffix == ".parquet":
        return [f"{field.name}: {field.type}" for field in pq.ParquetDataset(file).schema]
    return None


def describe_directory(directory):
    """Return `describe_file` for each file by relative path, with `<hash>` for each hash.

    Of the files whose paths differ only by a hash, the latest is described.
    """
    return {
        re.sub("[0-9a-f]{12}", "<hash>", str(file.relative_to(directory))): describe_file(file)
        for file in sorted(directory.rglob("*"), key=os.path.getmtime)
        if file.is_file()
    }


def flatten_keys(settings, prefix=""):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def describe_mlflow_run(run, logged_models):
    """Return the names in an MLflow run. Params that mirror the config are listed if missing."""
    model_directories = [
        Path(mlflow.artifacts.download_artifacts(model.artifact_location))
        for model in logged_models
        if model.source_run_id == run.info.run_id
    ]
    directory = Path(mlflow.artifacts.download_artifacts(run.info.artifact_uri))
    config_keys = set(flatten_keys(json.loads((directory / "config.json").read_text())))
    return {
        "tags": {key: tag for key, tag in run.data.tags.items() if not key.startswith("mlflow.")},
        "params": sorted(run.data.params.keys() ^ config_keys),
        "metrics": sorted(run.data.metrics),
        # The stored config has its own golden entries.
        "artifacts": describe_directory(directory) | {"config.json": None},
        "logged_models": [describe_directory(directory) for directory in model_directories],
    }


@contextmanager
def restore_process_state():
    """Undo what `main` sets for a whole process: environment, warning filters and loggers."""
    # PySpark's query loggers stay disabled: once `main` has created them, they reject its keywords.
    names = ("", "semgen")
    loggers = [logging.getLogger(name) for name in names]
    states = [(logger.handlers[:], logger.level, logger.disabled) for logger in loggers]
    try:
        with mock.patch.dict(os.environ), warnings.catch_warnings():
            yield
    finally:
        for logger, (handlers, level, disabled) in zip(loggers, states, strict=True):
            logger.handlers[:], logger.disabled = handlers, disabled
            logger.setLevel(level)


def run_cli(*arguments):
    """Run `semgen` with `arguments` in this process, on the active session; return its stdout."""
    with (
        restore_process_state(),
        mock.patch.object(sys, "argv", ["semgen", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as stdout,
    ):
        # As under spark-submit, the CLI then takes the active session and applies no setting.
        os.environ["PYSPARK_GATEWAY_PORT"] = "0"
        with pytest.raises(SystemExit) as system_exit:
            main()
    assert system_exit.value.code == 0, arguments
    return stdout.getvalue()


class Recorder:
    """Runs commands in `directory`, and collects their keys and names in `observed`."""

    def __init__(self, spark, directory):
        self.spark, self.directory, self.observed = spark, directory, {}
        self.mlflow_run_ids = set()
        self.client = mlflow.MlflowClient(f"sqlite:///{directory / 'mlflow.db'}")

    def write_config(self, settings):
        file = self.directory / "semgen.yaml"
        file.write_text(json.dumps(settings))
        return file

    def run_command(self, *arguments, settings=BUILT_IN_SETTINGS):
        return run_cli(*arguments, "--config", self.write_config(settings), "--date", DATE)

    def call_api(self, function, settings=BUILT_IN_SETTINGS, **options):
        return function(self.spark, self.write_config(settings), DATE, **options)

    def record_command(self, name, *arguments, settings=BUILT_IN_SETTINGS):
        printed = json.loads(self.run_command(*arguments, settings=settings))
        self.observed[f"cli {name}"] = describe_keys(printed)
        self.record_mlflow_runs(name)
        return printed

    def record_mlflow_runs(self, name):
        """Record the MLflow runs that were started since the previous call."""
        experiment = self.client.get_experiment_by_name("semgen")
        runs = self.client.search_runs([experiment.experiment_id], order_by=["start_time"])
        new_runs = [run for run in runs if run.info.run_id not in self.mlflow_run_ids]
        self.mlflow_run_ids |= {run.info.run_id for run in new_runs}
        if new_runs:
            models = self.client.search_logged_models([experiment.experiment_id])
            self.observed[f"mlflow {name}"] = [describe_mlflow_run(run, models) for run in new_runs]

    def record_attributes(self, name, result, printed):
        """Record which keys of the CLI's JSON are attributes of the API's `result`."""
        self.observed[f"api {name}"] = [key for key in printed if hasattr(result, key)]


def write_sources(directory):
    items = pd.read_parquet(EXTERNAL_FIXTURE / "simulated_items.parquet")
    items["embedding"] = list(np.stack(items.sid).astype("float32"))
    items.to_parquet(directory / "items.parquet", index=False)
    shutil.copy(EXTERNAL_FIXTURE / "simulated_clicks.parquet", directory / "clicks.parquet")


def record_training(recorder):
    printed = recorder.record_command("tokenize", "tokenize", "--set", "tokenize.quantizer=rqvae")
    recorder.record_attributes("tokenize", recorder.call_api(api.tokenize, refit=True), printed)
    recorder.record_mlflow_runs("tokenize kmeans")

    results = recorder.call_api(api.train)
    recorder.record_mlflow_runs("train")
    # The same seed trains the same model again, which ties with the champion and replaces it.
    printed = recorder.record_command("train with contest", "train")
    recorder.record_attributes("train", results["masked"], printed["masked"])

    printed = recorder.record_command("train hugging face", "train", settings=HUGGING_FACE_SETTINGS)
    (recorder.directory / "custom-module").mkdir()
    save_model(ConstantLogits(4, 8), str(recorder.directory / "custom-module/model.safetensors"))
    results = recorder.call_api(api.train, CUSTOM_MODULE_SETTINGS)
    recorder.record_mlflow_runs("train custom module")
    recorder.record_attributes(
        "train external", results["autoregressive"], printed["autoregressive"]
    )


def record_publishing(recorder):
    recorder.record_command("check", "check")
    recorder.record_command("run --dry-run", "run", "--dry-run")
    recorder.record_command("stats", "stats")
    recorder.record_command("recall", "recall", "--pool", "main")
    recorder.record_command("run", "run")
    bundle_directory = recorder.directory / "bundle"
    assert recorder.run_command("export", "--out", bundle_directory) == f"{bundle_directory}\n"
    recorder.observed["files bundle"] = describe_directory(bundle_directory)
    recorder.observed["files model-cache"] = describe_directory(recorder.directory / "model-cache")


def record_evaluation(recorder):
    """Make the calls of notebooks/choosing_gamma.ipynb."""
    evaluation = recorder.call_api(api.evaluate, out=recorder.directory / "evaluation")
    recorder.record_mlflow_runs("evaluate")
    recorder.observed["api evaluate diagnosis[0].rows"] = describe_keys(
        evaluation.diagnosis[0].rows
    )
    # Every list reaches diversity 1 / k, so a setting is chosen whatever the model has learned.
    tuning = recorder.call_api(
        api.tune, values=[1], diversity=0.2, out=recorder.directory / "tuning"
    )
    recorder.record_mlflow_runs("tune")
    recorder.observed["api tune details"] = describe_keys(tuning.details)
    for name in ("evaluation", "tuning"):
        recorder.observed[f"files {name}"] = sorted(describe_directory(recorder.directory / name))

    explanation = recorder.call_api(api.explain, user="user-0001")
    with redirect_stdout(io.StringIO()) as stdout:
        display.evaluation(evaluation)
        display.tuning(tuning)
    assert "diverse" in stdout.getvalue()
    with redirect_stdout(io.StringIO()) as stdout:
        display.explanation(explanation)
    [header] = [line for line in stdout.getvalue().splitlines() if "margin" in line.split()]
    recorder.observed["display explanation columns"] = header.split()


def record_operations(recorder):
    """`rollback` and `maintain` read no source or model, so they can store the default configs."""
    rollback = recorder.record_command("rollback", "rollback", settings=OPTIONAL_SECTION_SETTINGS)
    # OPTIMIZE and VACUUM take seconds for each table, so `maintain` gets only a copy of `runs`.
    runs_copy = shutil.copytree(
        recorder.directory / "tables/runs", recorder.directory / "copy/runs"
    )
    settings = REQUIRED_SETTINGS | {"output": "./copy"}
    maintain = recorder.record_command("maintain", "maintain", settings=settings)
    table = DeltaTable(runs_copy)
    runs = table.to_pandas(engine="datafusion").set_index("run_id").sort_values("started_at")
    for name, printed in (("optional sections", rollback), ("minimal", maintain)):
        stored = runs.config[printed["run_id"]].replace(str(recorder.directory), "<directory>")
        recorder.observed[f"config defaults {name}"] = json.loads(stored)
    recorder.observed["runs.checks"] = {
        run.command: sorted(dict(run.checks)) for run in runs.itertuples()
    }


def record_tables(recorder):
    config = api.load_config(recorder.write_config(REQUIRED_SETTINGS))
    store, root = Store(recorder.spark, config.output), recorder.directory / "tables"
    for name in sorted(log.parent.name for log in root.glob("*/_delta_log")):
        table = DeltaTable(root / name)
        recorder.observed[f"table {name}"] = {
            "columns": [f"{column}: {dtype}" for column, dtype in store.read(name).dtypes],
            "partition_columns": table.metadata().partition_columns,
            "min_reader_version": table.protocol().min_reader_version,
        }


def record_registry(recorder):
    recorder.observed["mlflow registry"] = {
        re.sub("[0-9a-f]{32}", "<run ID>", model.name): {
            "aliases": sorted(model.aliases),
            "version_tags": sorted(recorder.client.get_model_version(model.name, "1").tags),
        }
        for model in recorder.client.search_registered_models()
    }


def record_loaders(recorder):
    review = {"user_id": "u", "parent_asin": "a", "rating": 5, "timestamp": 1_600_000_000_000}
    contents = {
        "reviews.jsonl": review,
        "meta.jsonl": {"parent_asin": "a", "title": "A", "categories": ["x", "y", "z"]},
        "inter.json": {"0": [1]},
        "index.json": {"1": ["<a_1>", "<b_2>"]},
        "item.json": {"1": {"title": "A"}},
    }
    files = {name: recorder.directory / name for name in contents}
    for name, content in contents.items():
        files[name].write_text(json.dumps(content))
    for name, arguments in {
        "amazon": [files["reviews.jsonl"], "--meta", files["meta.jsonl"]],
        "letter": [files["inter.json"], files["index.json"], "--item", files["item.json"]],
    }.items():
        output_directory = recorder.directory / name
        printed = json.loads(run_cli("load", name, *arguments, "--out", output_directory))
        recorder.observed[f"cli load {name}"] = describe_keys(printed)
        recorder.observed[f"files load {name}"] = {
            file.name: describe_file(file) for file in sorted(output_directory.iterdir())
        }


@pytest.fixture(scope="module")
def observed(spark, tmp_path_factory):
    """Run each command once. The result is also in `observed.json`, in pytest's temporary files."""
    recorder = Recorder(spark, tmp_path_factory.mktemp("golden"))
    session_settings = spark.conf.getAll
    session_settings.pop("spark.databricks.delta.lastCommitVersionInSession", None)
    write_sources(recorder.directory)
    record_training(recorder)
    record_publishing(recorder)
    record_evaluation(recorder)
    record_operations(recorder)
    record_tables(recorder)
    record_registry(recorder)
    record_loaders(recorder)
    text = json.dumps(recorder.observed, indent=1, ensure_ascii=False)
    (recorder.directory / "observed.json").write_text(text + "\n")
    # Delta adds settings of its own, but no command may change one that the session had.
    assert session_settings.items() <= spark.conf.getAll.items()
    return recorder.observed


@pytest.mark.parametrize("name", GOLDEN)
def test_output_matches_release(observed, name):
    assert observed[name] == GOLDEN[name]


def test_every_output_has_a_golden_entry(observed):
    assert observed.keys() == GOLDEN.keys()
