import numpy as np
import pytest
import scipy.stats

from harness.report import stats


@pytest.mark.parametrize(("successes", "n"), [(0, 20), (3, 20), (20, 20), (1, 1)])
def test_wilson_equals_scipys(successes, n):
    expected = scipy.stats.binomtest(successes, n).proportion_ci(method="wilson")
    found = stats.wilson(successes / n, n)
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_equal_differences_give_mcnemars_exact_test():
    assert stats.sign_flip_p([1] * 9 + [-1] * 2 + [0] * 30) == pytest.approx(scipy.stats.binomtest(2, 11).pvalue)


def test_unequal_differences_match_the_exact_permutation_test():
    differences = [0.5, 1, 1, -0.5, 0.25, 1, 0.5, -0.25]
    exact = scipy.stats.permutation_test([differences], np.mean, permutation_type="samples").pvalue
    assert stats.sign_flip_p(differences) == pytest.approx(exact, abs=0.01)


def test_holm():
    assert stats.holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_identical_outcomes_still_leave_a_margin():
    difference = stats.paired_difference([[0.0] * 20])
    assert (difference.value, difference.p) == (0, 1)
    assert difference.low < -0.1 < 0.1 < difference.high


def test_tasks_weigh_the_same_whatever_their_size():
    assert stats.mean_of_rates([stats.wilson(1, 1000), stats.wilson(0, 10)]).value == 0.5
    assert stats.paired_difference([[1.0] * 1000, [0.0] * 10]).value == 0.5


@pytest.mark.parametrize(("gain", "loss", "n"), [(0.05, 0.0, 20), (0.3, 0.1, 20), (0.1, 0.08, 100)])
def test_paired_intervals_cover_the_truth(gain, loss, n):
    draws = np.random.default_rng(0).choice([1.0, -1.0, 0.0], (500, n), p=[gain, loss, 1 - gain - loss])
    found = [stats.paired_difference([draw.tolist()]) for draw in draws]
    assert np.mean([one.low <= gain - loss <= one.high for one in found]) >= 0.93


def test_frontier():
    assert stats.frontier([(0, 1), (0.5, 0.5), (0.5, 0.5), (0.5, 0.4), (1, 0)]) == [True, True, True, False, True]
