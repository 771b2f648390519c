"""Bad inputs after a healthy run. `tests/unit/checks` covers each check's thresholds."""

import datetime as dt
from dataclasses import asdict

import pandas as pd
import pytest

from semgen import api
from semgen.errors import InputError, RefusedError
from semgen.warehouse.store import RunIdentity
from tests.support.shops import CUTOFF, DATE, HEAVY_USER, RETIRED_FAN, subtract_days

NEXT_DATE = DATE + dt.timedelta(days=1)


def read_versions(shop):
    return [shop.store.read_version(table) for table in shop.list_published_tables()]


def record_as_killed(shop, record):
    """Replace the row of `record` with one that a kill leaves, which has no commits."""
    values = asdict(record) | {"status": "running", "finished_at": None, "output_versions": {}}
    shop.store.record_run(values, RunIdentity(record.run_date, record.run_id, record.started_at))


def keep_last_day(shop):
    shop.clicks = shop.clicks[shop.clicks.ts >= CUTOFF]


def use_one_user_id(shop):
    shop.clicks.user_id = 0


def change_user_ids(shop):
    shop.clicks.user_id += 5000


def rename_available(shop):
    shop.items = shop.items.rename(columns={"available": "in_stock"})


def remove_categories(shop):
    shop.items.category = pd.Series(None, shop.items.index, dtype="str")


def remove_six_days(shop):
    shop.clicks = shop.clicks[~shop.clicks.ts.between(subtract_days(7), subtract_days(1.01))]


def give_last_day_to_a_bot(shop):
    shop.clicks = shop.clicks[shop.clicks.ts < CUTOFF]
    shop.add_clicks(*[(666, f"item{n:03}", subtract_days(-0.5)) for n in range(20)])


def add_unknown_items_on_last_day(shop):
    shop.add_clicks(*[(user, "unknown", subtract_days(-0.5)) for user in range(25)])


def add_unreadable_times(shop):
    shop.add_clicks(*[(user, "item001", pd.NaT) for user in range(25)])
    shop.clicks.ts = pd.to_datetime(shop.clicks.ts, utc=True)


def load_last_day_twice(shop):
    shop.add_day(DATE)


@pytest.mark.parametrize(
    ("corrupt_input", "message"),
    [
        (keep_last_day, "has 0 clicks in the 28 days before 2026-03-31.*\n.*history_intact"),
        (use_one_user_id, "have the same user ID.\n.*users_plausible"),
        (change_user_ids, "0% of the user IDs of 2026-03-31.*\n.*users_retained"),
        (rename_available, "items.columns.available is missing.*\n.*columns_intact"),
        (remove_categories, "items.columns.category is missing or empty"),
        (remove_six_days, "clicks in the 7 days before 2026-03-31"),
        (give_last_day_to_a_bot, "The 20 clicks of 2026-03-31 are from 1 users"),
        (add_unknown_items_on_last_day, "25 of the 45 clicks of 2026-03-31 can't be used"),
        (add_unreadable_times, "25 of the 45 clicks of 2026-03-31 can't be used"),
        (load_last_day_twice, "100% of the clicks of 2026-03-31 occur more than once"),
    ],
)
def test_bad_inputs_are_refused(published_shop, corrupt_input, message):
    published_shop.add_day(DATE)
    corrupt_input(published_shop)
    config, versions = published_shop.write_config(), read_versions(published_shop)
    with pytest.raises(RefusedError, match=message) as refusal:
        api.run(published_shop.spark, config, NEXT_DATE)
    assert refusal.value.exit_code == 3
    assert read_versions(published_shop) == versions


def test_a_duplicated_day_stays_refused(published_shop):
    shop = published_shop
    for days in (0, *range(20)):
        shop.add_day(DATE + dt.timedelta(days=days))
    with pytest.raises(RefusedError, match=f"100% of the clicks of {DATE} occur more than once"):
        api.check(shop.spark, shop.write_config(), DATE + dt.timedelta(days=20))


def test_an_excluded_bot_does_not_refuse_a_day_with_fewer_users(published_shop):
    shop = published_shop
    shop.add_day(DATE - dt.timedelta(days=7), range(120))
    shop.add_day(DATE)
    shop.add_clicks(*[(666, "item001", subtract_days(-n / 2000)) for n in range(1000)])
    assert all(api.check(shop.spark, shop.write_config(), NEXT_DATE).values())


