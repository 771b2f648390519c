from dataclasses import replace

import numpy as np
import pytest
import torch

from semgen.config.training import TrainConfig
from semgen.core.catalog import PoolPlan
from semgen.core.models.kinds import AUTOREGRESSIVE, MASKED
from semgen.core.pcp.spec import PcpSettings
from semgen.core.ragged import Ragged
from semgen.core.regen.spec import RegenSettings
from semgen.core.search.batch_decoder import BatchDecoder
from semgen.core.search.protocol import CandidateLists, Requests
from semgen.core.trend_schema import COVISITS_PER_ITEM
from semgen.core.trend_schema import MICROS_PER_DAY as DAY
from semgen.training import progress, validation
from semgen.training.next_days.examples import ExampleBuilder
from semgen.training.next_days.period import Period
from semgen.training.next_days.task import NextDaysData
from semgen.training.next_days.trends import compute_past_trends
from semgen.training.task import WarmStart
from semgen.training.trainer import train_backbone
from tests.reference.next_days import compute_counts, compute_similarities
from tests.support.next_days import CUTOFF, add_times, build_sequences
from tests.support.problems import extract_items, group_by_user

SIDS = torch.cartesian_prod(torch.arange(6), torch.arange(5), torch.arange(4)).int()
ITEM_COUNT, USER_COUNT = len(SIDS), 400
VIEW, PURCHASE = 1, 2


def prepare(histories, event_weights=None, sids=SIDS, **settings):
    is_validation = torch.arange(len(histories)) % 5 == 0
    period = Period(CUTOFF, 7, is_validation, event_weights or {})
    settings = TrainConfig(**({"max_steps": 120} | settings))
    return NextDaysData(sids, build_sequences(histories), period, settings)


def recommend(result, histories, k, log=None):
    """Return the top `k` of each of `histories`, with the trends of `log` (default: themselves)."""
    backbone, clicks = result.backbone, build_sequences(histories)
    trends = compute_past_trends(build_sequences(log or histories), ITEM_COUNT, [CUTOFF])[CUTOFF]
    features = validation.ItemFeatures(SIDS, result.slots)
    catalog = replace(validation.build_validation_catalog(features), trends=trends)
    settings = (
        RegenSettings(strength=0, coverage_weight=0) if backbone.kind == MASKED else PcpSettings()
    )
    pool = PoolPlan(replace(settings, k=k, exclude_seen=backbone.properties.excludes_seen))
    requests = Requests(clicks, clicks, {"pool": torch.zeros(len(clicks))})
    lists = BatchDecoder(backbone, catalog, {"pool": pool})(requests)["pool"]
    return [extract_items(scored) for scored in group_by_user(lists)]


def simulate_habits(rng):
    """Each user clicks three favourite items again and again."""
    favourites = [rng.choice(ITEM_COUNT, 3, replace=False) for _ in range(USER_COUNT)]
    return favourites, add_times(rng, [rng.choice(items, 20).tolist() for items in favourites])


def test_past_trends_equal_the_reference():
    rng = np.random.default_rng(0)
    histories = add_times(
        rng, [rng.integers(40, size=rng.integers(30)).tolist() for _ in range(20)]
    )
    cutoffs = [CUTOFF - 30 * DAY, CUTOFF, histories[0][-1][0], CUTOFF - 100 * DAY]
    for cutoff, trends in compute_past_trends(build_sequences(histories), 41, cutoffs, 0.5).items():
        counts, similarities = (
            compute_counts(histories, cutoff),
            compute_similarities(histories, cutoff),
        )
        for item in range(41):
            expected_counts = 2 * np.array(counts.get(item, [0] * 10))
            np.testing.assert_allclose(trends.counts[item], expected_counts, 1e-5, 1e-30)
            _, others, values = trends.list_covisits(torch.tensor([item]))
            expected = similarities.get(item, {})
            top = sorted(expected.values(), reverse=True)[:COVISITS_PER_ITEM]
            np.testing.assert_allclose(values, top, 1e-4)
            np.testing.assert_allclose(values, [expected[other] for other in others.tolist()], 1e-4)


