"""Bad input and bad models: a clear error, and nothing published."""

import datetime as dt

import pytest
import torch

from semgen import api
from semgen.errors import InputError, RefusedError
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry
from semgen.run_date import RunDate
from tests.support.shops import DATE


def register_nan_model(config):
    tracker = Tracker(config)
    registry = ModelRegistry(tracker, "semgen")
    model = registry.load(registry.list_versions()[0])
    with torch.no_grad():
        model.backbone.heads[1].user.weight[3] = torch.nan
    with tracker.track_run("train", "broken") as run:
        registry.promote(registry.register(model, run, RunDate(DATE, "UTC"), ""))


def corrupt_model(shop):
    register_nan_model(shop.write_config())


def add_duplicate_item(shop):
    shop.add_items(("007", "c0", [0, 0, 0], True))


def add_short_sid(shop):
    shop.add_items(("short", "c0", [0, 0], True))


def rename_time_column(shop):
    shop.clicks = shop.clicks.rename(columns={"ts": "time"})


def make_clicks_stale(shop):
    shop.clicks.ts -= dt.timedelta(days=30)


def replace_sids(shop):
    shop.items.sid = [[sid[0], 9 - sid[1], sid[2]] for sid in shop.items.sid]


def add_unknown_code(shop):
    shop.add_items(*[(f"new{index}", "c0", [0, 10, 0], True) for index in range(20)])


def extend_sids(shop):
    shop.items.sid = [[*sid, 0] for sid in shop.items.sid]


def drop_most_items(shop):
    shop.items = shop.items.iloc[:20]


def truncate_last_day(shop):
    for age in range(1, 29):
        shop.add_day(DATE - dt.timedelta(days=age), range(40 if age == 1 else 300))


def make_items_unavailable(shop):
    shop.items.available = False


@pytest.mark.parametrize(
    ("corrupt_input", "error", "message"),
    [
        (corrupt_model, RefusedError, "NaN or infinite logits"),
        (add_duplicate_item, InputError, "duplicate item_id, '007'"),
        (add_short_sid, InputError, "mixed length: item 'short' has 2 codes"),
        (rename_time_column, InputError, "no column 'ts'.*'time'.*\nSet clicks.columns.ts"),
        (make_clicks_stale, InputError, "no clicks in the 30 days before 2026-03-31"),
        (replace_sids, RefusedError, "301 items.*reassigned.*\n.*retrain"),
        (add_unknown_code, RefusedError, "20 of 320 .*beyond.*\n.*retrain"),
        (extend_sids, RefusedError, "4 codes.*\n.*retrain"),
        (drop_most_items, RefusedError, "clicks can't be used .unknown_item"),
        (truncate_last_day, RefusedError, "2026-03-30 has .* usual.\n.*--override"),
        (make_items_unavailable, RefusedError, "No item with a SID is available"),
    ],
)
def test_nothing_is_published(shop, corrupt_input, error, message):
    corrupt_input(shop)
    with pytest.raises(error, match=message) as raised:
        api.run(shop.spark, shop.write_config(), DATE)
    assert shop.list_published_tables() == []
    [row] = shop.store.read("runs").collect()
    assert row.status == ("refused" if error is RefusedError else "failed")
    assert row.error == str(raised.value)
    assert list(row.checks.values()).count(False) == 1


def test_a_date_before_the_models_cutoff_is_refused(shop):
    with pytest.raises(RefusedError, match="semgen train --date 2026-03-30"):
        api.run(shop.spark, shop.write_config(), "2026-03-30")
    assert shop.list_published_tables() == []


def test_an_output_that_cannot_be_written(shop):
    with pytest.raises(InputError, match="Can't write to"):
        api.stats(shop.spark, shop.write_config(output="items.parquet/out"), DATE)


def test_a_missing_model_names_the_train_command(shop):
    with pytest.raises(InputError, match=r"no model named other\. Run `semgen train"):
        api.run(shop.spark, shop.write_config(mlflow={"model_name": "other"}), DATE)


def test_recall_without_statistics_is_refused(shop):
    with pytest.raises(InputError, match="no statistics for 2026-03-31"):
        api.recall(shop.spark, shop.write_config(), DATE)


def test_failures_leave_the_published_tables_unchanged(published_shop):
    shop = published_shop
    for settings, error, message in [
        ({"pcp": {"rho": 1}}, InputError, "made with another pcp.rho"),
        ({"pools": {"p": {"where": "colour = 1"}}}, InputError, "pools.p.where.*colour"),
        ({"pools": {"p": {"where": "false"}}}, RefusedError, "Pool p has no item"),
        ({"pools": {"p": {"users": "user_id >"}}}, InputError, "pools.p.users"),
        ({"pools": {"p": {"users": "user_id < 0"}}}, RefusedError, "No user is in any pool"),
    ]:
        with pytest.raises(error, match=message):
            api.recall(shop.spark, shop.write_config(**settings), DATE)
    runs = reversed(api.status(shop.spark, shop.write_config(), limit=5).runs)
    # An invalid predicate is no check's failure.
    assert [[name for name in run["checks"] if not run["checks"][name]] for run in runs] == [
        ["stats_current"],
        [],
        ["model_fits_items"],
        [],
        ["users_decoded"],
    ]
    shop.clicks.user_id = shop.clicks.user_id.astype(str)
    with pytest.raises(InputError, match="stores user_id as bigint, but it is now string"):
        api.run(shop.spark, shop.write_config(), DATE)
    assert [shop.store.read_version(table) for table in shop.list_published_tables()] == [0] * 7
