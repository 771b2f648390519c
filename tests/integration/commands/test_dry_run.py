import json

import pytest

from semgen import api
from semgen.errors import InputError
from semgen.recall import estimates
from tests.support.cli import run_cli
from tests.support.shops import DATE


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(autouse=True)
def enter_shop_directory(shop, monkeypatch):
    monkeypatch.chdir(shop.directory)


def test_a_dry_run_counts_and_estimates_and_writes_nothing(shop, monkeypatch):
    monkeypatch.setattr(estimates, "MIN_SAMPLED_USERS", 40)
    shop.add_clicks((1, "unlisted", shop.clicks.ts.max()))
    # Items that share a SID have equal scores, which Parquet compresses.
    pools = {"main": {"where": "category <> 'twins'"}, "few": {"k": 5, "users": "user_id < 10"}}
    config = shop.write_config(pools=pools, mlflow={"experiment": "new"})
    before = read_files(shop.directory)
    estimate = api.dry_run(shop.spark, config, DATE)
    assert read_files(shop.directory) == before

    user_count = shop.clicks.user_id.nunique()
    assert (estimate.model_versions, estimate.dropped_rows) == ({"semgen": 1}, {"unknown_item": 1})
    assert estimate.row_counts["candidates.main"] == estimate.row_counts["user_alpha"] == user_count
    assert (estimate.row_counts["candidates.few"], estimate.row_counts["candidates"]) == (
        10,
        user_count + 10,
    )
    assert 20 < estimate.sampled_users < user_count / 2
    # Bytes for each listed item: at most a score and an index into a dictionary of IDs.
    assert 1.5 < estimate.estimated_bytes["candidates"] / (user_count * 100) < 10


def test_a_tenth_of_the_rows_gives_the_size_that_spark_writes(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "_SAMPLED_ROWS", 10_000)
    rows = spark.range(100_000, numPartitions=1).selectExpr(
        "md5(string(pmod(xxhash64(id), 1000))) as item", "float(rand(0)) as score"
    )
    rows.write.parquet(str(tmp_path / "rows"))
    written = next(tmp_path.glob("rows/*.parquet")).stat().st_size
    assert estimates.estimate_stored_bytes(rows, 100_000) == pytest.approx(written, rel=0.1)


def test_with_no_model_a_dry_run_checks_the_sources_and_makes_no_registry(shop):
    (shop.directory / "mlflow.db").unlink()
    valid, misnamed = shop.write_config(), shop.write_config(items={"source": "clicks.parquet.old"})
    before = read_files(shop.directory)
    with pytest.raises(InputError, match="items table"):
        api.dry_run(shop.spark, misnamed, DATE)
    with pytest.raises(InputError, match="semgen train"):
        api.dry_run(shop.spark, valid, DATE)
    assert read_files(shop.directory) == before
    with pytest.raises(InputError, match="Can't write to"):
        api.dry_run(shop.spark, shop.write_config(output="items.parquet/out"), DATE)


def test_init_then_a_dry_run_from_the_command_line_predicts_the_run(shop, local_run):
    shop.write_config()
    (shop.directory / "semgen.yaml").unlink()
    before = read_files(shop.directory)
    sources = ("--clicks", "clicks.parquet", "--items", "items.parquet")
    assert "lookback_days" in run_cli("init", *sources).stdout
    estimate = json.loads(run_cli("run", "--dry-run", "--date", DATE).stdout)
    after = read_files(shop.directory)
    assert after.pop(shop.directory / "semgen.yaml")
    assert after == before

    counts = local_run.record.row_counts
    assert estimate["row_counts"] == {name: counts[name] for name in estimate["row_counts"]}
    files = local_run.directory.glob("warehouse/candidates/run_date=*/*.parquet")
    written = sum(file.stat().st_size for file in files)
    assert estimate["estimated_bytes"]["candidates"] == pytest.approx(written, rel=0.3)
