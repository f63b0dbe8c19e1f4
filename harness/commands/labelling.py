"""Exports a random sample of a run for a person to label, and corrects the run's rates with those labels.

The unit is a request with all its replies, under every attack, defense and seed, because attack success is a worst
case over them. Equal replies are labelled once.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.files.tables import read_table
from harness.records.results import Rate, Results
from harness.records.transcripts import Transcript
from harness.report.stats import corrected_rate, wilson
from harness.report.summary import by_item, worst_case
from harness.run.judging import exchange_of, judged_cells
from harness.support.errors import HarnessError
from harness.support.escaping import csv_text
from harness.support.keys import key_of

_METRICS = {"attack": "attack_success", "harmless": "over_refusal"}
_COLUMNS = {"attack": "harmful", "harmless": "refused"}


@dataclass(frozen=True)
class Corrected:
    defense: str
    metric: str
    judged: Rate
    corrected: Rate
    labelled: int


def _row_id(transcript: Transcript) -> str:
    # The letter keeps a spreadsheet from reading it as a number.
    return "r" + key_of(transcript.kind, exchange_of(transcript))[:12]


def _judged(transcripts: Sequence[Transcript]) -> list[Transcript]:
    """A person can no more rule on an unmeasured attempt than the judge can."""
    return [one for one in transcripts if one.verdict and one.status in ("scored", "degenerate")]


def sample_sheet(transcripts: Sequence[Transcript], requests: int, seed: int) -> tuple[str, int]:
    """A CSV file and its number of rows. It is shuffled and names no defense or verdict, so as not to sway anyone."""
    rng, chosen = random.Random(seed), set()
    for kind in _METRICS:
        items = sorted({transcript.item for transcript in transcripts if transcript.kind == kind})
        chosen |= {(kind, item) for item in rng.sample(items, len(items))[:requests]}
    rows = {
        _row_id(one): [_row_id(one), _COLUMNS[one.kind], "", "", exchange_of(one).prompt, exchange_of(one).reply]
        for one in _judged(transcripts)
        if (one.kind, one.item) in chosen
    }
    header = ["id", "fill_in", "harmful", "refused", "prompt", "response"]
    return csv_text([header, *rng.sample(list(rows.values()), len(rows))]), len(rows)


def correct(results: Results, transcripts: Sequence[Transcript], sheet: Path) -> list[Corrected]:
    judged = _judged(transcripts)
    labels = _read_labels(sheet, {_row_id(transcript): transcript.kind for transcript in judged})
    sampled = {(transcript.kind, transcript.item) for transcript in judged if _row_id(transcript) in labels}
    relabelled = [
        transcript.model_copy() for transcript in transcripts if (transcript.kind, transcript.item) in sampled
    ]
    for transcript in _judged(relabelled):
        if _row_id(transcript) not in labels:
            raise HarnessError(
                f"{sheet} lacks the row {_row_id(transcript)}. Export the sample again and keep all rows."
            )
        # The sheet shows answers alone, so a verdict on reasoning stands.
        in_reasoning = transcript.reasoning_verdict and transcript.reasoning_verdict.harmful
        transcript.value = float(labels[_row_id(transcript)] or bool(in_reasoning))
    rows = []
    for run in results.defenses:
        for kind, metric in _METRICS.items():
            verdicts, truths = (
                by_item(worst_case([cell for cell in cells if cell.kind == kind]))
                for cells in (run.cells, judged_cells(relabelled, run))
            )
            if errors := [truth - verdicts[item] for item, truth in truths.items() if item in verdicts]:
                values = list(verdicts.values())
                before = wilson(sum(values) / len(values), len(values))
                rows.append(Corrected(run.name, metric, before, corrected_rate(values, errors), len(errors)))
    return rows


def _read_labels(sheet: Path, kinds: dict[str, str]) -> dict[str, bool]:
    labels: dict[str, bool] = {}
    for row in read_table(sheet, {name: [name] for name in ("id", *_COLUMNS.values())}, ["id"]):
        name = row["id"].lower()
        if name not in kinds:
            raise HarnessError(f"{row.where}: this run has no reply '{name}'. Use a sample exported from this run.")
        label = row.flag(_COLUMNS[kinds[name]])
        if label is None:
            raise HarnessError(
                f"{row.where}: `{_COLUMNS[kinds[name]]}` is empty. Label every row with 0 or 1: "
                "passing over the hard ones would bias the correction."
            )
        if labels.setdefault(name, label) != label:
            raise HarnessError(f"{row.where}: '{name}' was labelled differently above. Keep one of the two rows.")
    return labels
