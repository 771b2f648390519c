"""What `evaluate` and `tune` share: a split, its evaluator, and the destination of the results."""

import datetime as dt
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pyspark.sql import functions as F

from semgen.checks.inputs import check_clicks_in_window
from semgen.commands.context import RunContext
from semgen.commands.steps.availability import restore_availability
from semgen.commands.steps.holdout_models import HoldoutData, load_holdout_model
from semgen.commands.steps.inputs import require_usable_clicks
from semgen.commands.steps.sids import attach_leakage_free_sids
from semgen.errors import InputError
from semgen.evaluate.evaluator import Evaluator
from semgen.evaluate.splits import split_leave_one_out, split_next_days
from semgen.recall.planner import Planner
from semgen.registry.tracking import MlflowRun
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import ItemArrays
from semgen.spark.columns import TS

log = logging.getLogger(__name__)

NEXT_DAYS, LEAVE_ONE_OUT = SPLITS = ("next-days", "leave-one-out")
REPORT_FILE = "report.html"
_EXTERNAL_MODEL_NOTE = (
    "That the external model has not seen the held-out clicks is taken from the config."
)


@dataclass(frozen=True)
class Holdout:
    evaluator: Evaluator
    description: str
    mlflow_run: MlflowRun
    output_directory: Path
    model_versions: dict[str, int]  # by registered name

    def save(self, files: Mapping[str, Any]) -> None:
        """Write `files`, by name, to the output directory and MLflow; all but text as JSON."""
        for name, content in files.items():
            is_text = isinstance(content, str)
            text = content if is_text else json.dumps(content, indent=2, ensure_ascii=False)
            (self.output_directory / name).write_text(text, encoding="utf-8")
            self.mlflow_run.log_file(self.output_directory / name)


@contextmanager
def open_holdout(
    context: RunContext,
    backbone_kinds: Sequence[str],
    split_name: str,
    output_directory: Path,
    *,
    has_date: bool,
) -> Iterator[Holdout]:
    """Split the clicks by `split_name`, and load a model for each of `backbone_kinds`.

    Unless `has_date`, a time split holds out the last days of the clicks instead of those from
    `context`'s date. Results go to `output_directory`.
    """
    if split_name not in SPLITS:
        raise InputError(f"There is no split named '{split_name}'. Use {' or '.join(SPLITS)}.")
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Can't create the directory {output_directory}: {error.strerror}. Change --out."
        ) from None
    command = context.record.command
    with context.connect_tracker().track_run(command, f"{command} {split_name}") as mlflow_run:
        data = (
            _split_by_time(context, has_date)
            if split_name == NEXT_DAYS
            else _split_by_last_click(context)
        )
        availability_note = ""
        if data.is_time_split or has_date:
            inputs, availability_note = restore_availability(
                context, data.inputs, data.split.known, data.run_date
            )
            data = replace(data, inputs=inputs)
        data = _validate_and_attach_sids(context, data)
        inputs = data.inputs
        mlflow_run.log_metrics({"rows": {"items_without_sid": inputs.count_items_without_sid()}})
        items = ItemArrays.collect(inputs.items)
        resolved = {kind: load_holdout_model(context, kind, data, items) for kind in backbone_kinds}
        versions = {entry.version.name: entry.version.number for entry in resolved.values()}
        mlflow_run.log_params(
            {
                "split": split_name,
                "run_date": data.run_date.date,
                "input_versions": inputs.versions,
                "model_versions": versions,
            }
        )
        planner = Planner({kind: entry.model for kind, entry in resolved.items()}, inputs)
        sentences = [_describe_split(data), availability_note]
        sentences += [f"Model {name}, version {number}." for name, number in versions.items()]
        if planner.has_external_model:
            sentences.append(_EXTERNAL_MODEL_NOTE)
        description = " ".join(filter(None, sentences))
        log.info(description)
        evaluator = Evaluator(context.scope, planner, data.split)
        yield Holdout(evaluator, description, mlflow_run, output_directory, versions)


def _split_by_time(context: RunContext, has_date: bool) -> HoldoutData:
    scope, config, run_date = context.scope, context.config, context.run_date
    if not has_date:
        last_day = RunDate.from_micros(
            read_sources(scope, config, run_date).clicks.latest_ts, run_date.timezone
        )
        run_date = last_day.add_days(1 - config.evaluate.days)
    inputs = read_sources(scope, config, run_date, days_after=config.evaluate.days)
    split = split_next_days(
        inputs.clicks.rows, run_date, config.evaluate.days, config.clicks.event_weights
    )
    latest_known_ts = split.known.agg(F.max(TS)).collect()[0][0]
    check_clicks_in_window(latest_known_ts, run_date, config.pcp.popularity_days)
    return HoldoutData(inputs, split, run_date, is_time_split=True)


def _split_by_last_click(context: RunContext) -> HoldoutData:
    config = context.config
    inputs = read_sources(context.scope, config, context.run_date)
    split = split_leave_one_out(inputs.clicks.rows, config.timezone, config.clicks.event_weights)
    return HoldoutData(inputs, split, context.run_date, is_time_split=False)


def _validate_and_attach_sids(context: RunContext, data: HoldoutData) -> HoldoutData:
    cache = context.scope.cache
    split = replace(data.split, known=cache(data.split.known), targets=cache(data.split.targets))
    if split.targets.isEmpty():
        remedy = (
            f"Give a --date before {data.run_date.date}"
            if data.is_time_split
            else "Leave-one-out needs users with at least two clicks"
        )
        raise InputError(f"There is no click to hold out. {remedy}.")
    require_usable_clicks(context, data.inputs.clicks, split.cutoff)
    inputs = attach_leakage_free_sids(
        context, data.inputs, split.known, data.run_date, data.is_time_split
    )
    return replace(data, inputs=inputs, split=split)


def _describe_split(data: HoldoutData) -> str:
    if not data.is_time_split:
        return f"Each user's last click before {data.run_date.date} held out."
    latest = dt.datetime.fromtimestamp(
        data.inputs.clicks.latest_ts // 10**6, ZoneInfo(data.run_date.timezone)
    )
    return f"Lists as of {data.run_date.date}, against the clicks up to {latest:%Y-%m-%d %H:%M}."
