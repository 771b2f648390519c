"""Three runs of one shop, and the operations on their tables."""

import datetime as dt
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from deltalake import DeltaTable

from semgen import api, display
from semgen.commands.recording import open_recorded_context
from semgen.commands.steps.publishing import publish_tables
from semgen.core.bundle import Bundle
from semgen.errors import InputError, RefusedError
from semgen.warehouse.tables import TABLES, Stage
from tests.support.consumers import query_served_dates
from tests.support.shops import COLUMNS, DATE, assert_same_lists, subtract_days

SECOND, THIRD = (DATE + dt.timedelta(days=n) for n in (1, 2))
LATE_USER = 50
SETTINGS = {
    "timezone": "UTC",
    "lookback_days": 40,
    "pcp": {"gamma": 4, "prior_mean": "auto", "count": "once_per_day"},
    "pools": {
        "main": {"k": 20},
        "lazy": {"k": 20, "refresh_days": 1},
        "sale": {"k": 5, "where": "category = 'c3'", "personalize": False, "optional": True},
    },
}


@pytest.fixture(scope="module")
def published(trained, tmp_path_factory):
    """Before the second run, an item is removed, a click arrives late, and `sale` is empty."""
    shop = trained.copy(tmp_path_factory.mktemp("published"))
    shop.add_items(("no-sid-yet", "c0", None, True))
    shop.add_clicks((3, "no-sid-yet", subtract_days(2)))
    shop.records = [api.run(shop.spark, shop.write_config(**SETTINGS), DATE)]
    shop.bundle = api.export(
        shop.spark, shop.write_config(**SETTINGS), DATE, out=shop.directory / "bundle"
    )
    shop.first_clicks = shop.clicks

    shop.removed_item = shop.read_lists("lazy").item_ids[100][0]
    shop.items.loc[shop.items.item_id == shop.removed_item, "available"] = False
    shop.items.loc[shop.items.category == "c3", "category"] = "c4"
    shop.add_clicks((LATE_USER, "item196", subtract_days(0.01)))
    for date in (SECOND, THIRD):
        shop.add_day(
            date - dt.timedelta(days=1), range(20) if date == SECOND else range(1000, 1060)
        )
        shop.records.append(api.run(shop.spark, shop.write_config(**SETTINGS), date))
    return shop


@pytest.fixture
def shop_copy(published, tmp_path):
    return published.copy_with_warehouse(tmp_path)


def count_rows_by_run(shop, table="candidates"):
    return shop.read_table(table).groupby(["run_date", "pool", "run_id"]).size().to_dict()


def test_delta_rs_reads_every_table(published):
    for name, columns in COLUMNS.items():
        rows = DeltaTable(published.directory / "warehouse" / name).to_pyarrow_table(
            engine="datafusion"
        )
        assert rows.column_names == list(columns)
        assert len(rows) == published.store.read(name).count() > 0


def test_an_optional_pool_fails_alone_and_consumers_keep_its_previous_date(published):
    record = published.records[1]
    assert record.status == "partial"
    assert "has no item to show" in record.failed_pools["sale"]
    assert [name for name, passed in record.checks.items() if not passed] == [
        "sale.model_fits_items"
    ]
    assert query_served_dates(published) == {"main": THIRD, "lazy": THIRD, "sale": DATE}


def test_inactive_users_keep_their_list_without_removed_items(published):
    first, second, third = (published.read_lists("lazy", date) for date in (DATE, SECOND, THIRD))
    active = [*range(20), LATE_USER]
    assert list(second.index[second.age_days == 0]) == active
    assert_same_lists(second.loc[active], published.read_lists("main", SECOND).loc[active])
    for user, row in second.drop(active).iterrows():
        before = zip(first.item_ids[user], first.scores[user], strict=True)
        expected = [pair for pair in before if pair[0] != published.removed_item]
        assert list(zip(row.item_ids, row.scores, strict=True)) == expected
        assert (row.age_days, row.alpha) == (1, first.alpha[user])
    assert len(second.item_ids[100]) == 19
    assert list(third.index[third.age_days == 1]) == active  # The rest have reached the limit.
    assert set(published.read_table("candidates").query("pool != 'lazy'").age_days) == {0}


