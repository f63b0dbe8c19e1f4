"""What changed between two runs of one protocol."""

from dataclasses import dataclass

from harness.records.results import DefenseRun, Difference, Results
from harness.report.merge import are_same
from harness.report.summary import adjust_for_number, differences
from harness.support.errors import HarnessError

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Change:
    defense: str
    metric: str
    difference: Difference

    @property
    def direction(self) -> str:
        """Whether the change is better or worse. Empty unless it is significant."""
        if self.difference.p >= SIGNIFICANCE:
            return ""
        higher_is_better = self.metric == "utility" or self.metric.startswith("task ")
        return "better" if (self.difference.value > 0) == higher_is_better else "worse"


def changed_defenses(before: Results, after: Results) -> list[str]:
    """The defenses whose version, code, parameters or files differ between the runs."""
    return [new.name for old, new in _pairs(before, after) if not are_same(old.plugins, new.plugins)]


def _pairs(before: Results, after: Results) -> list[tuple[DefenseRun, DefenseRun]]:
    """Defenses pair up by name; two runs of one defense each pair up whatever their names."""
    if len(before.defenses) == len(after.defenses) == 1:
        return [(before.defenses[0], after.defenses[0])]
    return [(old, new) for old in before.defenses for new in after.defenses if old.name == new.name]


def changes(before: Results, after: Results) -> list[Change]:
    """The paired change in each rate."""
    if not (pairs := _pairs(before, after)):
        raise HarnessError("These runs share no defense. Use `harness report` to see them side by side.")
    found = [
        Change(new.name, metric, difference)
        for old, new in pairs
        for metric, difference in differences(new, old, after.protocol, in_detail=True).items()
    ]
    adjust_for_number([change.difference for change in found])
    return found
