"""The single-machine peer of `semgen stats`: the formulas in DuckDB, writing plain Parquet.

DuckDB has no xxHash, so its co-visits are from another sample of users, of the same size.
"""

import sys
from pathlib import Path

import duckdb

STATISTICS_SQL = """
create table item_clicks as
select *, coalesce(n, 0) as clicks from items
left join (select item_id, count(*) as n from log where age <= 30 group by 1) using (item_id);

create table category_popularity as
select category, count(*) as items, sum(clicks)::bigint as total,
    category is null or items < 100 or total < 1000 or quantile_cont(clicks, 0.99) < 1 as is_sparse,
    greatest(if(is_sparse, (select quantile_cont(clicks, 0.99) from item_clicks),
        quantile_cont(clicks, 0.99)), 1) as q99
from item_clicks group by 1;

create table item_popularity as
select item_id, category, sid, clicks, least(ln(1 + clicks) / ln(1 + q99), 1) as popularity
from item_clicks join category_popularity using (category);

create table prefix_popularity as
with nodes as (
    select level, sid[:level] as prefix, count(*) as items, sum(clicks)::bigint as clicks,
        mode(category) as top_category, sqrt(avg(popularity ** 2)) as popularity
    from (select *, unnest(range(len(sid) + 1)) as level from item_popularity) group by all
)
select node.*, array_to_string(node.prefix, '-') as prefix_key,
    ln(node.popularity + 1.1) - ln(parent.popularity + 1.1) as log_ratio
from nodes as node
left join nodes as parent on parent.prefix = if(node.level > 0, node.prefix[:node.level - 1], null);

create table user_alpha as
select user_id, count_if(age <= 30) as clicks,
    (2.5 + sum(weight * (1 - popularity))) / (5 + sum(weight)) as s_niche,
    0.25 * (1 + tanh(4 * (s_niche - 0.5))) as alpha,
    100 * cume_dist() over (order by round(s_niche, 6)) as s_niche_percentile
from (select *, if(age <= 30, exp(-age / 30), 0) as weight from log)
join item_popularity using (item_id) group by 1;

create table pair_weights as
with total as (
    select sum(least(n, 4000)) as n from (select count(*) as n from log group by user_id)
),
sample as (
    select *, row_number() over (partition by user_id order by age) as rank from log
    where hash(user_id) % 1000000 < 1000000 * 3e6 / (select n from total) qualify rank <= 4000
),
pairs as (
    select item_id, 0.5 ** (age / 90) as weight, unnest(earlier) as other from (
        select *, list(item_id) over (
            partition by user_id order by rank rows between 1 following and 10 following
        ) as earlier from sample
    )
)
select unnest([item_id, other]) as a, unnest([other, item_id]) as b, weight
from pairs where item_id != other;

create table item_trends as
with weights as (select a, b, sum(weight) as weight from pair_weights group by all),
roots as (
    select a, sqrt(sum(weight) + 0.3 * avg(sum(weight)) over ()) as root from weights group by a
),
covisits as (
    select weights.a as item_id,
        max_by(b, weight / own.root / other.root, 40) as covisited_item_ids,
        max(weight / own.root / other.root, 40)::float[] as similarities
    from weights join roots as own using (a) join roots as other on other.a = b group by 1
)
select * from (select item_id, [{decayed_sums}]::float[] as decayed_clicks from log group by 1)
left join covisits using (item_id);
"""
DECAYED_SUMS = ", ".join(f"sum(0.5 ** (age * 48 / {3**power}))" for power in range(10))
TABLES = (
    "category_popularity",
    "item_popularity",
    "prefix_popularity",
    "user_alpha",
    "item_trends",
)


def write_statistics(clicks_path: str, items_path: str, date: str, output_directory: str) -> None:
    connection = duckdb.connect()
    connection.read_parquet(items_path).create_view("items")
    times = (duckdb.ConstantExpression(date).cast("timestamp"), duckdb.ColumnExpression("ts"))
    cutoff, ts = (duckdb.FunctionExpression("epoch", expression) for expression in times)
    clicks = connection.read_parquet(f"{clicks_path}/*/*.parquet")
    aged_clicks = clicks.select("user_id", "item_id", ((cutoff - ts) / 86_400).alias("age"))
    aged_clicks.filter("age > 0").create_view("log")
    connection.execute(STATISTICS_SQL.format(decayed_sums=DECAYED_SUMS))
    Path(output_directory).mkdir(exist_ok=True)
    for table in TABLES:
        connection.table(table).write_parquet(f"{output_directory}/{table}.parquet")


if __name__ == "__main__":
    write_statistics(*sys.argv[1:])