def test_a_one_pool_rerun_with_other_settings_keeps_no_list_and_touches_nothing_else(shop_copy):
    config = shop_copy.write_config(**SETTINGS | {"pools": {"lazy": {"k": 21, "refresh_days": 1}}})
    before = count_rows_by_run(shop_copy)
    run_id = api.recall(shop_copy.spark, config, SECOND, pools=["lazy"]).run_id
    assert set(shop_copy.read_lists("lazy", SECOND).age_days) == {0}
    assert count_rows_by_run(shop_copy) == {
        (date, pool, run_id if (date, pool) == (SECOND, "lazy") else writer): rows
        for (date, pool, writer), rows in before.items()
    }


def test_drift_is_reported_and_does_not_block(published):
    assert not published.records[0].warnings
    assert any(warning.startswith("Drift: users is 1") for warning in published.records[2].warnings)


def test_rollback_withdraws_one_date(shop_copy):
    config = shop_copy.write_config(**SETTINGS)
    before = {
        table: count_rows_by_run(shop_copy, table) for table in ("candidates", "default_candidates")
    }
    record = api.rollback(shop_copy.spark, config, THIRD)
    assert f"Pool main is withdrawn for {THIRD}. Consumers now get {SECOND}." in record.warnings
    assert query_served_dates(shop_copy) == {"main": SECOND, "lazy": SECOND, "sale": DATE}
    for table, rows in before.items():
        assert count_rows_by_run(shop_copy, table) == {
            key: count for key, count in rows.items() if key[0] != THIRD
        }
    with pytest.raises(InputError, match=f"The latest are for {SECOND}"):
        api.rollback(shop_copy.spark, config, THIRD)


def test_a_refusal_leaves_the_tables_and_an_override_is_recorded(shop_copy, capsys):
    for age in range(2, 30):
        shop_copy.add_day(THIRD - dt.timedelta(days=age), range(400))
    config = shop_copy.write_config(**SETTINGS)
    versions = [shop_copy.store.read_version(table) for table in shop_copy.list_published_tables()]
    for command in (api.check, api.run):
        with pytest.raises(RefusedError, match="has 60 usable clicks"):
            command(shop_copy.spark, config, THIRD)
    assert [
        shop_copy.store.read_version(table) for table in shop_copy.list_published_tables()
    ] == versions

    override = {"checks": {"override": ["last_day_arrived"]}}
    api.stats(shop_copy.spark, shop_copy.write_config(**SETTINGS | override), THIRD)
    status = api.status(shop_copy.spark, config, limit=2)
    assert [(run["status"], run["overridden_checks"]) for run in status.runs] == [
        ("succeeded", ["last_day_arrived"]),
        ("refused", []),
    ]
    display.print_status(status)
    assert "failed: last_day_arrived (overridden)" in capsys.readouterr().out


def test_an_item_table_that_lost_most_of_its_sids_is_refused(shop_copy):
    shop_copy.items.sid = [sid if n < 99 else None for n, sid in enumerate(shop_copy.items.sid)]
    with pytest.raises(RefusedError, match=f"on {DATE} there were 300"):
        api.stats(shop_copy.spark, shop_copy.write_config(**SETTINGS), THIRD)


def test_a_superseded_run_writes_nothing_and_new_statistics_cannot_be_exported(shop_copy):
    config = shop_copy.write_config(**SETTINGS)
    versions = [
        shop_copy.store.read_version(table) for table in ("default_candidates", "candidates")
    ]
    with open_recorded_context(shop_copy.spark, config, THIRD, "run") as superseded:
        api.stats(shop_copy.spark, config, THIRD)
        outputs = {
            stage: {
                name: shop_copy.store.read(name)
                for name, spec in TABLES.items()
                if spec.stage is stage and not spec.is_optional
            }
            for stage in Stage
        }
        with pytest.raises(RefusedError, match="started later"):
            publish_tables(superseded, outputs)
    assert [
        shop_copy.store.read_version(table) for table in ("default_candidates", "candidates")
    ] == versions
    with pytest.raises(InputError, match="statistics were made again"):
        api.export(shop_copy.spark, config, THIRD, ["main"], out=shop_copy.directory / "bundle")


