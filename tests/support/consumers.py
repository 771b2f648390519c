"""What a consumer reads, and lists that are published without decoding."""

import re
from pathlib import Path

from semgen.commands.context import open_context
from semgen.commands.steps.publishing import publish_tables
from semgen.warehouse.tables import Stage

LISTS_QUERY, DEFAULT_LISTS_QUERY = re.findall(
    r"```sql\n(.*?)```", (Path(__file__).parents[2] / "docs" / "tables.md").read_text(), re.S
)
# As release 0.1.0 documents them.
RELEASED_LISTS_QUERY = """
SELECT pool, user_id, item_ids, scores, run_date
FROM candidates
JOIN (SELECT pool, max(run_date) AS run_date FROM candidates GROUP BY pool) USING (pool, run_date)
"""
RELEASED_DEFAULT_LISTS_QUERY = RELEASED_LISTS_QUERY.replace("user_id, ", "").replace(
    "candidates", "default_candidates"
)


def run_query(shop, query):
    """Run `query` on the tables of `shop`, and return the rows as dicts."""
    for name in re.findall(r"FROM (\w+)", query):
        shop.store.read(name).createOrReplaceTempView(name)
    return [row.asDict() for row in shop.spark.sql(query).collect()]


def query_served_dates(shop, query=RELEASED_LISTS_QUERY):
    """Return the date of each pool for which `query` returns an item."""
    rows = run_query(shop, query)
    assert len({(row["pool"], row.get("user_id")) for row in rows}) == len(rows)
    return {row["pool"]: row["run_date"] for row in rows if row["item_ids"]}


def publish_lists(shop, date, pools, failed_pools=(), only_pools=(), user_id=1):
    """Publish one list for `user_id` in each of `pools`, as a `recall` that decoded it would."""
    config = shop.write_config(pools={name: {} for name in (*pools, *failed_pools)})
    lists = shop.spark.range(1, numPartitions=1).selectExpr(
        f"explode(split('{','.join(pools)}', ',')) AS pool",
        f"{user_id}L AS user_id",
        "array('7') AS item_ids",
        "array(0F) AS scores",
        "0D AS alpha",
        "false AS is_cold",
        "0 AS age_days",
        "timestamp(null) AS last_click_at",
    )
    with open_context(shop.spark, config, date, "recall") as context:
        for name in failed_pools:
            context.record.add_failed_pool(name, "It failed.")
        outputs = {"candidates": lists, "default_candidates": lists.drop("user_id")}
        publish_tables(context, {Stage.RECALL: outputs}, only_pools)
