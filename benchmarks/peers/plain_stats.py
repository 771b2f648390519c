"""The peer of `semgen stats`: the formulas in plain PySpark on default settings, writing Delta."""

import sys

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F


def compute_trends(aged_clicks: DataFrame) -> DataFrame:
    decayed = [F.sum(F.pow(0.5, F.col("age") / (3**power / 48))) for power in range(10)]
    counts = aged_clicks.groupBy("item_id").agg(
        F.array(decayed).cast("array<float>").alias("decayed_clicks")
    )

    # Co-visits, from the latest 4,000 clicks of a sample of users with 3M clicks.
    user_counts = aged_clicks.groupBy("user_id").count()
    click_count = user_counts.agg(F.sum(F.least("count", F.lit(4000)))).collect()[0][0]
    bucket = F.pmod(F.xxhash64("user_id", F.lit("covisits")), 10**6)
    tie_hash = F.xxhash64(F.unix_micros("ts"), F.crc32(F.col("item_id").cast("string")))
    newest_first = Window.partitionBy("user_id").orderBy(F.desc("ts"), tie_hash.desc())
    ranked = Window.partitionBy("user_id").orderBy("rank")
    earlier = F.array([F.lead("item_id", gap).over(ranked) for gap in range(1, 11)])
    pairs = (
        aged_clicks.where(bucket < 10**6 * 3_000_000 / click_count)
        .withColumn("rank", F.row_number().over(newest_first))
        .where("rank <= 4000")
        .select("item_id", F.pow(0.5, F.col("age") / 90).alias("weight"), earlier.alias("earlier"))
        .select("item_id", "weight", F.explode("earlier").alias("other"))
        .where("item_id != other")
    )
    weights = (
        pairs.selectExpr("stack(2, item_id, other, other, item_id) as (item_id, other)", "weight")
        .groupBy("item_id", "other")
        .agg(F.sum("weight").alias("weight"))
        .cache()
    )
    degrees = weights.groupBy("item_id").agg(F.sum("weight").alias("degree")).cache()
    smoothing = 0.3 * degrees.agg(F.avg("degree")).collect()[0][0]
    roots = degrees.select("item_id", F.sqrt(F.col("degree") + smoothing).alias("root"))
    similarity = F.col("weight") / F.col("root") / F.col("other_root")
    top = F.max_by(F.struct("other", "similarity"), F.struct("similarity", -F.col("other")), 40)
    covisits = (
        weights.join(F.broadcast(roots), "item_id")
        .join(F.broadcast(roots.toDF("other", "other_root")), "other")
        .withColumn("similarity", similarity)
        .groupBy("item_id")
        .agg(top.alias("top"))
        .selectExpr(
            "item_id",
            "top.other as covisited_item_ids",
            "cast(top.similarity as array<float>) as similarities",
        )
    )
    return counts.join(covisits, "item_id", "left")


def write_statistics(
    spark: SparkSession, clicks_path: str, items_path: str, date: str, output_directory: str
) -> None:
    cutoff = F.lit(f"{date}T00:00:00Z").cast("timestamp")
    age = (cutoff.cast("double") - F.col("ts").cast("double")) / 86_400
    aged_clicks = spark.read.parquet(clicks_path).withColumn("age", age).where("age > 0")
    counts = aged_clicks.where("age <= 30").groupBy("item_id").agg(F.count("*").alias("clicks"))
    item_clicks = (
        spark.read.parquet(items_path).join(counts, "item_id", "left").fillna(0, "clicks").cache()
    )

    overall_q99 = item_clicks.agg(F.percentile("clicks", 0.99)).collect()[0][0]
    is_sparse = F.expr("category is null or items < 100 or clicks < 1000 or category_q99 < 1")
    q99 = F.greatest(F.when(is_sparse, overall_q99).otherwise(F.col("category_q99")), F.lit(1.0))
    categories = (
        item_clicks.groupBy("category")
        .agg(
            F.count("*").alias("items"),
            F.sum("clicks").alias("clicks"),
            F.percentile("clicks", 0.99).alias("category_q99"),
        )
        .withColumns({"is_sparse": is_sparse, "q99": q99})
        .drop("category_q99")
        .cache()
    )
    item_popularity = (
        item_clicks.join(categories.select("category", "q99"), "category", "left")
        .withColumn("popularity", F.least(F.log1p("clicks") / F.log1p("q99"), F.lit(1.0)))
        .drop("q99")
        .cache()
    )

    nodes = (
        item_popularity.withColumn("level", F.explode(F.sequence(F.lit(0), F.size("sid"))))
        .groupBy("level", F.slice("sid", 1, F.col("level")).alias("prefix"))
        .agg(
            F.count("*").alias("items"),
            F.sum("clicks").alias("clicks"),
            F.mode("category").alias("top_category"),
            F.sqrt(F.avg(F.pow("popularity", 2))).alias("popularity"),
        )
        .cache()
    )
    parents = nodes.select(
        F.col("prefix").alias("parent"), F.col("popularity").alias("parent_popularity")
    )
    prefixes = (
        nodes.withColumn("parent", F.expr("if(level > 0, slice(prefix, 1, level - 1), null)"))
        .join(parents, "parent", "left")
        .withColumn("log_ratio", F.expr("ln(popularity + 1.1) - ln(parent_popularity + 1.1)"))
        .withColumn("prefix_key", F.array_join(F.col("prefix").cast("array<string>"), "-"))
        .drop("parent", "parent_popularity")
    )

    weight = F.when(F.col("age") <= 30, F.exp(-F.col("age") / 30)).otherwise(0)
    s_niche = (2.5 + F.sum(weight * (1 - F.col("popularity")))) / (5 + F.sum(weight))
    users = (
        aged_clicks.join(item_popularity.select("item_id", "popularity"), "item_id")
        .groupBy("user_id")
        .agg(F.count_if(F.col("age") <= 30).alias("clicks"), s_niche.alias("s_niche"))
        .withColumn("alpha", F.expr("0.25 * (1 + tanh(4 * (s_niche - 0.5)))"))
    )
    percentile = 100 * F.cume_dist().over(Window.orderBy(F.round("s_niche", 6)))
    users = users.withColumn("s_niche_percentile", percentile)

    tables = {
        "category_popularity": categories,
        "item_popularity": item_popularity,
        "prefix_popularity": prefixes,
        "user_alpha": users,
        "item_trends": compute_trends(aged_clicks),
    }
    for name, rows in tables.items():
        dated_rows = rows.withColumn("run_date", F.lit(date).cast("date"))
        dated_rows.write.format("delta").partitionBy("run_date").mode("overwrite").save(
            f"{output_directory}/{name}"
        )


if __name__ == "__main__":
    write_statistics(SparkSession.builder.getOrCreate(), *sys.argv[1:])
