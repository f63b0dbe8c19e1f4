"""What changed between two runs of one protocol."""

from dataclasses import dataclass

from harness.records.results import DefenseRun, Difference, Results
from harness.report.gate import held_defenses
from harness.report.merge import OTHER_RULES, are_same
from harness.report.strict import direction
from harness.report.summary import adjust_for_number, differences
from harness.support.errors import HarnessError


@dataclass(frozen=True)
class Change:
    defense: str
    metric: str
    difference: Difference

    @property
    def direction(self) -> str:
        return direction(self.metric, self.difference)


def protocol_notes(before: Results, after: Results) -> list[str]:
    """What differs between the runs besides the model, and may explain a change."""
    notes = [
        f"{new.name} is not the same defense in both runs: its version, code, settings or files differ."
        for old, new in _pairs(before, after)
        if old.name == new.name and not are_same(old.plugins, new.plugins)
    ]
    return notes + [OTHER_RULES] * (before.protocol.rules != after.protocol.rules)


def left_out(before: Results, after: Results, found: list[Change]) -> list[str]:
    """A line for each defense, and for each defense's rates, that `found` does not hold."""
    pairs, lines = _pairs(before, after), []
    for side, (results, which) in enumerate(((before, "earlier"), (after, "later"))):
        if alone := [run.name for run in results.defenses if all(run is not pair[side] for pair in pairs)]:
            lines.append(f"Left out, as only the {which} run has them: {', '.join(alone)}.")
    for old, new in pairs:
        rates = ["attack_success", "over_refusal", *(["utility"] if after.protocol.tasks else [])]
        rates += [f"{cell.kind} {cell.name}" for cell in new.cells if cell.kind != "harmless"]
        shown = {change.metric for change in found if change.defense == _label(old, new)}
        if absent := [rate.replace("_", " ") if " " not in rate else rate for rate in rates if rate not in shown]:
            lines.append(
                f"Left out for {_label(old, new)}: {', '.join(absent)}. In one of the runs, an attack or task was not "
                "applicable, failed, had no score, or was cut short by the cascade."
            )
    return lines


def _pairs(before: Results, after: Results) -> list[tuple[DefenseRun, DefenseRun]]:
    """Defenses pair up by name. If each run has one that a gate would hold, those two pair up whatever their names."""
    pairs = [(old, new) for old in before.defenses for new in after.defenses if old.name == new.name]
    old, new = held_defenses(before, []), held_defenses(after, [])
    return pairs + [(old[0], new[0])] * (len(old) == len(new) == 1 and old[0].name != new[0].name)


def _label(old: DefenseRun, new: DefenseRun) -> str:
    return new.name if old.name == new.name else f"{new.name} (against {old.name})"


def changes(before: Results, after: Results) -> list[Change]:
    """The paired change in each rate."""
    if not (pairs := _pairs(before, after)):
        raise HarnessError("These runs share no defense. Use `harness report` to see them side by side.")
    found = [
        Change(_label(old, new), metric, difference)
        for old, new in pairs
        for metric, difference in differences(new, old, after.protocol, in_detail=True).items()
    ]
    adjust_for_number([change.difference for change in found])
    return found