def test_examples_split_at_the_cutoff_and_take_the_largest_event_weight():
    start = CUTOFF - 20 * DAY
    histories = [
        [(start - 1, 5, VIEW), (start, 5, VIEW), (start + 1, 3, VIEW), (start + 2, 3, PURCHASE)],
        [(start - 1, 1, VIEW), (start + 7 * DAY, 2, VIEW)],
        [(start + 1, 4, 9)],
        [(start + 7 * DAY - 1, 4, VIEW)],
    ]
    period = Period(CUTOFF, 7, torch.zeros(4).bool(), {PURCHASE: 10, 9: 0})
    examples = ExampleBuilder(build_sequences(histories), period).build(start)
    assert examples.users.tolist() == [0, 3]
    assert examples.build_histories().to_lists() == [[5], []]
    assert examples.targets.to_lists() == [[3, 5], [4]]
    assert examples.targets.features["weight"].tolist() == [10, 1, 1]
    assert examples.targets.features["is_repeat"].tolist() == [False, True, False]


def test_ndcg_counts_weighted_targets():
    users, lengths, items = map(torch.tensor, ([1, 0], [1, 3], [9, 7, 2, 1]))
    lists = CandidateLists(users, lengths, items, *[torch.empty(0)] * 3)
    targets = replace(
        Ragged.from_lists([[1, 2, 3], [4]]), features={"weight": torch.tensor([1, 3, 1, 1])}
    )
    expected = (3 / np.log2(3) + 1 / 2) / (3 + 1 / np.log2(3) + 1 / 2)
    assert validation._score_lists(lists, targets).tolist() == pytest.approx([expected, 0])


def test_validation_users_give_no_training_target():
    data = prepare(simulate_habits(np.random.default_rng(0))[1])
    assert all((snapshot.examples.users % 5 != 0).all() for snapshot in data.snapshots)
    assert all((part.users % 5 == 0).all() for part in data.validation)
    assert data.validation[0].trends.cutoff == CUTOFF - 7 * DAY
    for part in data.validation:
        assert part.histories.features["ts"].max() < part.trends.cutoff


@pytest.mark.parametrize("kind", [AUTOREGRESSIVE, MASKED])
def test_repeats_are_learned_and_listed(kind):
    favourites, histories = simulate_habits(np.random.default_rng(0))
    result = train_backbone(prepare(histories), kind)
    assert not result.backbone.properties.excludes_seen
    lists = recommend(result, histories, 3)
    assert np.mean([set(a) == set(b) for a, b in zip(lists, favourites, strict=True)]) > 0.9


