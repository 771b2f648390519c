"""Saves a config's model, catalog and users as a workload for the decoder benchmarks."""

import argparse
import dataclasses
import sys
from pathlib import Path

import torch

if not __package__:  # Run as a script: `benchmarks` and `semgen` are in the repository root.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.support.workload import Workload
from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.sids import attach_run_sids
from semgen.config import Config
from semgen.config.pools import PoolConfig
from semgen.core.models.files import BuiltInBackbone
from semgen.recall.planner import Planner
from semgen.recall.requests import Arm
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import convert_table_to_history, to_tensor
from semgen.spark.columns import ALPHA, USER_ID
from semgen.stats.compute import compute_statistics
from semgen.stats.histories import build_histories
from semgen.stats.windows import ClickWindows

_MAX_HISTORY_LENGTH = 10_000


def capture_workload(config: Config, date: str, model_name: str = "semgen") -> Workload:
    """Build the workload of `config` on `date`, with the newest version of `model_name`."""
    registry = ModelRegistry(Tracker(config), model_name)
    model = registry.load(registry.list_versions()[0])
    if not isinstance(model.backbone, BuiltInBackbone):
        raise SystemExit(f"Model {model_name} is external. A workload needs a built-in backbone.")
    spark = api.start_session(config.spark, config.delta_jars)
    with open_context(spark, config, date, "benchmark", is_dry_run=True) as context:
        scope, run_date = context.scope, context.run_date
        inputs = attach_run_sids(context, read_sources(scope, config, run_date))
        windows = ClickWindows.from_run_date(run_date, inputs.clicks.rows, config.pcp)
        statistics = compute_statistics(inputs.items, windows, None, config.pcp, scope.cache)
        planner = Planner({model.backbone.kind: model}, inputs)
        bundle = planner.build_bundle({"main": Arm(PoolConfig(), statistics)})
        categories = torch.from_numpy(planner.diversity_categories)
        histories = build_histories(inputs.clicks.rows, inputs.items, _MAX_HISTORY_LENGTH)
        users = histories.join(statistics.user_alpha, USER_ID).orderBy(USER_ID).toArrow()
    pool = bundle.pools["main"]
    catalog = dataclasses.replace(
        bundle.catalog,
        categories=categories,
        item_filters={"main": bundle.catalog.get_allowed_items(pool.item_filter)},
        edge_values={"popularity": torch.cat(list(bundle.catalog.get_log_ratios(pool)))},
    )
    alpha = to_tensor(users[ALPHA]).to(torch.float32)
    return Workload(model.backbone, catalog, convert_table_to_history(users), alpha)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--date", required=True)
    parser.add_argument("--model", default="semgen")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    workload = capture_workload(api.load_config(options.config), options.date, options.model)
    workload.save(options.out)


if __name__ == "__main__":
    main()
