import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from semgen.cli import build_app
from semgen.config import Config
from semgen.errors import InputError
from semgen.loaders.amazon import load_amazon
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.scope import SparkScope
from tests.support.datasets import INDEX, INTER, write_file

REVIEWS = "user_id,parent_asin,rating,timestamp\nU1,0692466932,5.0,1588687728923\n"


def test_letter_files_become_tables_that_keep_order_and_sids(spark, tmp_path):
    files = {"inter": INTER, "index": INDEX, "item": {"2": {"title": "Soap", "brand": "x"}}}
    inter, index, item = (
        str(write_file(tmp_path, name, content)) for name, content in files.items()
    )
    command = ["load", "letter", inter, index, "--item", item, "--out", str(tmp_path)]
    assert json.loads(CliRunner().invoke(build_app(), command).stdout)["clicks"] == 4
    tables = {key: {"source": str(tmp_path / f"{key}.parquet")} for key in ("clicks", "items")}
    config = Config(**tables, output=tmp_path / "out")
    with SparkScope(spark, config) as scope:
        inputs = read_sources(scope, config, RunDate.parse("2020-01-02", "UTC"))
        rows = inputs.clicks.rows.join(inputs.items, "item").orderBy("user_id", "ts", "item")
        assert [row.sid for row in rows.collect()] == [[5, 0], [183, 70], [5, 0], [183, 70]]
    assert pq.read_table(tmp_path / "items.parquet")["text"].to_pylist() == ["Soap", None, None]
    assert "exists already" in str(CliRunner().invoke(build_app(), command).exception)


def test_amazon_csv_and_jsonl_reviews_with_metadata(spark, tmp_path):
    review = {"rating": 4.0, "asin": "child", "parent_asin": "B01", "user_id": "U2"}
    review |= {"timestamp": 1600000000001, "images": [{"url": "x"}], "text": 'a "b"\nc'}
    products = [
        {
            "parent_asin": "B01",
            "title": "Caliper",
            "price": 9.5,
            "features": ["Steel"],
            "categories": ["Industrial", "Measure", "Calipers"],
            "details": {"Size": "1", "size": "2"},
        },
        {"parent_asin": "0692466932", "title": "", "price": "from 14.99", "categories": []},
        {"parent_asin": "unreviewed", "title": "Other", "price": None},
    ]
    reviews = [
        write_file(tmp_path, "a.csv.gz", REVIEWS),
        write_file(tmp_path, "b.jsonl.gz", review),
    ]
    meta = write_file(tmp_path, "meta.jsonl", "\n".join(map(json.dumps, products)))
    result = load_amazon(spark, reviews, tmp_path / "out", meta)
    assert (result.clicks, result.items) == (2, 2)
    clicks = pd.read_parquet(tmp_path / "out/clicks.parquet").sort_values("ts")
    assert list(clicks.item_id) == ["0692466932", "B01"]
    assert str(clicks.ts.iloc[0]).startswith("2020-05-05 14:08:48.923")
    without_metadata, with_metadata = sorted(
        spark.read.parquet(str(tmp_path / "out/items.parquet")).collect()
    )
    assert tuple(without_metadata) == ("0692466932", None, None, None, None, None)
    text = "Caliper. Industrial. Measure. Calipers. Steel"
    assert tuple(with_metadata) == ("B01", "Measure", "Calipers", "Caliper", text, 9.5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("2014.json", {"reviewerID": "U", "asin": "B"}, "0 of 1 rows are complete"),
        ("headless.csv", "U1,B01,5.0,1588687728923\n", "user_id"),
        ("cut.jsonl", '{"user_id": "U', "Can't read the Amazon files"),
    ],
)
def test_invalid_amazon_files_are_rejected(spark, tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        load_amazon(spark, [write_file(tmp_path, name, content)], tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())
