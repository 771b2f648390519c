"""Loads the published files of Amazon Reviews 2023 (McAuley Lab)."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from semgen.errors import InputError
from semgen.loaders.destination import CLICKS_FILE, ITEMS_FILE, LoadResult, create_staging_directory
from semgen.sources.file_names import CSV_NAME
from semgen.sources.labels import to_text
from semgen.sources.tables import translate_spark_errors
from semgen.spark.columns import CATEGORY, ITEM_ID, TS, USER_ID
from semgen.spark.paths import qualify_path

_REVIEW_SCHEMA = "user_id string, parent_asin string, rating string, timestamp string"
# A price is a number, null, or text such as "from 14.99".
_META_SCHEMA = (
    "parent_asin string, title string, store string, price string, "
    "categories array<string>, features array<string>, description array<string>"
)
_REMEDY = (
    "Give the published files: reviews as .csv or .jsonl with user_id, parent_asin, rating and "
    "timestamp, and meta_*.jsonl for --meta. They may be gzipped."
)


def load_amazon(
    spark: SparkSession, reviews: Sequence[Path], out: Path, meta: Path | None = None
) -> LoadResult:
    """Convert the `reviews` files to clicks and items tables in the directory `out`.

    Every review is a click on its parent product, and every reviewed product is an item. `meta` is
    the product metadata file, which adds categories, text and prices.
    """
    with (
        create_staging_directory(out) as directory,
        translate_spark_errors("Can't read the Amazon files", _REMEDY),
    ):
        clicks = reduce(DataFrame.union, (_read_reviews(spark, path) for path in reviews))
        clicks.write.parquet(qualify_path(directory / CLICKS_FILE))
        clicks = spark.read.parquet(qualify_path(directory / CLICKS_FILE))
        click_count, usable_count = (
            clicks.count(),
            clicks.dropna(subset=[USER_ID, ITEM_ID, TS]).count(),
        )
        if not click_count or usable_count < click_count:
            raise InputError(
                f"{usable_count:,} of {click_count:,} rows are complete reviews.\n{_REMEDY}"
            )
        items = clicks.select(ITEM_ID).distinct()
        if meta:
            items = items.join(_read_products(spark, meta), ITEM_ID, "left")
        items.write.parquet(qualify_path(directory / ITEMS_FILE))
        items = spark.read.parquet(qualify_path(directory / ITEMS_FILE))
        if meta and items.dropna(subset="text").isEmpty():
            raise InputError(
                f"{meta} describes no reviewed product. Give --meta the same category's file."
            )
        return LoadResult(out, click_count, items.count())


def _read_reviews(spark: SparkSession, path: Path) -> DataFrame:
    reader, location = spark.read.option("mode", "FAILFAST"), qualify_path(path.absolute())
    is_csv = CSV_NAME.search(path.name)
    rows = reader.csv(location, header=True) if is_csv else reader.json(location, _REVIEW_SCHEMA)
    return rows.select(
        USER_ID,
        F.col("parent_asin").alias(ITEM_ID),
        F.timestamp_millis(F.col("timestamp").try_cast("long")).alias(TS),
        F.col("rating").try_cast("double"),
    )


def _read_products(spark: SparkSession, path: Path) -> DataFrame:
    rows = spark.read.json(qualify_path(path.absolute()), _META_SCHEMA, mode="FAILFAST")
    full_text = F.concat_ws(". ", "title", "store", "categories", "features", "description")
    return rows.select(
        F.col("parent_asin").alias(ITEM_ID),
        F.get("categories", 1).alias(CATEGORY),
        F.get("categories", 2).alias("diversity_category"),
        to_text(F.col("title")).alias("text"),
        to_text(full_text).alias("full_text"),
        F.col("price").try_cast("double").alias("value"),
    ).dropDuplicates([ITEM_ID])
