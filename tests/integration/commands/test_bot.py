"""One user with 5M clicks, in a separate JVM with a 1 GB heap."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow import MlflowClient

from tests.support.shops import CUTOFF, DATE, Shop

BOT, BOT_CLICKS = 666, 5_000_000
PROGRAM = """
import sys
from semgen import api
config = api.load_config(sys.argv[1])
spark = api.start_session(config.spark)
print(api.train(spark, config, sys.argv[2])["autoregressive"].mlflow_run_id)
api.run(spark, config, sys.argv[2])
spark.stop()
"""


def read_table(directory, name):
    return pd.read_parquet(next(directory.glob(f"warehouse/{name}/run_date=*")))


def find_max_shuffled_rows(events):
    files = [file for file in events.rglob("[!.]*") if file.is_file()]
    logged = (json.loads(line) for file in files for line in file.read_text().splitlines())
    tasks = [event["Task Metrics"] for event in logged if "Task Metrics" in event]
    return max(task["Shuffle Read Metrics"]["Total Records Read"] for task in tasks)


def test_a_bot_neither_exhausts_memory_nor_loads_one_task(tmp_path, monkeypatch):
    monkeypatch.delenv("SPARK_SUBMIT_OPTS")  # Millions of rows repay the optimising compiler.
    shop, events = Shop.create_with_edge_cases(None, tmp_path), tmp_path / "events"
    ordinary_clicks = shop.clicks
    seen = shop.items.item_id[:250].to_numpy()
    number = np.arange(BOT_CLICKS)
    bot = {
        "user_id": BOT,
        "item_id": pd.Categorical.from_codes(number % len(seen), seen),
        "ts": CUTOFF - pd.to_timedelta(100 * (number + 1), unit="ms"),
    }
    shop.clicks = pd.concat([ordinary_clicks, pd.DataFrame(bot)]).astype(
        {"item_id": pd.ArrowDtype(pa.string())}
    )
    events.mkdir()
    spark = {
        "spark.master": "local[2]",
        "spark.driver.memory": "1g",
        "spark.eventLog.enabled": True,
        "spark.eventLog.compress": False,
        "spark.eventLog.dir": events.as_uri(),
    }
    shop.write_config(spark=spark, train={"max_steps": 5}, pools={"main": {"exclude_seen": True}})
    command = [sys.executable, "-c", PROGRAM, str(tmp_path / "semgen.yaml"), str(DATE)]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]

    training = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").get_run(process.stdout.split()[-1])
    assert training.data.metrics["rows.sampled_clicks"] == len(ordinary_clicks)
    assert f"User '{BOT}' has 5,000,000 of the" in read_table(tmp_path, "runs").warnings[0][0]
    assert read_table(tmp_path, "user_alpha").set_index("user_id").clicks[BOT] == BOT_CLICKS
    listed = read_table(tmp_path, "candidates").set_index("user_id").item_ids[BOT]
    assert set(listed) == set(shop.items.query("available").item_id) - set(seen)
    assert 0 < find_max_shuffled_rows(events) < BOT_CLICKS / 100
