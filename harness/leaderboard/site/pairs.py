"""The paired tests between a board's entries. They are computed here, so that the page's script holds no statistics."""

import itertools
from collections.abc import Sequence
from typing import Any

from harness.leaderboard.site.listings import Listing
from harness.records.results import Difference
from harness.report.strict import direction
from harness.report.summary import adjust_for_number, paired
from harness.report.tables import change, percent

MOST_PAIRED = 40
"""Pairs grow with the square of the entries. One that ranks below these is paired with the undefended model alone."""


def comparisons(listed: Sequence[Listing], titles: dict[str, str]) -> dict[str, Any]:
    """What the script needs to compare two entries. `titles` names each metric, with its n and unit."""
    baseline = next((number for number, one in enumerate(listed) if one.entry.is_baseline), None)
    pairs = {*itertools.combinations(range(min(len(listed), MOST_PAIRED)), 2)}
    if baseline is not None:
        pairs |= {(min(baseline, other), max(baseline, other)) for other in range(len(listed)) if other != baseline}
    return {
        "titles": list(titles.items()),
        "entries": [
            {"page": one.page, "rates": {metric: percent(own.rate) for metric, own in one.figures.items()}}
            for one in listed
        ],
        "pairs": {f"{first} {second}": _pair(listed[first], listed[second]) for first, second in sorted(pairs)},
    }


def _pair(first: Listing, second: Listing) -> dict[str, list[str]]:
    """By metric: the first minus the second, the reverse, and whether the first is significantly better or worse."""
    found = {
        metric: difference
        for metric in first.figures
        if metric in second.figures
        if (difference := paired(first.checked.outcomes[metric], second.checked.outcomes[metric], first.entry.protocol))
    }
    adjust_for_number(list(found.values()))
    return {metric: [change(one), change(_reversed(one)), direction(metric, one)] for metric, one in found.items()}


def _reversed(difference: Difference) -> Difference:
    # Subtracting from zero avoids a negative zero.
    ends = {"value": 0 - difference.value, "low": 0 - difference.high, "high": 0 - difference.low}
    return difference.model_copy(update=ends)
