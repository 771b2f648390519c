"""SIGKILL for the driver, its JVM and its workers, at ten points of a rerun."""

import shutil
import signal
import sys

import pytest

from semgen import api
from semgen.warehouse.tables import CANDIDATE_SHARDS
from tests.support.servers import start_process, wait_until
from tests.support.shops import DATE, assert_same_lists, assert_same_tables

POOLS = {"main": {}, "short": {"k": 5}}
NEW = {"pcp": {"gamma": 8}, "pools": POOLS, "recall": {"shard_users": 50}}
# A line of the log, or a new file; then the shards that the retry can reuse, and what readers see.
POINTS = [
    ("Read inputs:", {0}, {"old"}),
    ("Stats:", {0}, {"old"}),
    (f"{CANDIDATE_SHARDS.name}/*/*/*.parquet", {0, 1}, {"old"}),
    ("Shard 1 of 3", {1, 2}, {"old"}),
    ("Shard 2 of 3", {2}, {"old"}),
    ("user_alpha/run_date=*/*.parquet", {2}, {"old"}),
    ("item_popularity/_delta_log/*1.json", {2}, {"old"}),
    ("default_candidates/_delta_log/*1.json", {2}, {"old", "new"}),
    ("candidates/run_date=*/*.parquet", {2}, {"old", "new"}),
    ("candidates/_delta_log/*1.json", {0, 2}, {"new"}),
]


@pytest.fixture(scope="module")
def runs(trained, tmp_path_factory):
    shops = {}
    for name, settings in {"old": {"pools": POOLS}, "new": NEW}.items():
        shop = shops[name] = trained.copy(tmp_path_factory.mktemp(name))
        api.run(shop.spark, shop.write_config(**settings), DATE)
    return shops


@pytest.mark.parametrize(
    ("trigger", "reusable", "visible"), POINTS, ids=[point[0] for point in POINTS]
)
def test_readers_see_whole_pools_and_the_retry_completes_the_rest(
    shop, runs, trigger, reusable, visible
):
    warehouse = shutil.copytree(runs["old"].directory / "warehouse", shop.directory / "warehouse")
    java = "spark.driver.extraJavaOptions"
    config = shop.write_config(**NEW, spark={java: shop.spark.conf.get(java)})
    before = set(warehouse.glob(trigger))
    command = [sys.executable, "-m", "semgen", "run", "--date", DATE]
    with start_process(command, shop.directory / "run.log") as driver:
        wait_until(
            lambda: trigger in driver.log.read_text() or set(warehouse.glob(trigger)) - before,
            driver,
        )
    assert driver.returncode == -signal.SIGKILL

    rows, old = shop.read_table("candidates"), runs["old"].read_table("candidates")
    [writer] = set(rows.run_id)
    state = "old" if writer == old.run_id[0] else "new"
    assert state in visible
    for pool in POOLS:
        assert_same_lists(shop.read_lists(pool), runs[state].read_lists(pool))

    assert sorted(shop.read_table("runs").status) == ["running", "succeeded"]
    if state == "new":
        bundle = api.export(shop.spark, config, DATE, out=shop.directory / "bundle")
        assert (bundle / "bundle.json").exists()

    assert api.run(shop.spark, config, DATE).row_counts.get("shards_reused", 0) in reusable
    assert_same_tables(shop.read_table, runs["new"].read_table)
