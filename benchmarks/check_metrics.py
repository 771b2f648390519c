"""Compares `evaluate`'s Recall and NDCG with those that ranx gives for the published lists.

The lists come from `run`, and the held-out clicks are read with pandas, so the two sides share only
the model. Needs a model for the date, Parquet sources with default column names, and UTC.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import uv

from semgen import api
from semgen.warehouse.store import Store

METRICS = {f"{name}_at_{k}": f"{name}@{k}" for name in ("recall", "ndcg") for k in (10, 100)}
RANX_SCRIPT = Path(__file__).parent / "peers" / "ranx_metrics.py"
TOLERANCE = 1e-9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--date", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        overrides = [f"output={directory}", "pools={main: {}}", "evaluate.gammas=[]"]
        config = api.load_config(options.config, overrides)
        spark = api.start_session(config.spark, config.delta_jars)
        semgen_metrics = api.evaluate(spark, config, options.date, out=directory).metrics["main"]
        api.run(spark, config, options.date)
        store = Store(spark, config.output)
        lists = store.read("candidates").toPandas().set_index("user_id").item_ids
        default_list = store.read("default_candidates").take(1)[0].item_ids

    clicks, start = pd.read_parquet(config.clicks.source), pd.Timestamp(options.date, tz="UTC")
    end = start + pd.Timedelta(days=config.evaluate.days)
    held_out = clicks[clicks.ts.between(start, end, "left")]
    targets = {user: dict.fromkeys(rows.item_id, 1) for user, rows in held_out.groupby("user_id")}
    scores = {
        user: {item: -rank for rank, item in enumerate(lists.get(user, default_list))}
        for user in targets
    }
    request = json.dumps({"targets": targets, "scores": scores, "metrics": list(METRICS.values())})
    command = [uv.find_uv_bin(), "run", "--script", str(RANX_SCRIPT)]
    ranx_metrics = json.loads(subprocess.check_output(command, input=request, text=True))
    pairs = {
        name: {"semgen": semgen_metrics[name], "ranx": ranx_metrics[ranx_name]}
        for name, ranx_name in METRICS.items()
    }
    print(json.dumps({"users": len(targets), **pairs}, indent=2))
    if any(abs(pair["semgen"] - pair["ranx"]) > TOLERANCE for pair in pairs.values()):
        raise SystemExit(f"The metrics of semgen and ranx differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
