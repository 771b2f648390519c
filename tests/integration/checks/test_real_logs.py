"""The input checks on real data, which is not part of the project."""

import os
from pathlib import Path

import pandas as pd
import pytest

from semgen import api
from semgen.errors import RefusedError

DATA_DIRECTORY = os.environ.get("SEMGEN_DATA")

pytestmark = pytest.mark.skipif(
    not DATA_DIRECTORY, reason="set SEMGEN_DATA to the directory that has beauty/, deskdrop/, ..."
)


def load_config(name, directory):
    """An item table with no SIDs gets arbitrary ones, so that `stats` needs no tokenization."""
    items = pd.read_parquet(f"{DATA_DIRECTORY}/{name}/items.parquet")
    if "sid" not in items:
        items["sid"] = [[index // 256, index % 256] for index in range(len(items))]
    items.to_parquet(directory / "items.parquet", index=False)
    settings = [
        f"clicks.source={DATA_DIRECTORY}/{name}/clicks.parquet",
        f"items.source={directory}/items.parquet",
        f"output={directory}/warehouse",
        f"mlflow.tracking_uri=sqlite:///{directory}/mlflow.db",
    ]
    return api.load_config(Path(__file__).parents[3] / "conf" / f"{name}.yaml", settings)


@pytest.mark.parametrize(
    ("name", "first_date", "date_count"),
    [
        ("beauty", "2014-06-25", 21),
        ("deskdrop", "2017-02-01", 21),
        ("onlineretail", "2011-11-01", 21),
        ("globo", "2017-10-02", 8),
    ],
)
def test_ordinary_dates_pass(spark, tmp_path, caplog, name, first_date, date_count):
    config = load_config(name, tmp_path)
    for index, date in enumerate(pd.date_range(first_date, periods=date_count).date):
        # With no lists, the latest statistics are the served date. It is 1 to 7 days old here.
        arguments = (spark, config, date)
        checks = api.check(*arguments) if index % 7 else api.stats(*arguments).checks
        assert all(checks.values())
        assert (checks.keys() >= {"history_intact", "users_retained"}) == (index > 0)
    assert "placeholder or a bot" not in caplog.text


def test_a_truncated_day_is_refused(spark, tmp_path):
    with pytest.raises(RefusedError, match="2014-07-23 has 17 usable clicks"):
        api.stats(spark, load_config("beauty", tmp_path), "2014-07-24")