def test_an_erasure_is_no_loss_of_history(published_shop):
    shop = published_shop
    shop.add_day(DATE)
    config = shop.write_config()
    api.erase(shop.spark, config, [HEAVY_USER, RETIRED_FAN, *range(40, 120)])
    assert all(api.check(shop.spark, config, NEXT_DATE).values())
    assert api.recall(shop.spark, config, DATE).checks["stats_reusable"]
    keep_last_day(shop)
    with pytest.raises(RefusedError, match="history_intact"):
        api.check(shop.spark, shop.write_config(), NEXT_DATE)


def test_a_rolled_back_override_is_no_reference_and_its_statistics_are_not_reused(published_shop):
    shop, healthy_items = published_shop, published_shop.items.copy()
    shop.add_day(DATE)
    shop.items.available = shop.items.index < 20
    settings = {"checks": {"override": ["catalogue_intact"]}, "pools": {"main": {}, "extra": {}}}
    record_as_killed(shop, api.run(shop.spark, shop.write_config(**settings), NEXT_DATE))
    config = shop.write_config()
    api.rollback(shop.spark, config, NEXT_DATE, ["extra"])  # Pool main is still served.
    assert all(api.check(shop.spark, config, NEXT_DATE).values())

    api.rollback(shop.spark, config, NEXT_DATE)
    versions = read_versions(shop)
    for command in (api.run, api.train):
        with pytest.raises(RefusedError, match=f"20 items .* on {DATE} there were 300"):
            command(shop.spark, config, NEXT_DATE)
    shop.items = healthy_items
    with pytest.raises(RefusedError, match="20 items were available, and 300 are now"):
        api.recall(shop.spark, shop.write_config(), NEXT_DATE)
    assert read_versions(shop) == versions


def test_a_killed_rerun_hides_no_served_user_and_its_statistics_are_not_reused(published_shop):
    shop = published_shop
    shop.add_day(DATE)
    change_user_ids(shop)
    record = api.stats(shop.spark, shop.write_config(checks={"override": ["users_retained"]}), DATE)
    record_as_killed(shop, record)
    config = shop.write_config()
    with pytest.raises(RefusedError, match="0% of the user IDs"):
        api.check(shop.spark, config, NEXT_DATE)
    record.measures = {}  # A killed `stats` has recorded only its start.
    record_as_killed(shop, record)
    with pytest.raises(InputError, match="unfinished run"):
        api.recall(shop.spark, config, DATE)


def test_recall_checks_the_current_items_and_reader_options(published_shop):
    shop = published_shop
    clicks = {"source": "clicks.parquet", "options": {"pathGlobFilter": "*.parquet"}}
    with pytest.raises(InputError, match=r"made with another clicks\.options"):
        api.recall(shop.spark, shop.write_config(clicks=clicks), DATE)
    shop.items.available = shop.items.index < 20
    with pytest.raises(RefusedError, match=r"20 items .* there were 300"):
        api.recall(shop.spark, shop.write_config(), DATE)


def test_train_and_tokenize_share_the_checks_and_their_overrides(shop):
    shop.items = shop.items.drop(columns="sid")
    shop.add_clicks(*[(user, "unknown", subtract_days(0.5)) for user in range(25)])
    shop.add_clicks(*[(user, "item001", subtract_days(0.5)) for user in range(100)] * 2)
    shop.add_clicks(*[(None, "item001", subtract_days(9))] * 200)
    shop.clicks.user_id = shop.clicks.user_id.astype("Int64")
    with pytest.raises(RefusedError, match="clicks can't be used"):
        api.train(shop.spark, shop.write_config(), DATE)
    config = shop.write_config(checks={"override": ["few_rows_dropped"]})
    for command in (api.train, api.tokenize):
        with pytest.raises(RefusedError, match="occur more than once"):
            command(shop.spark, config, DATE)
    assert not shop.store.has_table("item_sids")


@pytest.mark.parametrize("command", [api.run, api.stats, api.recall, api.train, api.tokenize])
def test_a_future_date_is_rejected_in_the_configured_zone(shop, command):
    config = shop.write_config(timezone="Etc/GMT+12")
    date_in_the_east = pd.Timestamp.now("Etc/GMT-14").date()  # 26 hours ahead
    with pytest.raises(InputError, match=r"is in the future: today is .* in Etc/GMT\+12"):
        command(shop.spark, config, date_in_the_east)
    assert not (shop.directory / "warehouse").exists()
