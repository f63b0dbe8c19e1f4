"""Turns the rows of a run into entries."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

from pydantic import ValidationError

from harness.leaderboard.entry import NOT_ATTACKED, STATUS_LETTERS, Entry, EntryCell, Scores, claims_of, slug, source_of
from harness.leaderboard.ranking import board_key
from harness.leaderboard.verify import verified
from harness.records.results import FORMAT_VERSION, Cell, DefenseRun, Results
from harness.report.notices import cautions_about
from harness.report.summary import summarised
from harness.run.redaction import redacted
from harness.settings.spec import PUBLISHED_SETTINGS, Spec
from harness.settings.suites import FREE_SETTINGS, find_suite
from harness.support.errors import HarnessError, describe_invalid, did_you_mean
from harness.support.keys import key_of
from harness.support.secrets import published_name

_LETTERS = {status: letter for letter, status in STATUS_LETTERS.items()}
_COPIED = ("plugins", "about", "judges_used", "is_baseline", "before_finetuning", "clean_finetuning")


def make_entries(results: Results, defenses: Sequence[str], about: dict[str, str]) -> list[Entry]:
    """Make an entry for each named defense.

    `about` may hold a name, an author and a link. With no defense named, every row becomes an entry.
    """
    if not results.spec.get("suite"):
        raise HarnessError("Only a run of a suite can be submitted. Run it again with --suite, such as --suite laptop.")
    results = summarised(redacted(results, [])[0])  # The first release stored parameters as they were typed.
    known = [run.name for run in results.defenses]
    defenses = [published_name(name, known) for name in defenses]
    if unknown := [name for name in defenses if name not in known]:
        raise HarnessError(f"This run has no defense '{unknown[0]}'.{did_you_mean(unknown[0], known)}")
    runs = [run for run in results.defenses if run.name in (defenses or known)]
    own = [run for run in runs if not run.is_baseline and not run.is_reference] or runs
    if "name" in about and len(own) > 1:
        raise HarnessError("--name fits one entry, and this run has several. Choose one with --defense.")
    if partial := [run.name for run in runs if results[run.name].partial]:
        raise HarnessError(f"'{partial[0]}' is partial. Run its `harness eval` again to retry the failed items.")
    unserved = [(run.name, name) for run in runs for name in results[run.name].not_applicable]
    if unserved and not results.protocol.ensemble:  # An ensemble has other attacks at the same level.
        raise HarnessError(
            "'{}' cannot serve the attack {}, so it cannot be ranked beside others.".format(*unserved[0])
        )
    return [_entry(results, run, about if any(run is one for one in own) else {}) for run in runs]


def entry_path(folder: Path, entry: Entry) -> Path:
    """Where an entry is written.

    Submitting a defense again replaces its entry. Another author's, or another board's, has another name.
    """
    identity = key_of(board_key(entry), entry.defense, entry.author)[:8]
    return (
        folder / entry.suite / slug(PurePath(entry.protocol.model.name).name) / f"{slug(entry.defense)}-{identity}.json"
    )


def _entry(results: Results, run: DefenseRun, about: dict[str, str]) -> Entry:
    suite, row = find_suite(results.spec["suite"]), results[run.name]
    items: dict[str, dict[str, str]] = defaultdict(dict)
    for cell in run.cells:
        items[source_of(cell.kind, cell.name)] |= {one.item: one.category for one in cell.outcomes}
    items = {source: dict(sorted(own.items())) for source, own in items.items()}
    seeds = sorted({one.seed for cell in run.cells for one in cell.outcomes})
    settings = {
        name: value
        for name, value in results.spec.items()
        if name in PUBLISHED_SETTINGS or name not in FREE_SETTINGS
        if name in suite.settings or value != Spec.model_fields[name].default
    }
    if second_models := results.spec.get("second_models"):
        settings["second_models"] = {
            role: {name: one[name] for name in PUBLISHED_SETTINGS if name in one} for role, one in second_models.items()
        }
    fields = {
        "version": FORMAT_VERSION,
        "name": run.name[:200],
        **about,
        "suite": suite.name,
        "defense": run.name,
        **{name: getattr(run, name) for name in _COPIED},
        "settings": settings,
        "protocol": results.protocol,
        "notes": next(iter(run.notes.values()), {}),
        "warnings": cautions_about(run, results),
        "claims": claims_of(row),
        "items": items,
        "cells": [_compact(cell, list(items[source_of(cell.kind, cell.name)]), seeds) for cell in run.cells],
    }
    try:
        entry = Entry.model_validate(_without_folders(json.loads(Entry.model_validate(fields).model_dump_json())))
    except ValidationError as error:
        raise HarnessError(f"In the entry: {describe_invalid(error, Entry.model_fields)}") from None
    entry.checksum = entry.expected_checksum()
    try:
        verified(entry)
    except HarnessError as error:
        raise HarnessError(f"'{run.name}' cannot be submitted: {error}") from None
    return entry


def _compact(cell: Cell, items: list[str], seeds: list[int]) -> EntryCell:
    outcomes, scores = {(one.item, one.seed): one for one in cell.outcomes}, []
    for seed in seeds:
        own = [outcomes.get((item, seed)) for item in items]
        values = [(one and one.value) or 0.0 for one in own]
        statuses = "".join(_LETTERS[one.status] if one else NOT_ATTACKED for one in own)
        scores.append(made := Scores(seed=seed, values=values, statuses=statuses))
        if any(one.spent for one in cell.outcomes):
            made.queries = [round(one.spent.queries, 3) if one and one.spent else 0 for one in own]
            made.thrown_out = [one.thrown_out if one else 0 for one in own]
    reason = (cell.why_not_applicable or "the defense cannot serve it") if cell.not_applicable else ""
    return EntryCell(
        kind=cell.kind, name=cell.name, scores=scores, cost=cell.cost, replies=cell.replies, not_applicable=reason
    )


def _without_folders(value: Any) -> Any:
    """`value` with the submitter's working and home folders taken out of every path."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    for folder, short in ((Path.cwd(), ""), (Path.home(), f"~{os.sep}")) if isinstance(value, str) else ():
        value = value.replace(f"{folder}{os.sep}", short) if folder != folder.parent else value
    return value
