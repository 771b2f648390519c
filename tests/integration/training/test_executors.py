"""`train.workers` in local mode. tests/system has a cluster, and a killed executor."""

import os

import pytest

from semgen.core.models.backbone import ItemFeatures
from semgen.core.models.kinds import AUTOREGRESSIVE
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import ItemArrays
from semgen.spark.distributor import run_on_partitions
from semgen.spark.scope import SparkScope
from semgen.training.executors import train_on_executors
from semgen.training.objective import prepare_training_data
from semgen.training.sample import build_training_sample
from semgen.training.validation import build_validation_catalog, compute_ndcg_at_100
from tests.support.shops import DATE, TWINS, Shop, subtract_days


@pytest.fixture(autouse=True)
def _bind_gloo_to_loopback(spark, monkeypatch):
    monkeypatch.setitem(spark.sparkContext.environment, "GLOO_SOCKET_IFNAME", "lo")


def test_workers_train_on_all_clicks_and_hold_out_the_drivers_validation(spark, tmp_path):
    shop = Shop.create_with_edge_cases(spark, tmp_path)
    shop.add_items(("a new item", "c0", None, True))  # It shifts the indices of the others.
    shop.add_clicks(*[(1000 + n // 4, TWINS[n % 97], subtract_days(1)) for n in range(2000)])
    config = shop.write_config(train={"workers": 2, "max_clicks": 1000, "max_steps": 3})
    with SparkScope(spark, config) as scope:
        inputs = read_sources(scope, config, RunDate(DATE, "UTC"))
        items = ItemArrays.collect(inputs.items)
        sample = build_training_sample(inputs.clicks.rows, inputs.items, items, config.train)
        data = prepare_training_data(sample, config, cutoff=None)
        result = train_on_executors(sample.worker_input, sample, data, AUTOREGRESSIVE, None, None)
    assert len(sample.users.sequences.values) < 1500 < result.click_count == len(shop.clicks)
    catalog = build_validation_catalog(ItemFeatures(sample.sids, result.slots))
    scores = compute_ndcg_at_100(result.backbone, AUTOREGRESSIVE, catalog, result.validation_sets)
    assert 0 < result.best.ndcg_at_100 == pytest.approx(float(scores.mean()))


def test_the_tasks_keep_their_environment(spark):
    def describe_task(rows, rendezvous):
        return rows["id"].to_pylist(), rendezvous.rank, os.environ.get("CUDA_VISIBLE_DEVICES")

    rows, devices = spark.range(6, numPartitions=2), os.environ.get("CUDA_VISIBLE_DEVICES")
    for _ in range(2):  # The second job reuses the Python workers.
        assert run_on_partitions(rows, 2, describe_task) == ([0, 1, 2], 0, devices)