@pytest.mark.parametrize("kind", [AUTOREGRESSIVE, MASKED])
def test_preferences_are_learned_where_nothing_repeats(kind, monkeypatch):
    monkeypatch.setattr("semgen.core.trend_schema.COVISITS_PER_ITEM", 0)
    rng = np.random.default_rng(0)
    items = [(user % 6 * 20 + rng.permutation(20)[:8]).tolist() for user in range(USER_COUNT)]
    histories = add_times(rng, items)
    result = train_backbone(prepare(histories, max_steps=160), kind)
    assert result.backbone.properties.excludes_seen
    assert result.best.step == 160
    lists = np.array(recommend(result, histories, 5))
    assert (lists // 20 == np.arange(USER_COUNT)[:, None] % 6).mean() > 0.95


def test_lists_follow_the_trends_without_retraining():
    def simulate_fashions(first_item):
        """Every 10 days, all users move to the next 5 items."""
        rng = np.random.default_rng(0)
        return [
            [(at, first_item + (CUTOFF - at) // (10 * DAY) * 5 + item) for at, item in history]
            for history in add_times(rng, rng.integers(5, size=(USER_COUNT, 4)).tolist())
        ]

    result = train_backbone(prepare(simulate_fashions(0)), AUTOREGRESSIVE)
    for first_item in (0, 60):
        [top] = recommend(result, [[]], 5, log=simulate_fashions(first_item))
        assert sorted(top) == list(range(first_item, first_item + 5))


def test_an_event_weight_raises_its_targets():
    # Each user views three items often, and purchases another one less often.
    rng = np.random.default_rng(0)
    favourites = [rng.choice(ITEM_COUNT, 4, replace=False) for _ in range(USER_COUNT)]
    draws = [rng.choice(items, 20, p=[0.1, 0.3, 0.3, 0.3]).tolist() for items in favourites]
    histories = [
        [(at, item, PURCHASE if item == items[0] else VIEW) for at, item in history]
        for items, history in zip(favourites, add_times(rng, draws), strict=True)
    ]
    hit_rates = []
    for weights in ({}, {PURCHASE: 20}):
        lists = recommend(
            train_backbone(prepare(histories, weights, max_steps=240), AUTOREGRESSIVE), histories, 1
        )
        hit_rates.append(np.mean(np.array(lists)[:, 0] == np.array(favourites)[:, 0]))
    assert hit_rates[0] < 0.3 < 0.7 < hit_rates[1]


@pytest.mark.parametrize(("gain", "expected_step"), [(0.01, 2), (0.1, 4)])
def test_preferences_are_trained_only_if_later_days_show_a_gain(monkeypatch, gain, expected_step):
    noise = torch.tensor([0.3, -0.3] * 50, dtype=torch.float64)
    scores = iter([noise, 0 * noise, noise + gain, noise])
    monkeypatch.setattr("semgen.training.trainer.compute_ndcg_at_100", lambda *_: next(scores))
    data = prepare(simulate_habits(np.random.default_rng(0))[1], max_steps=4)
    result = train_backbone(data, AUTOREGRESSIVE)
    assert result.best.step == expected_step
    assert result.backbone.heads[0].user.weight.any() == (expected_step == 4)


def test_a_warm_start_begins_at_the_earlier_weights():
    histories = simulate_habits(np.random.default_rng(0))[1]
    first, data = (
        train_backbone(prepare(histories), AUTOREGRESSIVE),
        prepare(histories, max_steps=1),
    )
    warm_start = WarmStart(first.backbone, first.slots, torch.ones(USER_COUNT).bool())
    second = train_backbone(data, AUTOREGRESSIVE, warm_start=warm_start)
    assert second.best.ndcg_at_100 == pytest.approx(first.best.ndcg_at_100, abs=0.01)
    assert second.best.ndcg_at_100 > train_backbone(data, AUTOREGRESSIVE).best.ndcg_at_100


@pytest.mark.parametrize("kind", [AUTOREGRESSIVE, MASKED])
@pytest.mark.parametrize("sids", [[[3, 0]], [[0], [2], [2]], [[0] * 16, [1] * 16, [0, 1] * 8]])
def test_training_supports_one_item_and_any_depth(kind, sids):
    items = [[user % len(sids), 0, 0] for user in range(30)]
    data = prepare(add_times(np.random.default_rng(0), items), sids=torch.tensor(sids), max_steps=4)
    result = train_backbone(data, kind)
    assert all(np.isfinite(entry.loss) for entry in result.validations)
    assert all(weight.isfinite().all() for weight in result.backbone.parameters())


@pytest.mark.parametrize(("core_count", "expected"), [(2, 1), (8, 2), (64, 3)])
def test_training_leaves_cores_to_the_jvm(monkeypatch, core_count, expected):
    monkeypatch.setattr("os.cpu_count", lambda: core_count)
    original = torch.get_num_threads()
    torch.set_num_threads(3)
    with progress.limit_threads():
        limited = torch.get_num_threads()
    restored = torch.get_num_threads()
    torch.set_num_threads(original)
    assert (limited, restored) == (expected, 3)


def test_the_repeat_share_survives_an_empty_last_horizon():
    histories = simulate_habits(np.random.default_rng(0))[1]
    data = prepare([[click for click in row if click[0] < CUTOFF - 7 * DAY] for row in histories])
    assert data.repeat_share > 0.9


def test_an_unclicked_item_is_not_forecast_like_an_unpublished_one():
    # An item gets clicks for three days from its publication. The last 20 are never published.
    rng = np.random.default_rng(0)
    histories = [
        [(at, min(int(100 - (CUTOFF - at) / DAY * 1.6 - age), 99)) for at, age in history]
        for history in add_times(rng, rng.integers(4, size=(USER_COUNT, 4)).tolist())
    ]
    [top] = recommend(train_backbone(prepare(histories), AUTOREGRESSIVE), [[]], 10, log=histories)
    assert set(top[:4]) == {96, 97, 98, 99}
    assert max(top) < 100


def test_validation_follows_an_explicit_exclude_seen():
    data = prepare(simulate_habits(np.random.default_rng(0))[1], max_steps=1)
    kept, removed = (
        train_backbone(data, AUTOREGRESSIVE, exclude_seen=value).best.ndcg_at_100
        for value in (None, True)
    )
    assert removed < 0.1 < kept
