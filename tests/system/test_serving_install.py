"""A host with Python 3.12 and no Java serves the nightly lists from the serving wheel."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from semgen import api
from tests.support.problems import assert_same_list
from tests.support.servers import ROOT
from tests.support.shops import DATE, read_delta

POOLS = {"main": {}, "similar": {"seed": "item", "k": 20}}
PROGRAM = """
import datetime as dt, importlib.util, json, shutil, sys
from semgen.core.bundle import Bundle

assert sys.version_info[:2] == (3, 12) and not shutil.which("java")
assert not any(map(importlib.util.find_spec, ["pyspark", "mlflow", "pandas", "pydantic"]))
bundle, (users, seeds) = Bundle(sys.argv[1]), json.load(sys.stdin)
histories = [[(item, dt.datetime.fromisoformat(time)) for item, time in user] for user in users]
results = bundle.recommend(histories, now=bundle.cutoff) + bundle.recommend_similar(seeds)
print(json.dumps([list(zip(result.item_ids, result.scores)) for result in results]))
"""
EXTERNAL_PROGRAM = """
import json, sys
from semgen.adapters.given import load_stored
from semgen.core.bundle import Bundle

bundle = Bundle(sys.argv[1], load_model=load_stored)
print(json.dumps(bundle.recommend([[]], "main")[0].item_ids))
"""


def run_uv(*arguments):
    directories = [os.environ["PATH"], Path(sys.executable).parent, ROOT / ".venv-uv" / "bin"]
    uv = shutil.which("uv", path=os.pathsep.join(map(str, directories)))
    assert uv, "uv is not on PATH; run `./do test-slow`"
    subprocess.run([uv, "--quiet", *arguments], check=True, cwd=ROOT)


def run_program(environment, program, bundle, request=None):
    """Run `program` with no variable but a PATH of `environment`, and parse what it prints."""
    result = subprocess.run(
        [environment / "bin" / "python", "-I", "-c", program, bundle],
        input=json.dumps(request),
        env={"PATH": str(environment / "bin")},
        cwd=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_serving_install_returns_the_nightly_lists(shop, tmp_path):
    environment = tmp_path / "host"
    run_uv("venv", "--no-project", "--python", "3.12", environment)
    run_uv("pip", "install", "--python", environment, "./serving")
    config = shop.write_config(pools=POOLS)
    api.run(shop.spark, config, DATE)
    bundle = api.export(shop.spark, config, DATE, out=tmp_path / "bundle")
    user_lists, item_lists = shop.read_lists(), shop.read_table("item_candidates")
    clicks = shop.clicks.assign(ts=shop.clicks.ts.map(lambda time: time.isoformat()))
    histories = [
        clicks[clicks.user_id == user_id][["item_id", "ts"]].to_numpy().tolist()
        for user_id in user_lists.index
    ]

    actual = run_program(environment, PROGRAM, bundle, [histories, list(item_lists.item_id)])

    expected = [*user_lists.itertuples(), *item_lists.itertuples()]
    assert len(expected) == 124 + 300
    for pairs, row in zip(actual, expected, strict=True):
        assert_same_list(
            list(map(tuple, pairs)),
            list(zip(row.item_ids, row.scores, strict=True)),
            tolerance=1e-4,
        )

    run_uv("pip", "install", "--python", environment, "./serving[huggingface]")
    fixture = ROOT / "tests" / "data" / "format-1-external"
    default_lists = read_delta(fixture / "tables" / "default_candidates").set_index("pool").item_ids
    assert run_program(environment, EXTERNAL_PROGRAM, fixture / "exported") == list(
        default_lists.main
    )
