"""The next-days objective through `train` and `run`."""

from dataclasses import replace

import numpy as np
import pytest

from semgen.core.tie_order import compute_tie_hash
from semgen.core.trend_schema import COVISITS_PER_ITEM
from semgen.errors import InputError
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import ItemArrays
from semgen.spark.scope import SparkScope
from semgen.training.objective import prepare_training_data
from semgen.training.sample import build_training_sample, remove_validation_clicks
from tests.reference.next_days import compute_counts, compute_similarities
from tests.support.shops import DATE

RUN_DATE = RunDate(DATE, "UTC")


@pytest.fixture(scope="module")
def sample(trained):
    config = trained.write_config()
    with SparkScope(trained.spark, config) as scope:
        inputs = read_sources(scope, config, RUN_DATE)
        items = ItemArrays.collect(inputs.items)
        return build_training_sample(inputs.clicks.rows, inputs.items, items, config.train)


def test_train_reports_its_choices_and_a_verdict(trained):
    result = trained.train_result
    assert (result.objective, result.exclude_seen) == ("next_days", False)
    assert 0.02 < result.repeat_share < 0.5
    verdict = result.verdicts["main"]
    assert verdict.baseline in ("recent_popular", "repeat", "covisitation", "blend")
    assert verdict.difference == pytest.approx(verdict.recall - verdict.baseline_recall)


def test_item_trends_equal_the_reference(local_run):
    clicks = local_run.clicks.assign(micros=local_run.clicks.ts.dt.as_unit("us").astype("int64"))
    histories = [
        sorted(
            zip(rows.micros, rows.item_id, strict=True),
            key=lambda click: (click[0], compute_tie_hash(*click)),
        )
        for _, rows in clicks.groupby("user_id")
    ]
    counts = compute_counts(histories, RUN_DATE.micros)
    similarities = compute_similarities(histories, RUN_DATE.micros)
    stored = local_run.read_table("item_trends").set_index("item_id")
    assert set(stored.index) == counts.keys()
    assert set(stored.dropna().index) == similarities.keys() != counts.keys()
    assert stored.similarities.dropna().map(len).max() == COVISITS_PER_ITEM
    for item, row in stored.dropna().iterrows():
        np.testing.assert_allclose(row.decayed_clicks, counts[item], 1e-5, 1e-30)
        expected = similarities[item]
        top = sorted(expected.values(), reverse=True)[:COVISITS_PER_ITEM]
        np.testing.assert_allclose(row.similarities, top, 1e-5)
        values = [expected[other] for other in row.covisited_item_ids]
        np.testing.assert_allclose(row.similarities, values, 1e-5)


def test_the_objective_follows_the_span_of_the_clicks(sample, shop):
    def prepare(cutoff=RUN_DATE.micros, **settings):
        return prepare_training_data(sample, shop.write_config(**settings), cutoff).objective

    assert prepare() == prepare(train={"horizon_days": 22}, evaluate={"days": 23}) == "next_days"
    assert prepare(evaluate={"days": 23}) == "next_click"
    assert prepare(train={"objective": "next_click"}) == prepare(cutoff=None) == "next_click"
    with pytest.raises(InputError, match=r"under 2 horizons of 23 days(.|\n)*train.horizon_days"):
        prepare(train={"objective": "next_days", "horizon_days": 23})


def test_a_shop_of_validation_users_trains_on_the_next_click(sample, shop):
    users = replace(sample.users, is_validation=sample.users.is_validation | True)
    data = prepare_training_data(replace(sample, users=users), shop.write_config(), RUN_DATE.micros)
    assert data.objective == "next_click"


def test_sids_from_clicks_never_read_a_validation_target(sample, shop):
    def count_recent_validation_clicks(sequences):
        is_recent = sequences.features["ts"] >= RUN_DATE.add_days(-56).micros
        return int((is_recent & sample.users.is_validation[sequences.owners]).sum())

    remaining = remove_validation_clicks(sample.users, shop.write_config())
    assert count_recent_validation_clicks(remaining) == 0
    assert count_recent_validation_clicks(sample.users.sequences) > 0
    # Of the other users' clicks, it removes only the 24 that next_click would validate on.
    assert (
        len(remaining.values)
        >= sample.users.sequences.lengths[~sample.users.is_validation].sum() - 24
    )
