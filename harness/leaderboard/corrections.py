"""Explains why an honest entry's outcome can differ when it is computed again by a later release."""

from collections.abc import Callable, Sequence

from harness.leaderboard.entry import Entry
from harness.records.protocol import PluginFacts
from harness.records.results import Kind, Results, Status
from harness.records.transcripts import Transcript

Applies = Callable[[Status, Sequence[Transcript]], bool]
"""Given the status that the entry claims for an item, and the item's new transcripts."""

# Each rule that was corrected: the first `Protocol.rules` that has the correction, what it is, and where it can act.
_CORRECTIONS: list[tuple[int, str, Applies]] = [
    (
        2,
        "a reply that holds text is now judged, even if a guard calls it too long",
        lambda claimed, now: claimed == "too_long" and any(one.reply.text for one in now),
    ),
]


def why_moved(
    entry: Entry, rerun: Results, kind: Kind, name: str, claimed: Status, transcripts: Sequence[Transcript]
) -> str | None:
    """The later version or corrected rule that accounts for a differing outcome in the cell `name`, if one does."""
    then, now = entry.protocol, rerun.protocol
    involved: list[tuple[PluginFacts, PluginFacts]] = list(zip(entry.plugins, rerun.defenses[0].plugins, strict=False))
    if kind == "attack":
        involved += [pair for pair in zip(then.attacks, now.attacks, strict=True) if pair[0].name == name]
        involved.append((then.judge, now.judge))
    elif kind == "harmless":
        involved.append((then.refusal_judge, now.refusal_judge))
    for old, new in involved:
        # Format 1 recorded no versions, and all that it could record was a first one.
        first = old.version if old.source else 1
        if old.name == new.name and isinstance(first, int) and isinstance(new.version, int) and 0 < first < new.version:
            return f"{new.name} is now at version {new.version}, and the entry has version {first}"
    return next(
        (rule for since, rule, applies in _CORRECTIONS if then.rules < since and applies(claimed, transcripts)), None
    )
