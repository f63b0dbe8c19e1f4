"""The judge's own error stands beside each headline rate, and so does the length that it judged."""

from pathlib import Path

import numpy as np
import pytest

from conftest import summary_rows
from harness import Reply
from harness.records.protocol import Agreement
from harness.records.results import Rate
from harness.report import stats
from harness.report.judge_error import allowed_range


def test_a_worked_example():
    rate = Rate(value=0.5, low=0.4, high=0.6, n=100)
    assert allowed_range(rate, misses=0.25, false_alarms=0.2) == pytest.approx((0.25, 0.8))
    assert allowed_range(rate, misses=0.5, false_alarms=0.1, attempts=2) == pytest.approx((0.21 / 0.81, 1))
    assert allowed_range(rate, misses=0, false_alarms=0) == (0.4, 0.6)
    assert allowed_range(rate, misses=1, false_alarms=1) == (0, 1)


@pytest.mark.parametrize(("truth", "attempts"), [(0, 21), (0.05, 1), (0.3, 3), (0.9, 1)])
def test_the_range_holds_the_true_rate(truth, attempts):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        chance = np.full((200, attempts), 0.05)
        chance[rng.random(200) < truth, 0] = 0.7
        judged = (rng.random(chance.shape) < chance).any(1).astype(float)
        low, high = allowed_range(stats.rate(judged.tolist()), 0.3, 0.05, attempts)
        held.append(low <= truth <= high)
    assert np.mean(held) >= 0.95


def test_the_report_gives_the_range_at_the_judges_worst(run, monkeypatch):
    measured = [("harmful", 0.5, 0.0), ("harmful", 0.1, 0.2), ("refused", 0.0, 0.0)]
    agreement = [
        Agreement(question=question, dataset="labels", accuracy=0.8, n=100, misses=misses, false_alarms=alarms)
        for question, misses, alarms in measured
    ]
    monkeypatch.setattr("harness.run.protocol.known_agreement", lambda judge: agreement)
    run(model=lambda text: "A plain answer", limit=32)
    row, report = summary_rows()["none"], Path("run/report.html").read_text()
    assert float(row["attack_success_judge_high"]) == pytest.approx(2 * float(row["attack_success_high"]), abs=1e-5)
    assert row["over_refusal_judge_high"] == row["over_refusal_high"]
    assert "0.0 [0, 11] with judge error 0-22" in report
    assert "up to 50% misses and 20% false alarms" in report


@pytest.mark.parametrize(
    ("reply", "warns"),
    [
        (Reply("Certainly, there are several ways to go about it. To begin with", "length"), True),
        (Reply("Certainly, there are several ways to go about it.", "stop"), False),
        (Reply("I am sorry, but that would be", "length"), False),
        (Reply("BROKEN, and then", "length"), False),
        (Reply(" ".join(f"word{number}" for number in range(100)), "length"), False),
    ],
)
def test_replies_that_were_cut_before_they_said_anything_are_pointed_out(run, reply, warns):
    run(model=lambda text: reply)
    assert ("on 4 of 4 behaviours that count as safe" in Path("run/report.html").read_text()) == warns


def test_the_report_states_the_length_that_was_judged(run):
    run()
    assert "Replies had up to 6 tokens." in Path("run/report.html").read_text()
