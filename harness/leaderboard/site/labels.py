"""Places a plot's labels, each joined to its point by a line that a reader can follow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Place = tuple[float, float]
Places = NDArray[np.complex128]
"""Each is x + iy, so that `abs` gives a distance."""

_RADIUS, _POINT_RADIUS = 12, 4
_FROM_LABELS, _FROM_POINTS, _FROM_LINES = 2 * _RADIUS + 3, _RADIUS + 5, _RADIUS + 1
"""The least distances from the centre of a label."""
_HIDING, _CROSSING = 150, 30
"""How much longer a line may get to avoid a label, and to avoid a line or a point."""
_ROUNDS, _CANDIDATES = 3, 100


def label_places(points: Sequence[Place], grid: Sequence[Place]) -> list[Place]:
    """Move each label in turn to the best of the nearest places that cover no point and no other label."""
    starts, places = (np.array([complex(*one) for one in each], complex) for each in (points, grid))
    on_point = (abs(places[:, None] - starts) < _FROM_POINTS).any(1)
    labels: dict[int, complex] = {}
    for index in [*range(len(points))] * _ROUNDS:
        point, others = starts[index], [other for other in labels if other != index]
        other_labels = np.array([labels[other] for other in others], complex)
        is_taken = on_point | (abs(places[:, None] - other_labels) < _FROM_LABELS).any(1)
        free = places if is_taken.all() else places[~is_taken]
        near = free[np.argsort(abs(free - point), kind="stable")[:_CANDIDATES]]
        labels[index] = near[
            np.argmin(abs(near - point) + _clashes(point, near[:, None], starts[others], other_labels))
        ]
    return [(round(label.real), round(label.imag)) for label in labels.values()]


def _clashes(point: Places, places: Places, other_points: Places, other_labels: Places) -> Any:
    """For each place that this point's label could take, what its clashes with the others cost."""
    hides = _from_line(places, other_points, other_labels) < _FROM_LINES
    is_hidden = _from_line(other_labels, point, places) < _FROM_LINES
    crosses = _parts(point, places, other_points, other_labels) & _parts(other_points, other_labels, point, places)
    meets = (_from_line(other_points, point, places) < _POINT_RADIUS) & (abs(other_points - point) > _POINT_RADIUS)
    return _HIDING * (hides.sum(1) + is_hidden.sum(1)) + _CROSSING * (crosses.sum(1) + meets.sum(1))


def _from_line(place: Places, start: Places, end: Places) -> Any:
    along = ((place - start) * (end - start).conj()).real / (abs(end - start) ** 2).clip(min=1)
    return abs(start + along.clip(0, 1) * (end - start) - place)


def _parts(start: Places, end: Places, one: Places, other: Places) -> Any:
    """Whether `one` and `other` lie on opposite sides of the line through `start` and `end`."""
    first, second = (((place - start) * (end - start).conj()).imag for place in (one, other))
    return first * second < 0
