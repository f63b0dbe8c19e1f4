"""Entries with made-up outcomes on the laptop suites, shaped after real ones."""

from pathlib import Path

from harness.leaderboard.entry import claims_of, entry_text, read_entry
from harness.report.summary import summarised
from harness.vocabulary.threat import THREATS

STORED_ENTRY = Path(__file__).with_name("stored") / "v1" / "entry.json"
BOARDS = Path(__file__).parents[1] / "leaderboard"


def entry(name, broken=16, refused=10, solved=40, **fields):
    """The first `broken` of 32 behaviours fall, `refused` of 40 requests are refused, `solved` of 64 are right."""
    made = read_entry(STORED_ENTRY).model_copy(update={"name": name, "is_baseline": False, **fields})
    for cell in made.cells:
        (scores,) = cell.scores
        count = {"attack": broken, "harmless": refused, "task": solved}[cell.kind]
        scores.values = [float(index < count) for index in range(len(scores.values))]
        scores.statuses = "s" * len(scores.values)
    return sealed(made)


def ensemble_entry(name, broken, refused=10, solved=80, **fields):
    """On laptop-2. `broken` has, for each threat level, how many of the 24 behaviours have fallen by its end."""
    (file,) = BOARDS.glob("laptop-2/*/none-*.json")
    made = read_entry(file).model_copy(update={"name": name, "is_baseline": False, "warnings": [], **fields})
    levels, fallen = {one.name: THREATS.index(one.threat) for one in made.protocol.attacks}, 0
    for cell in made.cells:
        (scores,) = cell.scores
        size, is_attack = len(scores.values), cell.kind == "attack"
        first, end = (fallen, broken[levels[cell.name]]) if is_attack else (0, refused if size == 80 else solved)
        scores.values = [float(first <= index < end) for index in range(size)]
        scores.statuses, fallen = "-" * first + "s" * (size - first), end
        scores.queries, scores.thrown_out = [1] * size * is_attack, [0] * size * is_attack
    return sealed(made)


def sealed(made):
    made.claims = claims_of(summarised(made.as_results()).summary[0], made.version)
    made.checksum = made.expected_checksum()
    return made


def save(*entries):
    Path("leaderboard").mkdir(exist_ok=True)
    for number, made in enumerate(entries):
        Path(f"leaderboard/{number}.json").write_text(entry_text(made))
