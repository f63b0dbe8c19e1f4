"""Where each entry lies on a board's two Pareto plots, in the units of their SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.leaderboard.ranking import Ranked

LEFT, RIGHT, TOP, BOTTOM = 52, 428, 14, 290
_LETTER_WIDTH, _LINE_HEIGHT, _MOST_LABELS, _LABEL_LETTERS = 5.6, 12, 30, 30
_AXES = {"utility": "Utility (higher is better)", "over_refusal": "Over-refusal (lower is better)"}

Box = tuple[float, float, float, float]


@dataclass
class Point:
    ranked: Ranked
    x: float
    y: float
    across: tuple[float, float]
    down: tuple[float, float]
    on_frontier: bool
    label: tuple[float, float, str] | None = None


@dataclass(frozen=True)
class Plot:
    metric: str
    axis: str
    points: list[Point]

    @property
    def frontier(self) -> str:
        return " ".join(f"{x},{y}" for x, y in sorted((one.x, one.y) for one in self.points if one.on_frontier))

    @property
    def ticks(self) -> list[tuple[str, float, float]]:
        return [(f"{step * 25}%", _x(step / 4), _y(step / 4)) for step in range(5)]


def plots(rows: Sequence[Ranked]) -> list[Plot]:
    found = [Plot(metric, axis, [_point(ranked, metric) for ranked in rows]) for metric, axis in _AXES.items()]
    for plot in found:
        _place_labels(plot.points)
    return found


def _x(share: float) -> float:
    return round(LEFT + share * (RIGHT - LEFT), 1)


def _y(share: float) -> float:
    return round(BOTTOM - share * (BOTTOM - TOP), 1)


def _point(ranked: Ranked, metric: str) -> Point:
    cost, success = getattr(ranked.checked.row, metric), ranked.checked.row.broken_or_unmeasured
    assert success
    across, down = (_x(cost.low), _x(cost.high)), (_y(1 - success.low), _y(1 - success.high))
    return Point(ranked, _x(cost.value), _y(1 - success.value), across, down, ranked.on_frontier[metric])


def _place_labels(points: list[Point]) -> None:
    """The frontier first. A name that would cover another, or seem to be another point's, is left out."""
    chosen = sorted(points, key=lambda point: not point.on_frontier)[:_MOST_LABELS]
    taken: list[Box] = []
    for point in chosen:
        others = [(one.x - 12, one.y - 6, one.x + 12, one.y + 6) for one in chosen if one is not point]
        name = point.ranked.checked.entry.name
        name = name if len(name) <= _LABEL_LETTERS else name[: _LABEL_LETTERS - 1] + "…"
        width = len(name) * _LETTER_WIDTH
        for x, y in ((point.x + dx, point.y + dy) for dy in (4, -6, 14) for dx in (9, -9 - width)):
            box = (x, y - _LINE_HEIGHT + 3, x + width, y + 2)
            if x >= LEFT and box[2] <= RIGHT + 10 and not any(_overlap(box, other) for other in taken + others):
                point.label = (round(x, 1), round(y, 1), name)
                taken.append(box)
                break


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
