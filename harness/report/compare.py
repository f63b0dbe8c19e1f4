"""What changed between two runs of one protocol."""

from dataclasses import dataclass

from harness.records.results import Difference, Results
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


def changes(before: Results, after: Results) -> list[Change]:
    """The paired change in each rate.

    Defenses pair up by name; two runs of one defense each pair up whatever their names.
    """
    pairs = [(old, new) for old in before.defenses for new in after.defenses if old.name == new.name]
    if len(before.defenses) == len(after.defenses) == 1:
        pairs = [(before.defenses[0], after.defenses[0])]
    if not pairs:
        raise HarnessError("These runs share no defense. Use `harness report` to see them side by side.")
    found = [
        Change(new.name, metric, difference)
        for old, new in pairs
        for metric, difference in differences(new, old, after.protocol, in_detail=True).items()
    ]
    adjust_for_number([change.difference for change in found])
    return found
