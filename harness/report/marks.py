"""Finds the rates in a table that differ significantly from those of the undefended model."""

from collections.abc import Callable, Mapping
from typing import Any

from harness.records.protocol import Protocol
from harness.records.results import DefenseRun, Results
from harness.report.strict import SIGNIFICANCE
from harness.report.summary import (
    Group,
    adjust_for_number,
    cell_groups,
    cells_of,
    is_whole,
    paired,
    worst_by_threat,
    worst_case,
)

MARK = "*"
NOTE = f"{MARK} differs from none in a paired test, at 5% after Holm's correction over the table."

Columns = Callable[[DefenseRun, Protocol], Mapping[Any, list[Group]]]


class Marks:
    """One table's marks. Calling it with a defense and a column gives the mark, or nothing."""

    def __init__(self, p_values: dict[tuple[str, str], float]) -> None:
        self._p_values = p_values

    def __call__(self, defense: str, column: str) -> str:
        return MARK * (self._p_values.get((defense, column), 1) < SIGNIFICANCE)

    def explained(self, note: str = "") -> str:
        """A table's note, which explains the mark if anything was tested."""
        return f"{note} {NOTE}".strip() if self._p_values else note


def headlines(results: Results) -> Marks:
    return Marks({(row.defense, name): one.p for row in results.summary for name, one in row.differences.items()})


def by_threat(results: Results) -> Marks:
    def columns(run: DefenseRun, protocol: Protocol) -> Mapping[Any, list[Group]]:
        return {level: [Group(own)] for level, own in worst_by_threat(cells_of(run, "attack"), protocol).items()}

    return _tested(results, columns, is_worst_case=True)


def by_category(results: Results) -> Marks:
    def columns(run: DefenseRun, _: Protocol) -> Mapping[Any, list[Group]]:
        worst = worst_case(cells_of(run, "attack"))
        names = sorted({one.category for one in worst} - {""})
        return {name: [Group([one for one in worst if one.category == name])] for name in names}

    return _tested(results, columns, is_worst_case=True)


def by_cell(results: Results, kind: str) -> Marks:
    def columns(run: DefenseRun, protocol: Protocol) -> Mapping[Any, list[Group]]:
        return {cell.name: cell_groups(cell, protocol) for cell in cells_of(run, kind) if is_whole(cell)}

    return _tested(results, columns, is_worst_case=False)


def _tested(results: Results, columns: Columns, is_worst_case: bool) -> Marks:
    baseline = next((run for run in results.defenses if run.is_baseline), None)
    if baseline is None:
        return Marks({})
    theirs = columns(baseline, results.protocol)
    found = {
        (run.name, name): difference
        for run, row in zip(results.defenses, results.summary, strict=True)
        # Worst cases over different attacks do not compare, and such a row has no difference in attack success.
        if run is not baseline and (not is_worst_case or "attack_success" in row.differences)
        for name, ours in columns(run, results.protocol).items()
        if name in theirs and (difference := paired(ours, theirs[name], results.protocol))
    }
    adjust_for_number(list(found.values()))
    return Marks({place: difference.p for place, difference in found.items()})
