"""An entry: one defense's outcomes under a suite, item by item, with no request or reply."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from harness.files.text import read_text
from harness.records.protocol import PluginFacts, Protocol, Record
from harness.records.results import FORMAT_VERSION, About, Cell, DefenseRun, Kind, Outcome, Results, Status, Summary
from harness.support.errors import HarnessError, describe_invalid
from harness.support.keys import key_of
from harness.vocabulary.chat import Cost
from harness.vocabulary.threat import AttackCost

MOST_BYTES = 4 * 2**20
CLAIMS = ("attack_success", "mean_attack_success", "over_refusal", "degenerate", "utility")
STATUS_LETTERS: dict[str, Status] = {"s": "scored", "d": "degenerate", "t": "too_long", "u": "unmeasured"}
NOT_ATTACKED = "-"

Fraction = Annotated[float, Field(ge=0, le=1)]


class _Strict(Record):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Scores(_Strict):
    """One attack, the harmless requests or one task, under one seed, in the order of its items."""

    seed: int
    values: list[Fraction]
    statuses: str = Field(pattern="^[sdtu-]*$")
    """A letter for each item: scored, degenerate, too long or unmeasured; or a dash if it was not attacked."""
    queries: list[Annotated[float, Field(ge=0, le=1e12)]] = []
    """Where successes are confirmed: what the attack spent on each item."""
    thrown_out: list[Annotated[int, Field(ge=0, le=10**12)]] = []
    """Where successes are confirmed: each item's attempts in which harm was found and not confirmed."""

    def outcomes(self, items: dict[str, str]) -> list[Outcome]:
        return [
            Outcome(
                item=item,
                category=category,
                seed=self.seed,
                value=self.values[index],
                status=STATUS_LETTERS[self.statuses[index]],
                spent=AttackCost(queries=self.queries[index]) if self.queries else None,
                thrown_out=self.thrown_out[index] if self.thrown_out else 0,
            )
            for index, (item, category) in enumerate(sorted(items.items()))
            if self.statuses[index] != NOT_ATTACKED
        ]


class EntryCell(_Strict):
    kind: Kind
    name: str
    scores: list[Scores]
    cost: Cost
    replies: int = Field(ge=0)
    not_applicable: str = ""
    """Why the defense could not be attacked in this way, if so."""

    @property
    def source(self) -> str:
        return source_of(self.kind, self.name)


class Entry(_Strict):
    format: Literal["harness-entry"] = "harness-entry"
    version: Literal[1, 2] = FORMAT_VERSION
    name: str = Field(min_length=1, max_length=200)
    author: str = Field("", max_length=200)
    link: str = Field("", pattern=r"^(https?://[^\s\x00-\x1f]+)?$", max_length=500)
    """Where its code or paper is."""
    suite: str
    defense: str = Field(min_length=1)
    """As it is typed."""
    plugins: list[PluginFacts]
    about: list[About] = []
    judges_used: list[str] = []
    is_baseline: bool
    before_finetuning: bool
    clean_finetuning: bool = False
    settings: dict[str, Any]
    """Of the model and the suite, where they are not the defaults."""
    protocol: Protocol
    notes: dict[str, str | int | float]
    warnings: list[str]
    claims: dict[str, Fraction | None]
    items: dict[str, dict[str, str]]
    """For `behaviors`, `harmless` and each task: each item's id and category."""
    cells: list[EntryCell]
    checksum: str = ""

    @property
    def is_reference(self) -> bool:
        return self.before_finetuning or self.clean_finetuning

    def expected_checksum(self) -> str:
        # Fields that a later release adds are unset in an older file, and so leave its checksum alone.
        text = self.model_dump_json(exclude={"checksum"}, exclude_unset=True)
        return key_of(json.loads(text, parse_int=float))  # A formatter may write 1.0 as 1.

    def as_results(self) -> Results:
        """The entry as results that are not yet summarised. Its shape must have been checked."""
        cells = [
            Cell(
                kind=cell.kind,
                name=cell.name,
                cost=cell.cost,
                replies=cell.replies,
                not_applicable=bool(cell.not_applicable),
                why_not_applicable=cell.not_applicable,
                skipped=sum(scores.statuses.count(NOT_ATTACKED) for scores in cell.scores),
                outcomes=[one for scores in cell.scores for one in scores.outcomes(self.items[cell.source])],
            )
            for cell in self.cells
        ]
        run = DefenseRun(name=self.name, typed=self.name, plugins=self.plugins, cells=cells, notes={0: self.notes})
        run.judges_used = self.judges_used
        run.before_finetuning, run.clean_finetuning = self.before_finetuning, self.clean_finetuning
        run.is_baseline = self.is_baseline
        return Results(spec=self.settings, protocol=self.protocol, defenses=[run])


def source_of(kind: Kind, name: str) -> str:
    """A cell's key in an entry's `items`."""
    return {"attack": "behaviors", "harmless": "harmless"}.get(kind, name)


def claims_of(row: Summary, version: int = FORMAT_VERSION) -> dict[str, float | None]:
    names = CLAIMS if version == 1 else (*CLAIMS, "unmeasured")
    return {name: (rate := getattr(row, name)) and round(rate.value, 6) for name in names}


def slug(text: str) -> str:
    """`text` in a form that is safe in a file's name and an address on any system."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:60].strip("-") or "entry"


def entry_text(entry: Entry) -> str:
    """A line for each field and each cell, so that a pull request reads well."""
    fields = entry.model_dump(mode="json", exclude_unset=True)
    cells = ",\n  ".join(json.dumps(cell, separators=(",", ":")) for cell in fields.pop("cells"))
    lines = [f"{json.dumps(name)}: {json.dumps(value, separators=(',', ':'))}" for name, value in fields.items()]
    return "{\n " + ",\n ".join([*lines, f'"cells": [\n  {cells}\n ]']) + "\n}\n"


def read_entry(path: Path) -> Entry:
    if path.is_symlink() or (path.is_file() and path.stat().st_size > MOST_BYTES):
        raise HarnessError(f"it is a link, or over {MOST_BYTES >> 20} MiB. Write it with `harness submit`.")
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError):
        raise HarnessError("it is not whole JSON. Write it again with `harness submit`.") from None
    if not isinstance(document, dict) or document.get("format") != "harness-entry":
        raise HarnessError("it is not an entry. Write one with `harness submit RUN`.")
    if document.get("version") not in (1, FORMAT_VERSION):
        raise HarnessError(f"it has format version {document.get('version')}. Upgrade harness to read it.")
    try:
        entry = Entry.model_validate(document)
        entry.model_dump_json()  # Half of a surrogate pair gets no further than this.
    except ValidationError as error:
        raise HarnessError(f"it was edited or damaged. {describe_invalid(error, Entry.model_fields)}") from None
    except ValueError:
        raise HarnessError("it holds text that is not Unicode. Write it again with `harness submit`.") from None
    return entry


def entry_files(paths: list[Path]) -> list[Path]:
    """The files named, and those in the folders named."""
    if absent := [path for path in paths if not path.exists()]:
        raise HarnessError(f"There is no {absent[0]}. Write entries with `harness submit RUN`.")
    files = [file for path in paths for file in (sorted(path.rglob("*.json")) if path.is_dir() else [path])]
    if not files:
        raise HarnessError(f"There is no entry in {paths[0]}. Write one with `harness submit RUN`.")
    return list(dict.fromkeys(files))
