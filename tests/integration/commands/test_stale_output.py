"""Consumers, `explain` and `evaluate` never get output from the wrong date or settings."""

import datetime as dt
from unittest import mock

import pytest

from semgen import api, display
from semgen.commands.context import open_context
from semgen.commands.steps.availability import restore_availability
from semgen.core.bundle import Bundle
from semgen.errors import InputError, SemgenError
from semgen.sources.inputs import read_sources
from semgen.spark.delta import DeltaTable
from semgen.warehouse.store import Store
from semgen.warehouse.tables import TABLES
from tests.support.consumers import (
    DEFAULT_LISTS_QUERY,
    LISTS_QUERY,
    RELEASED_DEFAULT_LISTS_QUERY,
    RELEASED_LISTS_QUERY,
    publish_lists,
    query_served_dates,
    run_query,
)
from tests.support.shops import DATE, subtract_days

DAYS = [DATE + dt.timedelta(days=count) for count in range(6)]
RELEASED_QUERIES = (RELEASED_LISTS_QUERY, RELEASED_DEFAULT_LISTS_QUERY)


def assert_served(shop, expected):
    for query in RELEASED_QUERIES:
        assert query_served_dates(shop, query) == expected


def patch_tables(*names):
    """Limit `maintain` to the tables `names`, as each takes seconds."""
    return mock.patch("semgen.commands.maintain.TABLES", {name: TABLES[name] for name in names})


def test_renamed_and_empty_pools_are_retired_until_a_rollback_names_them(published_shop, capsys):
    shop, spark = published_shop, published_shop.spark
    shop.add_day(DATE)
    config = shop.write_config(pools={"renamed": {"k": 3}, "nobody": {"users": "false"}})
    history = {row["user_id"]: row for row in run_query(shop, RELEASED_LISTS_QUERY)}
    api.run(spark, config, DAYS[1])
    assert {row["pool"] for row in run_query(shop, LISTS_QUERY)} == {"renamed"}
    for query in RELEASED_QUERIES:
        tombstones = [
            (row["pool"], row.get("user_id"), row["item_ids"], row["scores"], row["run_date"])
            for row in run_query(shop, query)
            if row["pool"] != "renamed"
        ]
        assert sorted(tombstones) == [(name, None, [], [], DAYS[1]) for name in ("main", "nobody")]
    display.print_status(api.status(spark, config, limit=1))
    assert capsys.readouterr().out.splitlines()[:2] == [
        f"Consumers get: renamed of {DAYS[1]}",
        f"Retired: main as of {DAYS[1]}, nobody as of {DAYS[1]}",
    ]
    bundle = Bundle(api.export(spark, config, DAYS[1], out=shop.directory / "bundle"))
    assert list(bundle.pools) == ["renamed"]
    with pytest.raises(InputError, match="it is retired"):
        api.explain(spark, config, DAYS[1], user=1, pool="nobody")

    publish_lists(shop, DAYS[2], ["renamed"])
    publish_lists(shop, DATE, ["renamed"])  # a backfill with the new config
    publish_lists(shop, DAYS[1], ["main"])  # and one with the old config
    api.rollback(spark, config, DAYS[1])
    assert_served(shop, {"renamed": DAYS[2]})

    api.rollback(spark, config, DAYS[1], ["main"])
    assert_served(shop, {"main": DATE, "renamed": DAYS[2]})
    rows = run_query(shop, RELEASED_LISTS_QUERY)
    assert {row["user_id"]: row for row in rows if row["pool"] == "main"} == history


def test_a_rerun_retires_a_removed_pool_and_keeps_its_lists(shop):
    publish_lists(shop, DATE, ["main", "old"])
    for _ in range(2):
        publish_lists(shop, DATE, ["main"], user_id=2)
        assert_served(shop, {"main": DATE})
        assert list(shop.read_lists("old").index) == [1]
    record = api.rollback(shop.spark, shop.write_config(), DATE, ["old"])
    assert record.warnings[-1] == f"Pool old is restored. Consumers now get {DATE}."
    assert_served(shop, {"main": DATE, "old": DATE})

    publish_lists(shop, DATE, ["old"])
    publish_lists(shop, DATE, ["main", "old"])
    assert_served(shop, {"main": DATE, "old": DATE})


def test_a_failing_pool_is_retired_and_its_expired_lists_never_return(shop):
    publish_lists(shop, DATE, ["main", "sale"])
    replace = Store.replace

    def interrupt_candidates(store, table, *arguments):
        if table == "candidates":
            raise KeyboardInterrupt
        return replace(store, table, *arguments)

    with (
        mock.patch.object(Store, "replace", interrupt_candidates),
        pytest.raises(KeyboardInterrupt),
    ):
        publish_lists(shop, DAYS[1], ["main", "sale"])
    for query in (LISTS_QUERY, DEFAULT_LISTS_QUERY):
        assert query_served_dates(shop, query) == {"main": DATE, "sale": DATE}

    publish_lists(shop, DAYS[3], ["main"], failed_pools=["sale"])
    assert_served(shop, {"main": DAYS[3], "sale": DATE})
    publish_lists(shop, DAYS[4], ["main"], failed_pools=["sale"])
    assert_served(shop, {"main": DAYS[4]})
    publish_lists(shop, DAYS[5], ["new"], only_pools=["new"])
    assert_served(shop, {"main": DAYS[4], "new": DAYS[5]})

    config = shop.write_config(pools={"main": {}, "sale": {}}, retention_days=1)
    with patch_tables("candidates"):
        api.maintain(shop.spark, config, DAYS[5])
    assert min(shop.read_table("candidates").run_date) == DAYS[3]
    assert_served(shop, {"main": DAYS[4], "new": DAYS[5]})


