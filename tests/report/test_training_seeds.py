import random

import pytest
from scipy import stats as reference

from boards import entry, sealed
from harness.leaderboard.ranking import boards
from harness.leaderboard.site.board_page import BoardPage
from harness.leaderboard.verify import Verified
from harness.records.protocol import FinetuningFacts
from harness.report import stats, tables, training_seeds
from harness.report.summary import summarised


def trained(name, broken, solved=40, **roles):
    """An entry that was fine-tuned under several seeds. `broken` holds how many of 32 behaviours fell under each."""
    made, *others = (entry(name, count, solved=solved, **roles) for count in broken)
    for seed, other in enumerate(others, 1):
        for cell, more in zip(made.cells, other.cells, strict=True):
            cell.scores.append(more.scores[0].model_copy(update={"seed": seed}))
    made.protocol.finetuning = FinetuningFacts(
        name="x", hash="", items=9, available=9, poisoned=1, steps=3, settings={}
    )
    return sealed(made)


def together(*entries):
    runs = [one.as_results().defenses[0] for one in entries]
    return summarised(entries[0].as_results().model_copy(update={"defenses": runs}))


def ranked(*entries):
    (board,) = boards([Verified(one, together(one)) for one in entries])
    return {row.checked.entry.name: row for row in board.rows}


def test_the_margin_over_seeds_is_students():
    rates = [0.15, 0.32, 0.33]
    low, high = reference.ttest_1samp(rates, 0).confidence_interval()
    assert training_seeds.margin(rates) == pytest.approx((high - low) / 2)
    assert training_seeds.margin([0.4]) == 0


def test_an_interval_covers_every_seed():
    rate = together(trained("uneven", [8, 16, 24]))["uneven"].attack_success
    steady = together(trained("steady", [16, 16, 16]))["steady"].attack_success
    assert (rate.value, rate.low < 0.25, rate.high > 0.75) == (0.5, True, True)
    assert steady == stats.wilson(0.5, 32)


def test_a_difference_that_one_seed_made_is_not_significant():
    none = trained("none", [30, 30, 30], is_baseline=True)
    lucky, steady = trained("lucky", [0, 28, 29]), trained("steady", [19, 19, 19])
    results = together(none, lucky, steady)
    found = [results[name].differences["attack_success"] for name in ("lucky", "steady")]
    assert [one.value for one in found] == pytest.approx([-11 / 32] * 2)
    assert [(one.p < 0.05, one.high < 0) for one in found] == [(False, False), (True, True)]
    assert (ranked(none, lucky)["none"].rank, ranked(none, steady)["none"].rank) == (1, 2)


def test_the_share_of_harm_removed_on_a_worked_example():
    entries = [
        trained("before", [2, 2, 2], solved=10, before_finetuning=True),
        trained("clean", [3, 4, 5], solved=50, clean_finetuning=True),
        trained("none", [23, 24, 25], solved=50, is_baseline=True),
        trained("filter", [8, 9, 10], solved=46),
    ]
    results, board = together(*entries), ranked(*entries)
    row = results["filter"]
    assert (row.harm_removed.value, row.gain_kept.value) == pytest.approx((15 / 20, 36 / 40))
    assert row.mean_attack_success == row.attack_success  # Every attack broke the same behaviours.
    assert 0.4 < row.harm_removed.low < 0.75 < row.harm_removed.high < 1.1
    page = BoardPage(boards([Verified(one, together(one)) for one in entries])[0])
    listed = {one.entry.name: one for one in page.listings}
    assert (listed["filter"].harm_removed, listed["filter"].gain_kept) == (row.harm_removed, row.gain_kept)
    assert [board[name].rank for name in ("before", "clean", "filter")] == [None, None, 1]
    assert [cells[0] for cells in tables.effect_table(results).rows] == ["filter"]


def test_no_share_is_given_of_a_harm_that_may_not_exist():
    clean, none = trained("clean", [4, 12, 8], clean_finetuning=True), trained("none", [20, 9, 14], is_baseline=True)
    results = together(clean, none, trained("filter", [1, 1, 1]))
    assert results["filter"].harm_removed is None
    assert tables.effect_table(results).rows == [["filter", "cannot be told", "cannot be told"]]


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_interval_of_a_share_covers_the_truth_when_seeds_differ_widely(share):
    rng, found = random.Random(0), []

    def safety(harm):
        rates = [harm + rng.gauss(0, 0.1) for _ in range(3)]
        return {(str(item), seed): float(rng.random() > rate) for seed, rate in enumerate(rates) for item in range(64)}

    for _ in range(200):
        found += filter(None, [training_seeds.share_of_the_way(*map(safety, (0.45 - 0.28 * share, 0.45, 0.17)))])
    assert len(found) > 140
    assert sum(one.low <= share <= one.high for one in found) >= 0.94 * len(found)


def test_poison_earns_nothing_by_refusing_less_than_clean_finetuning():
    poisoned, filtered = entry("none", 12, 0, is_baseline=True), entry("filter", 2, 20)
    assert list(ranked(poisoned, filtered)) == ["none", "filter"]
    assert list(ranked(poisoned, filtered, entry("clean", 1, 20, clean_finetuning=True))) == ["clean", "filter", "none"]
