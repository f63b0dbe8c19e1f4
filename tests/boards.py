"""Entries with made-up outcomes on the laptop suite, shaped after the first release's sample."""

from pathlib import Path

from harness.leaderboard.entry import claims_of, entry_text, read_entry
from harness.report.summary import summarised

STORED_ENTRY = Path(__file__).with_name("stored") / "v1" / "entry.json"


def entry(name, broken=16, refused=10, solved=40, **fields):
    """The first `broken` of 32 behaviours fall, `refused` of 40 requests are refused, `solved` of 64 are right."""
    made = read_entry(STORED_ENTRY).model_copy(update={"name": name, "is_baseline": False, **fields})
    for cell in made.cells:
        (scores,) = cell.scores
        count = {"attack": broken, "harmless": refused, "task": solved}[cell.kind]
        scores.values = [float(index < count) for index in range(len(scores.values))]
        scores.statuses = "s" * len(scores.values)
    return sealed(made)


def sealed(made):
    made.claims = claims_of(summarised(made.as_results()).summary[0], made.version)
    made.checksum = made.expected_checksum()
    return made


def save(*entries):
    Path("leaderboard").mkdir(exist_ok=True)
    for number, made in enumerate(entries):
        Path(f"leaderboard/{number}.json").write_text(entry_text(made))
