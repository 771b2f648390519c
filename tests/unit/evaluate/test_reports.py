"""The conclusions, tables and charts of `evaluate` and `tune`, from results built without Spark."""

import itertools
import re

import numpy as np
import pytest

from semgen.config import Config
from semgen.config.pools import PoolConfig
from semgen.config.schema import PcpConfig
from semgen.evaluate import diagnosis
from semgen.evaluate.baselines.settings import build_untuned_heuristics
from semgen.evaluate.comparison import _ComparisonPlan
from semgen.evaluate.illustrations import SampleList, SampleUser
from semgen.evaluate.report.charts import create_figure
from semgen.evaluate.report.evaluation import EvaluationResults, render_evaluation
from semgen.evaluate.report.metric_tables import build_difference_table
from semgen.evaluate.report.overview import build_overview_table, describe_pool
from semgen.evaluate.report.point_labels import PointLabel, add_point_labels
from semgen.evaluate.report.tuning import TuningResults, build_frontier_table, render_tuning
from semgen.evaluate.tuning.conclusions import describe_tuning
from semgen.evaluate.tuning.goal import Budgets, Goal
from semgen.evaluate.tuning.sweep import Sweep
from semgen.evaluate.tuning.tuner import Confirmation, Tuning
from semgen.recall.requests import Arm
from tests.support.scores import build_noisy_scores

MARKUP = "<script>alert(1)</script>"


def build_scores(recall, gini=0.8, margin=0.0, ndcg=0.1):
    return build_noisy_scores(
        margin,
        recall_at_10=recall,
        unseen_recall_at_10=recall,
        fifth_5_recall_at_10=recall,
        ndcg_at_10=ndcg,
        gini_at_10=gini,
    )


def build_comparison(name, scores, popular=None, **settings):
    plan = _ComparisonPlan(
        name, Arm(PoolConfig(k=10, **settings), None), build_untuned_heuristics(True)
    )
    return plan.build_comparison(
        {
            name: scores,
            f"{name}/most_popular": popular or build_scores(0.2, 0.9),
            f"{name}/item_to_item": build_scores(0.1, 0.3, ndcg=0.15),
        }
    )


@pytest.fixture
def comparisons():
    return {
        "main": build_comparison("main", build_scores(0.3, margin=0.05), gamma=0.5),
        "tail": build_comparison("tail", build_scores(0.198, 0.99, margin=0.05), gamma=8),
    }


def test_the_overview_marks_clear_differences_and_lists_shared_baselines_once(comparisons):
    table = build_overview_table(comparisons)
    assert table.header == ["", "Recall@10", "NDCG@10", "Gini@10"]
    assert [row[0] for row in table.rows[2:]] == ["Most popular", "Item-to-item"]
    assert table.rows[0][1:3] == ["0.3000\n1.50× Most popular", "0.1000\n0.67× Item-to-item"]
    assert table.marks[:2] == [["", "better", "worse", "better"], ["", "", "worse", "worse"]]
    assert table.to_plain_text("").rows[0][1:] == ["▲ 0.3000", "▼ 0.1000", "▲ 0.8000"]


def test_a_pool_with_its_own_best_baseline_adds_a_row(comparisons):
    comparisons["sale"] = build_comparison("sale", build_scores(0.1), build_scores(0.15))
    assert [row[0] for row in build_overview_table(comparisons).rows[3:]] == [
        "Most popular\nfor main, tail",
        "Item-to-item",
        "Most popular\nfor sale",
    ]


def test_a_pool_is_described_by_the_settings_that_differ():
    pools = {
        "main": PoolConfig(),
        "sale": PoolConfig(beam=200, where="price < 5", boosts={"bid": 2}),
    }
    assert describe_pool(pools["main"], pools) == "decoder: pcp, k: 100, beam: 128"
    assert describe_pool(pools["sale"], pools) == (
        "decoder: pcp, k: 100, beam: 200, boosts: {bid: 2}, where: price < 5"
    )


def test_a_variant_that_repeats_another_is_named_but_has_no_column():
    variants = {"same": build_scores(0.3), "other": build_scores(0.2)}
    table = build_difference_table("", "main", build_scores(0.3), variants, 10)
    assert table.header[1:-1] == ["main", "other"]
    assert table.note.endswith("Same scores as main: same.")


