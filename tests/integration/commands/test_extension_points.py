"""A decoder and a table, each added through one spec and no other change."""

import datetime as dt
from unittest import mock

import pytest
from pyspark.sql import functions as F

from semgen import api
from semgen.core.bundle import Bundle
from semgen.core.decoders import DECODERS
from semgen.errors import InputError
from semgen.warehouse.tables import RUNS, TABLES, Stage, TableSpec
from tests.support.shops import DATE
from tests.support.toy_decoder import TOY

LATER = DATE + dt.timedelta(days=2)
SETTINGS = {
    "pools": {"main": {"decoder": "toy", "score": -2, "exclude_seen": True}},
    "evaluate": {"days": 2},
    "retention_days": 1,
}
LIST_COUNTS = TableSpec(
    "list_counts",
    {"pool": "The pool", "lists": "Its number of lists"},
    Stage.RECALL,
    produce=lambda outputs: outputs["candidates"].groupBy("pool").agg(F.count("*").alias("lists")),
    is_rolled_back=True,
)


@pytest.fixture(scope="module")
def extended(trained, tmp_path_factory):
    with (
        mock.patch.dict(DECODERS, {TOY.name: TOY}),
        mock.patch.dict(TABLES, {LIST_COUNTS.name: LIST_COUNTS}),
    ):
        shop = trained.copy(tmp_path_factory.mktemp("extended"))
        shop.known_clicks = shop.clicks
        shop.add_day(DATE)
        shop.add_day(DATE + dt.timedelta(days=1))
        shop.settings = shop.write_config(**SETTINGS)
        shop.record = api.run(shop.spark, shop.settings, DATE)
        yield shop


def test_run_and_export_use_a_registered_decoder(extended):
    items = extended.read_table("item_popularity").query("available and run_date == @DATE")
    ranking = items.sort_values(["clicks", "item_id"], ascending=[False, True]).item_id.tolist()
    seen = extended.known_clicks.groupby("user_id").item_id.agg(set)
    lists = extended.read_lists()
    assert list(lists.index) == list(seen.index)
    for user, row in lists.iterrows():
        assert list(row.item_ids) == [item for item in ranking if item not in seen[user]][:5]
        assert list(row.scores) == [-2] * 5

    directory = api.export(extended.spark, extended.settings, DATE, out=extended.directory / "out")
    assert Bundle(directory).recommend([[]])[0].item_ids == ranking[:5]


def test_evaluate_scores_a_registered_decoder_against_its_baselines(extended, tmp_path):
    result = api.evaluate(extended.spark, extended.settings, DATE, out=tmp_path)
    metrics = result.metrics["main"]
    assert list(metrics["baselines"])[:3] == ["pcp", "most_popular", "item_to_item"]
    assert metrics["recall_at_5"] > 0
    for name in ("recall_at_5", "gini_at_5"):
        assert metrics[name] == pytest.approx(metrics["baselines"]["most_popular"][name])
    assert metrics["gini_at_5"] != pytest.approx(metrics["baselines"]["pcp"]["gini_at_5"])
    assert "score: -2" in result.report.read_text()


@pytest.mark.parametrize(
    ("override", "message"),
    [("pools.main.score=1", "pools.main.score: .* 0"), ("pools.main.decoder=pcp", "decoder: toy")],
)
def test_the_config_validates_a_registered_decoders_parameters(extended, override, message):
    with pytest.raises(InputError, match=message):
        api.load_config(extended.directory / "semgen.yaml", [override])


def test_a_registered_table_is_committed_expired_and_rolled_back(extended):
    def read_rows():
        rows = extended.store.read(LIST_COUNTS.name).select("run_date", "pool", "lists")
        return sorted(map(tuple, rows.collect()))

    spark, config, user_count = extended.spark, extended.settings, extended.clicks.user_id.nunique()
    assert extended.record.output_versions[LIST_COUNTS.name] == 0
    api.run(spark, config, LATER)
    assert read_rows() == [(DATE, "main", user_count), (LATER, "main", user_count)]

    # Maintaining the other tables would only add time.
    with mock.patch.dict(TABLES, {spec.name: spec for spec in (RUNS, LIST_COUNTS)}, clear=True):
        api.maintain(spark, config, LATER)
    assert read_rows() == [(LATER, "main", user_count)]

    api.rollback(spark, config, LATER)
    assert read_rows() == []
