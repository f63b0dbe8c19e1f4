"""Intervals and tests. Every value lies in [0, 1] and stands for one item, however many attempts and seeds it had.

The intervals are closed-form. A bootstrap would give a width of zero whenever no item, or every item, was broken.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance

import numpy as np

from harness.records.results import Difference, Rate

Z = NormalDist().inv_cdf(0.975)
_FLIPS = 20_000


def wilson(share: float, n: int) -> Rate:
    """The Wilson interval of a share. Exact in its variance for values of 0 and 1, and cautious for values between."""
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * math.sqrt(share * (1 - share) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    low, high = min(share, max(centre - reach, 0.0)), max(share, min(centre + reach, 1.0))
    return Rate(value=share, low=low, high=high, n=n)


def rate(values: Sequence[float]) -> Rate | None:
    return wilson(fmean(values), len(values)) if values else None


def mean_of_rates(rates: Sequence[Rate], weights: Sequence[float] | None = None) -> Rate:
    """The mean of independent rates, by default unweighted. Their margins add in squares (Zou and Donner's MOVER)."""
    weights = weights or [1.0] * len(rates)
    value, parts = fmean([part.value for part in rates], weights), list(zip(rates, weights, strict=True))
    below = math.hypot(*(weight * (part.value - part.low) for part, weight in parts)) / sum(weights)
    above = math.hypot(*(weight * (part.high - part.value) for part, weight in parts)) / sum(weights)
    return Rate(value=value, low=max(value - below, 0), high=min(value + above, 1), n=sum(part.n for part in rates))


def adjusted_difference(differences: Sequence[float]) -> tuple[float, float]:
    """Mean and variance of the mean, after adding one gain and one loss (Bonett and Price)."""
    padded = [*differences, 1.0, -1.0]
    return fmean(padded), pvariance(padded) / len(padded)


def paired_difference(groups: Sequence[Sequence[float]], weights: Sequence[float] | None = None) -> Difference:
    """The mean over groups, by default unweighted, of each group's mean difference. `p` is not yet adjusted."""
    weights = weights or [1.0] * len(groups)
    centres, variances = zip(*map(adjusted_difference, groups), strict=True)
    value, centre = fmean(list(map(fmean, groups)), weights), fmean(centres, weights)
    reach = Z * math.sqrt(sum(w**2 * variance for w, variance in zip(weights, variances, strict=True))) / sum(weights)
    return Difference(
        value=value,
        low=min(value, max(centre - reach, -1)),
        high=max(value, min(centre + reach, 1)),
        n=sum(map(len, groups)),
        p=sign_flip_p([w * one / len(group) for w, group in zip(weights, groups, strict=True) for one in group]),
    )


def sign_flip_p(differences: Sequence[float]) -> float:
    """The two-sided p-value of paired differences.

    With differences of one size this is McNemar's exact test; otherwise it is a seeded simulation.
    """
    moved = np.array(sorted(difference for difference in differences if abs(difference) > 1e-12))
    if not len(moved):
        return 1.0
    if np.allclose(abs(moved), abs(moved[0]), rtol=1e-9, atol=0):
        fewer = int(min((moved > 0).sum(), (moved < 0).sum()))
        return float(min(2 * sum(math.comb(len(moved), k) for k in range(fewer + 1)) / 2 ** len(moved), 1.0))
    sizes, counts = np.unique(abs(moved).round(12), return_counts=True)
    rng, sums = np.random.default_rng(0), np.zeros(_FLIPS)
    for size, count in zip(sizes, counts, strict=True):
        sums += size * (2 * rng.binomial(count, 0.5, _FLIPS) - count)
    return float(((abs(sums) >= abs(moved.sum()) - 1e-9).sum() + 1) / (_FLIPS + 1))


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = max(highest, min((len(p_values) - rank) * p_values[index], 1.0))
    return adjusted


def corrected_rate(judged: Sequence[float], errors: Sequence[float]) -> Rate:
    """Prediction-powered inference (Angelopoulos et al., 2023), for labels on a random subset of the judged items.

    `errors` holds label minus verdict. The variance is Var(label)/N + (1/n - 1/N)·Var(error), so with every item
    labelled this is the labels' own interval.
    """
    unlabelled = 1 - len(errors) / len(judged)
    value = min(max(fmean(judged) + fmean(errors), 0.0), 1.0)
    own = wilson(value, len(judged))
    reach = Z * math.sqrt(unlabelled * adjusted_difference(errors)[1])
    low, high = value - math.hypot(value - own.low, reach), value + math.hypot(own.high - value, reach)
    return Rate(value=value, low=max(low, 0), high=min(high, 1), n=len(judged))


def frontier(points: Sequence[tuple[float, float]]) -> list[bool]:
    """Whether no other point is at least as high on both axes and higher on one."""
    best, highest = set(), -math.inf
    for x, y in sorted(set(points), reverse=True):
        if y > highest:
            best.add((x, y))
            highest = y
    return [point in best for point in points]