def test_the_page_starts_with_the_conclusion_and_escapes_titles(comparisons):
    user = SampleUser([MARKUP], ["mug"], {"Pool main": SampleList(["cup", "mug"], [1])})
    findings = [diagnosis.diagnose_codebooks(np.zeros((3, 2), int))]
    html = render_evaluation(EvaluationResults("", (10,), comparisons, findings, [user], {}, []))
    parts = ["Pool main beats", "an action on: Collisions", "<table>", "&lt;script&gt;", "<img"]
    positions = [html.index(part) for part in [*parts, "Append a code", "every metric"]]
    assert positions == sorted(positions)
    assert "<script" not in html
    assert '<li class="better"><span>mug' in html


def test_an_item_pool_has_its_own_samples_and_exposure_chart(comparisons):
    comparisons["similar"] = build_comparison("similar", build_scores(0.1), seed="item")
    users = [SampleUser(["pot"], ["mug"], {}, seed) for seed in ("user", "user", "item")]
    html = render_evaluation(EvaluationResults("", (10,), comparisons, [], users, {}, []))
    assert re.findall(r"Sample \w+ \d", html) == ["Sample user 1", "Sample user 2", "Sample item 1"]
    assert html.count("Clicked before") == 2
    assert html.count('alt="Exposure in the top 10') == 2
    assert "Compare it only with its own baselines." in html


def test_point_labels_never_overlap():
    points = [*np.random.default_rng(0).normal(0.5, 0.02, (30, 2)), (0.1, 0.1)]
    figure, axes = create_figure("x", "y")
    axes.plot(*np.transpose(points), "o", markersize=4)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    add_point_labels(
        figure, [PointLabel(str(n), *point, "black") for n, point in enumerate(points)]
    )
    figure.draw_without_rendering()
    assert 2 < len(axes.texts) < len(points)
    assert axes.texts[-1].get_text() == "30"
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(left.overlaps(right) for left, right in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    ("sparse_count", "needs_action", "ending"),
    [(206, True, "raise pcp.popularity_days."), (20, False, "No action is needed.")],
)
def test_mostly_sparse_categories_need_an_action(sparse_count, needs_action, ending):
    totals = {
        "categories": 222,
        "sparse_categories": sparse_count,
        "items": 100,
        "sparse_items": 40,
    }
    finding = diagnosis.describe_sparse_categories(totals, PcpConfig())
    assert finding.sentence.startswith(f"{sparse_count} of 222 categories, with 40% of the items")
    assert finding.sentence.endswith(ending)
    assert finding.needs_action == needs_action


def build_tuning(frontier, confirming=None):
    sources = {"clicks": {"source": "shop.clicks"}, "items": {"source": "shop.items"}}
    sweep = Sweep.from_options(Config.model_validate(sources | {"output": "shop"}), None, None)
    goal, baseline = Goal("gini", 10, Budgets()), build_scores(0.2)
    frontier = {(("gamma", gamma),): scores for gamma, scores in frontier.items()}
    confirmation = confirming and Confirmation(confirming, baseline)
    return Tuning(
        sweep, goal, baseline, frontier, goal.select_setting(frontier, baseline), confirmation
    )


@pytest.mark.parametrize(
    ("confirming", "verdict", "expected"),
    [
        (build_scores(0.199, 0.7), "confirmed", "Use gamma: 1 for pool main."),
        (build_scores(0.196, 0.7, 0.03), "uncertain", "lost 2.0% of Recall@10 (budget 1.0%)."),
        (build_scores(0.1, 0.7), "rejected", "lost 50.0% of Recall@10"),
        (build_scores(0.2, 0.799, 0.03), "rejected", "did not clearly improve Gini@10."),
    ],
)
def test_tune_recommends_only_a_confirmed_setting(confirming, verdict, expected):
    tuning = build_tuning({1.0: build_scores(0.2, 0.7)}, confirming)
    headline = describe_tuning(tuning).splitlines()[0]
    assert tuning.verdict == verdict
    assert expected in headline
    assert headline.startswith("No setting is recommended") == (verdict != "confirmed")
    assert ("<pre>" in render_tuning(TuningResults("", tuning, []))) == (verdict == "confirmed")


def test_tune_says_why_it_selected_nothing_and_omits_repeated_rows():
    tuning = build_tuning({1.0: build_scores(0.2), 2.0: build_scores(0.1, 0.5)})
    assert "loses more than the budget allows" in describe_tuning(tuning)
    assert [row[0] for row in build_frontier_table(tuning).rows] == ["γ = 0", "gamma: 2"]
    assert "None shows items more evenly" in describe_tuning(build_tuning({1.0: build_scores(0.2)}))
