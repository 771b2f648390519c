"""A small simulated shop that contains the edge cases."""

import datetime as dt
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from deltalake import DeltaTable
from pyspark.sql import SparkSession

from semgen import api
from semgen.warehouse.store import Store
from semgen.warehouse.tables import RUNS, TABLES

# The column comments of each table that `run` writes.
COLUMNS = {
    name: spec.column_comments
    for name, spec in TABLES.items()
    if (spec.stage and not spec.is_optional) or spec is RUNS
}

DATE = dt.date(2026, 3, 31)
CUTOFF = pd.Timestamp(DATE, tz="UTC")
BIG_USER = 2**53 + 1
HEAVY_USER, RETIRED_FAN = 900, 901
TWINS = [f"twin{n:03}" for n in range(100)]


def subtract_days(days):
    return CUTOFF - pd.Timedelta(seconds=round(days * 86_400))


def read_delta(location, **options):
    return DeltaTable(location, **options).to_pandas(engine="datafusion")


@dataclass
class Shop:
    spark: SparkSession
    directory: Path
    items: pd.DataFrame
    clicks: pd.DataFrame

    @classmethod
    def create_with_edge_cases(cls, spark, directory):
        """300 available items, 100 of them on one SID, and one unavailable item."""
        plain = [f"item{n:03}" for n in range(197)]
        ids = [*plain, "007", "7", "unclicked"]
        rows = [
            (item, f"c{n // 50}", [n // 50, n // 5 % 10, n % 5], True) for n, item in enumerate(ids)
        ]
        rows += [(item, "twins", [4, 0, 0], True) for item in TWINS]
        rows += [("retired", None, [4, 1, 0], False)]
        rng, pool = np.random.default_rng(0), [*plain, "007", "7", *TWINS[:20]]
        clicks = [
            (
                user,
                pool[(user % 4 * 50 + int(rng.geometric(0.05))) % len(pool)],
                subtract_days(rng.uniform(0.1, 45)),
            )
            for user in [*range(120), BIG_USER, BIG_USER - 1]
            for _ in range(rng.integers(2, 12))
        ]
        clicks += [(HEAVY_USER, item, subtract_days(3)) for item in plain[:150]]
        clicks += [(RETIRED_FAN, "retired", subtract_days(1))] * 30
        return cls(
            spark,
            directory,
            pd.DataFrame(rows, columns=["item_id", "category", "sid", "available"]),
            pd.DataFrame(clicks, columns=["user_id", "item_id", "ts"]),
        )

    def copy(self, directory):
        """Copy the tables and the registry to `directory`. The model files are shared."""
        shutil.copy(self.directory / "mlflow.db", directory)
        return Shop(self.spark, directory, self.items.copy(deep=True), self.clicks.copy(deep=True))

    def copy_with_warehouse(self, directory):
        """Like `copy`, with the published tables."""
        shutil.copytree(self.directory / "warehouse", directory / "warehouse")
        return self.copy(directory)

    def add_items(self, *rows):
        self.items = pd.concat([self.items, pd.DataFrame(rows, columns=self.items.columns)])

    def add_clicks(self, *rows):
        self.clicks = pd.concat([self.clicks, pd.DataFrame(rows, columns=self.clicks.columns)])

    def add_day(self, date, users=range(20)):
        """Add one click on `date` for each of `users`."""
        noon = pd.Timestamp(date, tz="UTC") + pd.Timedelta(hours=12)
        self.add_clicks(*((user, f"item{(user + date.day) % 197:03}", noon) for user in users))

    def write_config(self, **settings):
        """Write the current tables, and a config with `settings`."""
        self.items.to_parquet(self.directory / "items.parquet", index=False)
        self.clicks.to_parquet(self.directory / "clicks.parquet", index=False)
        base = {
            "clicks": {"source": "clicks.parquet"},
            "items": {"source": "items.parquet"},
            "output": "warehouse",
            "train": {"max_steps": 50},
        }
        (self.directory / "semgen.yaml").write_text(yaml.safe_dump(base | settings))
        return api.load_config(self.directory / "semgen.yaml")

    @property
    def store(self):
        return Store(self.spark, api.load_config(self.directory / "semgen.yaml").output)

    def read_table(self, name):
        """Read through delta-rs, which needs no JVM, unless the table is in the catalog."""
        if self.store.get_table(name).in_catalog:
            return self.store.read(name).toArrow().to_pandas()
        return read_delta(self.store.get_location(name))

    def read_lists(self, pool="main", date=DATE):
        rows = self.read_table("candidates").query("pool == @pool and run_date == @date")
        return rows.set_index("user_id").sort_index()

    def list_published_tables(self):
        return [name for name in COLUMNS if name != "runs" and self.store.has_table(name)]


def assert_frames_close(actual, expected, tolerance):
    """Float columns differ by at most the absolute `tolerance`. All else is equal."""
    # Without rtol=0, pandas also accepts a relative difference of 1e-5.
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=tolerance)
    # With any tolerance, pandas compares integers as floats, which merges IDs above 2**53.
    pd.testing.assert_frame_equal(
        actual.select_dtypes(exclude="floating"),
        expected.select_dtypes(exclude="floating"),
        check_exact=True,
    )


def assert_same_tables(actual, expected):
    """Each argument is a function from a table's name to its rows."""
    for name, key in [
        ("category_popularity", "category"),
        ("item_popularity", "item_id"),
        ("prefix_popularity", "prefix_key"),
        ("user_alpha", "user_id"),
        ("item_trends", "item_id"),
    ]:
        left, right = (
            read(name).drop(columns="run_id").sort_values(["run_date", key], ignore_index=True)
            for read in (actual, expected)
        )
        assert_frames_close(left, right, tolerance=1e-9)
    for name, key in [("candidates", ["user_id"]), ("default_candidates", [])]:
        left, right = (
            read(name).set_index(["run_date", "pool", *key]).sort_index()
            for read in (actual, expected)
        )
        assert_same_lists(left, right)
        plain = left.columns.difference(["run_id", "item_ids", "scores"])
        assert_frames_close(left[plain], right[plain], tolerance=1e-9)


def assert_same_lists(actual, expected):
    from tests.support.problems import assert_same_list

    assert list(actual.index) == list(expected.index)
    for user in expected.index:
        pairs = (
            list(zip(rows.item_ids[user], rows.scores[user], strict=True))
            for rows in (actual, expected)
        )
        assert_same_list(*pairs, tolerance=1e-4)
