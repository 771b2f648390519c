import datetime as dt
from pathlib import Path

import pytest
import torch

from semgen import api
from semgen.commands.context import open_context
from semgen.commands.steps.models import require_model
from semgen.config.training import TrainConfig
from semgen.errors import RefusedError
from semgen.registry.resolution import ModelRequest, resolve_model
from semgen.registry.tracking import Tracker
from semgen.registry.versions import ModelRegistry
from semgen.run_date import RunDate
from semgen.sources.inputs import read_sources
from semgen.spark.arrow import ItemArrays
from semgen.spark.scope import SparkScope
from semgen.training.next_days.task import NextDaysData
from semgen.training.sample import build_training_sample
from tests.support.shops import CUTOFF, DATE, subtract_days

RUN_DATE = RunDate(DATE, "UTC")


def resolve_version(tracker, run_date):
    return resolve_model(tracker, ModelRequest("semgen", run_date)).version


def test_later_clicks_and_row_order_do_not_change_the_model(shop):
    shop.add_clicks((1, "unclicked", CUTOFF), (555, "item002", subtract_days(-2)))
    shop.clicks, shop.items = (
        table.sample(frac=1, random_state=0) for table in (shop.clicks, shop.items)
    )
    [result] = api.train(shop.spark, shop.write_config(), DATE).values()
    assert (result.model_version, result.is_champion) == (2, True)
    registry = ModelRegistry(Tracker(shop.write_config()), "semgen")
    new, old = (
        registry.load(version).backbone.state_dict() for version in registry.list_versions()
    )
    torch.testing.assert_close(new, old, rtol=0, atol=1e-3 if torch.cuda.is_available() else 0)


def test_a_worse_model_is_registered_but_not_promoted(shop, monkeypatch):
    build_task = NextDaysData.build_task

    @torch.no_grad()
    def build_task_that_prefers_unclicked_items(*arguments):
        task = build_task(*arguments)
        forecaster = task.model.forecaster
        forecaster.hidden.weight[0], forecaster.hidden.bias[0] = -1, 100
        forecaster.correction[0], task.model.pointer.gate.bias[0] = 1, 50
        return task

    monkeypatch.setattr(NextDaysData, "build_task", build_task_that_prefers_unclicked_items)
    config = shop.write_config(train={"max_steps": 1, "seed": 1})
    Tracker(config).client.delete_model_version_tag("semgen", "1", "confirmed_cutoff")
    [result] = api.train(shop.spark, config, DATE).values()
    assert (result.model_version, result.is_champion) == (2, False)
    assert result.verdicts == {}
    assert result.contest.new_ndcg_at_100 == result.validation_ndcg_at_100
    assert result.contest.new_ndcg_at_100 < result.contest.champion_ndcg_at_100
    tracker, next_week = Tracker(config), RUN_DATE.add_days(7)
    registry = ModelRegistry(tracker, "semgen")
    first = resolve_version(tracker, RUN_DATE)
    assert (first.number, first.confirmed_cutoff) == (1, RUN_DATE.cutoff)

    with tracker.track_run("train", "next week") as run:
        registry.promote(registry.register(registry.load(first), run, next_week, ""))
    assert [resolve_version(tracker, date).number for date in (RUN_DATE, next_week)] == [1, 3]


def test_the_comparison_excludes_clicks_that_the_champion_trained_on(shop):
    def train(date, **settings):
        config = shop.write_config(train={"objective": "next_click", "max_steps": 1} | settings)
        [result] = api.train(shop.spark, config, date).values()
        return result

    # The next-days champion can't be scored without trends, so only a request replaces it.
    assert not train(DATE, objective="auto", horizon_days=30).is_champion
    first = train(DATE, max_steps=50, continue_from_champion=True)
    assert (first.is_champion, first.contest, first.continued_from) == (True, None, None)
    # That model held out the last clicks of 24 users. The challenger may hold out all 124.
    shop.add_clicks(*[(1000 + n // 2, f"item{n:03}", subtract_days(-0.5)) for n in range(6)])
    for is_warm_start in (False, True):
        result = train("2026-04-01", validation_users=1000, continue_from_champion=is_warm_start)
        assert result.contest.held_out_clicks == 24 + 3
        assert result.continued_from == (3 if is_warm_start else None)
        difference = abs(result.contest.new_ndcg_at_100 - result.contest.champion_ndcg_at_100)
        assert (difference < 0.01) == is_warm_start


def test_an_expired_champion_is_replaced_without_a_comparison(shop):
    for offset in (0, 1):
        shop.add_day(RUN_DATE.add_days(offset).date)
    config = shop.write_config(
        train={"horizon_days": 30, "max_steps": 1}, checks={"max_model_age_days": 1}
    )
    [result] = api.train(shop.spark, config, RUN_DATE.add_days(2).date).values()
    assert (result.objective, result.contest, result.is_champion) == ("next_click", None, True)


def test_the_sample_is_bounded(shop):
    shop.add_clicks(*[(1000 + n // 10, "007", subtract_days(1)) for n in range(9000)])
    shop.add_clicks(*[(5, "7", subtract_days(1))] * 5000)
    config = shop.write_config()
    with SparkScope(shop.spark, config) as scope:
        inputs = read_sources(scope, config, RUN_DATE)
        source = (inputs.clicks.all_rows, inputs.items, ItemArrays.collect(inputs.items))
        full_sample, bounded_sample = (
            build_training_sample(*source, TrainConfig(max_clicks=limit))
            for limit in (20_000, 2000)
        )
    assert int(full_sample.users.sequences.lengths.max()) == 4010
    assert 1400 < len(bounded_sample.users.sequences.values) < 2600


def test_a_run_selects_the_champion_or_else_the_latest_cutoff_before_its_own(shop):
    tracker = Tracker(shop.write_config())
    registry = ModelRegistry(tracker, "semgen")
    [first] = registry.list_versions()
    assert first.cutoff == dt.datetime(2026, 3, 31, tzinfo=dt.UTC)
    model_directory = Path(first.source.removeprefix("file://"))
    assert {file.name for file in model_directory.iterdir()} == {
        "model.safetensors",
        "config.json",
        "items.parquet",
        "digests.json",
        "MLmodel",
    }

    model = registry.load(first)
    with tracker.track_run("train", "backfills") as run:
        backfills = [
            registry.register(model, run, RUN_DATE.add_days(days), "") for days in (-5, -9)
        ]
    assert [registry.promote(version) for version in backfills] == [False, False]
    versions = [resolve_version(tracker, RUN_DATE.add_days(days)) for days in (3, 0, -1, -9)]
    assert [version.number for version in versions] == [1, 1, 2, 3]
    too_early = RUN_DATE.add_days(-10)
    with (
        open_context(shop.spark, shop.write_config(), too_early.date, "run") as context,
        pytest.raises(RefusedError, match="earliest cutoff is 2026-03-22"),
    ):
        require_model(context, ModelRequest("semgen", too_early))
