"""The bundles of every format must give the lists that were published with them.

See tests/integration/released/test_stored_formats.py for the fixtures. Import only documented
names from semgen here, and no test helper.
"""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

from semgen.adapters.given import load_stored
from semgen.core.bundle import Bundle

DATA_DIRECTORY = Path(__file__).parents[2] / "data"
SCORE_TOLERANCE = 1e-4


def read_table(directory, name):
    return DeltaTable(directory / "tables" / name).to_pandas(engine="datafusion")


def assert_same_list(actual, expected):
    """Compare `item_ids` and `scores`. An item may change rank only within SCORE_TOLERANCE."""
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=0, atol=SCORE_TOLERANCE)
    assert len(set(actual.item_ids)) == len(actual.item_ids)
    expected_scores = dict(zip(expected.item_ids, expected.scores, strict=True))
    for item_id, score in zip(actual.item_ids, actual.scores, strict=True):
        assert abs(expected_scores.get(item_id, expected.scores[-1]) - score) <= SCORE_TOLERANCE


@pytest.mark.parametrize(
    ("name", "options"),
    [("format-1", {}), ("format-1-external", {"load_model": load_stored}), ("format-2", {})],
    ids=["built_in", "external", "next_days"],
)
def test_bundle_gives_published_lists(name, options):
    fixture = DATA_DIRECTORY / name
    bundle = Bundle(str(fixture / "exported"), device="cpu", **options)
    assert bundle.cutoff == dt.datetime(2026, 3, 31, tzinfo=dt.UTC)

    for row in read_table(fixture, "default_candidates").itertuples():
        [recommendation] = bundle.recommend([[]], pool=row.pool)
        assert recommendation.item_ids == list(row.item_ids)
        assert_same_list(recommendation, row)

    clicks = pd.read_parquet(fixture / "simulated_clicks.parquet")
    for pool, rows in read_table(fixture, "candidates").groupby("pool"):
        histories = [
            clicks[clicks.user_id == user_id].filter(["item_id", "ts", "event"]).to_numpy()
            for user_id in rows.user_id
        ]
        recommendations = bundle.recommend(histories, pool=pool, now=bundle.cutoff)
        for recommendation, row in zip(recommendations, rows.itertuples(), strict=True):
            assert_same_list(recommendation, row)
            assert recommendation.alpha == pytest.approx(row.alpha, abs=1e-6)