def test_maintain_compacts_and_expires_only_on_request(shop_copy):
    shop_copy.write_config()
    before = count_rows_by_run(shop_copy)
    orphan_file = shop_copy.directory / "warehouse" / "candidates" / "left-by-a-killed-run.parquet"
    orphan_file.touch()
    os.utime(orphan_file, (0, 0))
    for settings in ({}, SETTINGS | {"retention_days": 1}):  # `sale` is served from the first date.
        # Each table takes seconds, so only the last call below maintains all of them.
        with mock.patch.dict(
            TABLES, {name: TABLES[name] for name in ("candidates", "runs")}, clear=True
        ):
            api.maintain(shop_copy.spark, shop_copy.write_config(**settings), "2030-01-01")
        assert count_rows_by_run(shop_copy) == before
    assert not orphan_file.exists()
    assert len(DeltaTable(shop_copy.store.get_location("candidates")).file_uris()) == 3

    config = shop_copy.write_config(retention_days=1)
    api.maintain(shop_copy.spark, config, "2030-01-01")
    assert count_rows_by_run(shop_copy) == {
        key: count for key, count in before.items() if key[0] != DATE
    }
    assert set(shop_copy.read_table("user_alpha").run_date) == {SECOND, THIRD}
    assert DATE in set(shop_copy.read_table("runs").run_date)


def test_the_bundle_gives_the_published_lists(published):
    bundle = Bundle(published.bundle)
    clicks = published.first_clicks.sample(frac=1, random_state=0).groupby("user_id")
    for pool in SETTINGS["pools"]:
        expected = published.read_lists(pool)
        histories = [
            [
                *clicks.get_group(user)[["item_id", "ts"]].itertuples(index=False),
                ("?", subtract_days(1)),
            ]
            for user in expected.index
        ]
        actual = pd.DataFrame(bundle.recommend(histories, pool, bundle.cutoff), expected.index)
        assert_same_lists(actual, expected)
        assert list(actual.alpha) == pytest.approx(list(expected.alpha), abs=1e-9)
    with pytest.raises(ValueError, match="with a zone"):
        bundle.recommend([[("item001", dt.datetime(2026, 1, 1))]])


def test_the_bundle_needs_core_alone(published, tmp_path):
    shutil.copytree(Path(api.__file__).parent / "core", tmp_path / "semgen" / "core")
    (tmp_path / "semgen" / "__init__.py").touch()
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['pyspark', 'pyarrow', 'mlflow']))\n"
        "from semgen.core.bundle import Bundle\n"
        "print(*Bundle(sys.argv[1]).recommend([[]])[0].item_ids)"
    )
    command = [sys.executable, "-c", program, published.bundle]
    listed = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    default = published.read_table("default_candidates").query(
        "pool == 'main' and run_date == @DATE"
    )
    assert listed == list(default.item_ids.item())


def test_export_refuses_settings_that_were_not_published(published, shop_copy):
    config = shop_copy.write_config(**SETTINGS | {"pools": {"main": {"k": 7}}})
    with pytest.raises(InputError, match="with other settings"):
        api.export(shop_copy.spark, config, DATE, out=shop_copy.directory / "bundle")
    with pytest.raises(InputError, match="is in use"):
        api.export(shop_copy.spark, config, DATE, out=published.bundle)


def test_explain_gives_the_date_on_which_a_kept_list_was_decoded(published):
    config = published.write_config(**SETTINGS)
    with pytest.raises(InputError, match=f"Give --date {DATE}"):
        api.explain(published.spark, config, SECOND, user=100, pool="lazy")