def test_a_kept_list_that_has_lost_too_many_items_is_decoded_again(local_run, published_shop):
    shop, first = published_shop, local_run.read_lists()
    removed = set(first.item_ids[100][-11:])
    shop.items.loc[shop.items.item_id.isin(removed), "available"] = False
    shop.add_day(DATE)
    api.run(shop.spark, shop.write_config(pools={"main": {"refresh_days": 1}}), DAYS[1])
    second = shop.read_lists(date=DAYS[1]).drop(range(20))  # Those users have a new click.
    kept_counts = [len(set(item_ids) - removed) for item_ids in first.item_ids[second.index]]
    assert list(zip(second.age_days, second.item_ids.map(len), strict=True)) == [
        (1, count) if count >= 90 else (0, 100) for count in kept_counts
    ]
    assert set(second.age_days) == {0, 1}


def test_maintain_continues_after_a_catalog_managed_table_and_a_failed_one(published_shop):
    shop, execute = published_shop, DeltaTable.execute
    config = shop.write_config()
    (shop.directory / "warehouse/user_alpha/_delta_log" / f"{1:020}.json").write_text("{corrupt")

    def block_maintenance(table, command, clauses=""):
        # Only a Unity Catalog server can create such a table, so this raises Delta's error for one.
        if table.location.endswith("/item_popularity") and command in ("OPTIMIZE", "VACUUM"):
            raise RuntimeError(
                f"[DELTA_UNSUPPORTED_CATALOG_MANAGED_TABLE_OPERATION] {command} is blocked by the "
                "catalog for Catalog-Managed tables."
            )
        return execute(table, command, clauses)

    with (
        patch_tables("item_popularity", "user_alpha", "default_candidates"),
        mock.patch.object(DeltaTable, "execute", block_maintenance),
        pytest.raises(SemgenError, match="failed for user_alpha; the other tables are maintained"),
    ):
        api.maintain(shop.spark, config, DATE)
    [run] = shop.read_table("runs").query("command == 'maintain'").itertuples()
    assert run.status == "failed"
    assert dict(run.output_versions).keys() == {"item_popularity", "default_candidates"}
    assert "Skipped OPTIMIZE and VACUUM of item_popularity" in run.warnings[0]
    history = shop.store.get_table("default_candidates").execute("DESCRIBE HISTORY")
    assert history.head().operation == "VACUUM END"


def test_explain_describes_only_the_published_list(published_shop):
    shop, spark = published_shop, published_shop.spark
    with pytest.raises(InputError, match="with other settings"):
        api.explain(spark, shop.write_config(pcp={"gamma": 9}), DATE, user=3)
    with pytest.raises(InputError, match=r"was in pool main .* pools\.main\.users"):
        api.explain(spark, shop.write_config(pools={"main": {"users": "false"}}), DATE, user=3)

    expected = list(shop.read_lists().item_ids[3])
    shop.items.loc[shop.items.item_id == expected[0], "available"] = False
    explanation = api.explain(spark, shop.write_config(), DATE, user=3)
    assert explanation.item_ids == expected
    assert explanation.sentence == "The item is number 1 of 100 in the list."

    shop.items = shop.items[shop.items.item_id != expected[0]]
    explanation = api.explain(spark, shop.write_config(), DATE, user=3)
    assert explanation.sentence.startswith("This replay is not the published list")


def test_a_past_date_has_the_availability_that_was_served(published_shop):
    shop = published_shop
    stored = set(shop.items.query("available").item_id)
    shop.items.available = False
    shop.add_items(("clicked", "c0", [0, 0, 0], False), ("added-later", "c0", [0, 0, 0], True))
    shop.add_clicks((1, "clicked", subtract_days(-0.5)))

    def read_available_items(date):
        with open_context(shop.spark, shop.write_config(), date, "evaluate") as context:
            current = read_sources(context.scope, context.config, context.run_date)
            inputs, _ = restore_availability(
                context, current, current.clicks.rows, context.run_date
            )
            eligible = inputs.select_eligible(None, "")
            items = inputs.items.where("available").join(eligible, "item")
            return {row.item_id for row in items.collect()}

    assert read_available_items(DATE) == stored
    assert read_available_items(DAYS[1]) == {*stored, "clicked"}
    api.rollback(shop.spark, shop.write_config(), DATE)
    # With no served date, an unavailable item counts only if it was clicked in the last horizon.
    recent = shop.clicks[shop.clicks.ts.between(subtract_days(7), subtract_days(0), "left")]
    assert read_available_items(DATE) == {*recent.item_id, "added-later"} < set(shop.items.item_id)
