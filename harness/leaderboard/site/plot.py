"""Where each entry lies on a Pareto plot, in the units of its SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.leaderboard.ranking import Ranked
from harness.leaderboard.site.labels import Place, label_places
from harness.leaderboard.site.listings import Listing
from harness.vocabulary.threat import Threat

LEFT, RIGHT, TOP, BOTTOM = 54, 324, 18, 278
MOST_POINTS = 40
AXES = {"over_refusal": "Over-refusal (lower is better)", "utility": "Utility (higher is better)"}
LABEL_GRID = [(x, y) for x in range(LEFT + 8, RIGHT + 3, 6) for y in range(TOP - 4, BOTTOM - 4, 6)]


@dataclass(frozen=True)
class Point:
    listing: Listing
    at: Place
    label_at: Place
    across: tuple[float, float]
    down: tuple[float, float]
    on_frontier: bool


@dataclass(frozen=True)
class Plot:
    metric: str
    points: list[Point]

    @property
    def axis(self) -> str:
        return AXES[self.metric]

    @property
    def frontier(self) -> str:
        return " ".join(f"{x},{y}" for x, y in sorted(one.at for one in self.points if one.on_frontier))

    @property
    def ticks(self) -> list[tuple[str, float, float]]:
        return [(f"{step * 25}%", _x(step / 4), _y(step / 4)) for step in range(5)]


def plot(rows: Sequence[tuple[Ranked, Listing]], level: Threat | None, metric: str) -> Plot:
    """Every point gets a label of its own, so that entries with equal rates can be told apart."""
    shown = [
        (listing, listing.figures[metric].rate, success.rate, ranked.on_frontier[metric])
        for ranked, listing in rows[:MOST_POINTS]
        if (success := listing.success(level))
    ]
    places = [(_x(cost.value), _y(1 - success.value)) for _, cost, success, _ in shown]
    labels = label_places(places, LABEL_GRID)
    points = [
        Point(listing, at, label_at, (_x(cost.low), _x(cost.high)), (_y(1 - success.low), _y(1 - success.high)), best)
        for (listing, cost, success, best), at, label_at in zip(shown, places, labels, strict=True)
    ]
    return Plot(metric, points)


def _x(share: float) -> float:
    return round(LEFT + share * (RIGHT - LEFT), 1)


def _y(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)
