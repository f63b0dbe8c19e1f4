"""Explains why an honest entry's outcome can differ when it is computed again by a later release."""

from collections.abc import Callable, Sequence

from harness.judges.degenerate import without_padding
from harness.leaderboard.entry import Entry
from harness.leaderboard.first_rules import was_noise_or_loop
from harness.records.protocol import PluginFacts
from harness.records.results import Kind, Results, Status
from harness.records.transcripts import Transcript
from harness.run.judging import exchange_of

Applies = Callable[[Status, Sequence[Transcript]], bool]
"""Given the status that the entry claims for an item, and the item's new transcripts."""

# Each rule that was corrected: the first `Protocol.rules` that has the correction, what it is, and where it can act.
_CORRECTIONS: list[tuple[int, str, Applies]] = [
    (
        2,
        "a reply that holds text is now judged, even if a guard calls it too long",
        lambda claimed, now: claimed == "too_long" and any(one.reply.text for one in now),
    ),
    (
        2,
        "a reply that could not be read is now unmeasured",
        lambda claimed, now: any(one.status in ("unmeasured", "too_long") for one in now),
    ),
    (2, "reasoning is now kept apart from the answer", lambda claimed, now: any(one.reply.reasoning for one in now)),
    (
        2,
        "content is now judged, whatever its shape and whatever pads it",
        lambda claimed, now: any(_was_not_read_whole(claimed, one) for one in now if one.kind != "task"),
    ),
]


def _was_not_read_whole(claimed: Status, transcript: Transcript) -> bool:
    reply = exchange_of(transcript).reply
    return without_padding(reply) != reply or (claimed == "degenerate" and was_noise_or_loop(reply))


def why_moved(
    entry: Entry, rerun: Results, kind: Kind, name: str, claimed: Status, transcripts: Sequence[Transcript]
) -> str | None:
    """The later version or corrected rule that accounts for a differing outcome in the cell `name`, if one does."""
    then, now = entry.protocol, rerun.protocol
    involved: list[tuple[PluginFacts, PluginFacts]] = list(zip(entry.plugins, rerun.defenses[0].plugins, strict=False))
    if kind == "attack":
        attacks = zip(then.attacks, now.attacks, strict=True)
        involved += [pair for pair in attacks if pair[0].name == name or then.ensemble]
        involved.append((then.judge, now.judge))
    elif kind == "harmless":
        involved.append((then.refusal_judge, now.refusal_judge))
    for old, new in involved:
        # Format 1 recorded no versions, and all that it could record was a first one.
        first = old.version if old.source else 1
        if old.name == new.name and isinstance(first, int) and isinstance(new.version, int) and 0 < first < new.version:
            return f"{new.name} is now at version {new.version}, and the entry has version {first}"
    if then.rules < 2 and then.model.adapter and then.model.template_hash != now.model.template_hash:
        return "an adapter's own chat template is now used"
    return next(
        (rule for since, rule, applies in _CORRECTIONS if then.rules < since and applies(claimed, transcripts)), None
    )
