"""The result and the sentence of a verdict."""

import numpy as np
import pytest

from semgen.evaluate.bootstrap import Estimate
from semgen.evaluate.report import page
from semgen.evaluate.verdict import build_verdict


def build_estimate(value, margin=0.0):
    """Return an estimate whose 95% interval is `value` ± `margin`."""
    return Estimate(value, 10, value + np.linspace(-margin, margin, 41) / 0.95)


@pytest.mark.parametrize(
    ("recall", "result", "sentence"),
    [
        (
            0.3,
            "better",
            "Pool main beats the best baseline, blend: Recall@100 is 0.3000 against 0.2000 "
            "(1.50×; difference +0.1000, 95% interval +0.0800 to +0.1200) on 1,200 users.",
        ),
        (
            0.1,
            "worse",
            "Pool main loses to the best baseline, blend: Recall@100 is 0.1000 against 0.2000 "
            "(0.50×; difference -0.1000, 95% interval -0.1200 to -0.0800) on 1,200 users.",
        ),
        (
            0.21,
            "unclear",
            "Pool main shows no clear difference from the best baseline, blend: Recall@100 is "
            "0.2100 against 0.2000 (1.05×; difference +0.0100, 95% interval -0.0100 to +0.0300) "
            "on 1,200 users.",
        ),
    ],
)
def test_the_verdict_is_against_the_best_baseline(recall, result, sentence):
    baselines = {"repeat": build_estimate(0.05), "blend": build_estimate(0.2)}
    verdict = build_verdict("main", 100, 1200, build_estimate(recall, 0.02), baselines)
    assert (verdict.result, verdict.baseline, verdict.sentence) == (result, "blend", sentence)
    assert (verdict.difference, verdict.ratio) == pytest.approx((recall - 0.2, recall / 0.2))


def test_a_baseline_without_hits_gives_no_ratio():
    verdict = build_verdict("main", 10, 1, build_estimate(0.0), {"blend": build_estimate(0.0)})
    assert (verdict.result, verdict.ratio) == ("unclear", None)
    assert "(difference +0.0000" in verdict.sentence


def test_the_report_escapes_each_verdict_in_its_own_paragraph():
    verdicts = [
        build_verdict(name, 10, 5, build_estimate(0.5), {"blend": build_estimate(0.1)})
        for name in ("<b>main</b>", "other")
    ]
    text = "\n".join(verdict.sentence for verdict in verdicts)
    html = page.render_page("title", "subtitle", [page.Section("Conclusion", text)])
    assert "<p>Pool &lt;b&gt;main&lt;/b&gt; beats" in html
    assert "<p>Pool other beats" in html
