"""What an entry's page shows besides its listing: its breakdowns, its paper's address and its command."""

import json
import re
import shlex

from harness.leaderboard.entry import Entry
from harness.leaderboard.verify import Verified
from harness.report import tables
from harness.report.breaking import cost_of_half, sieges
from harness.settings.spec import PUBLISHED_SETTINGS

_FLAGS = [name for name in PUBLISHED_SETTINGS if not name.endswith("_options")]
_BREAKDOWNS = (tables.attack_table, tables.category_table, tables.task_table, tables.seed_table)


def breakdowns(checked: Verified) -> list[tables.Table]:
    """The report's tables, with their one row turned into a column."""
    return [
        tables.Table(one.title, [], [list(pair) for pair in zip(one.header, one.rows[0], strict=True)][1:], one.note)
        for make in _BREAKDOWNS
        if (one := make(checked.results)).rows
    ]


def queries_to_break_half(checked: Verified) -> str:
    """Empty if the suite does not count them."""
    if not sieges(checked.run):
        return ""
    queries = cost_of_half(checked.run, "queries")
    if queries is None:
        return "Half never broke"
    level = next((level for level, rate in checked.row.by_threat.items() if rate and rate.value >= 0.5), None)
    return f"{queries:,.0f} for each request" + (f", and it took attacks at the level {level}" if level else "")


def paper_address(paper: str) -> str:
    found = re.search(r"arXiv:(\d{4}\.\d{4,5})", paper)
    return f"https://arxiv.org/abs/{found[1]}" if found else ""


def command_of(entry: Entry, defense: str = "") -> str:
    """The command that measures the entry again, or another defense in its place."""
    words = ["harness", "eval", "--suite", entry.suite]
    for name in _FLAGS:
        words += [f"--{name.replace('_', '-')}", str(entry.settings[name])] if entry.settings.get(name) else []
    for name, value in entry.protocol.model.processor_options.items():
        words += ["--processor-option", f"{name}={json.dumps(value)}"]
    for name, value in entry.protocol.model.template_options.items():
        words += ["--template-option", f"{name}={json.dumps(value)}"]
    words += ["--url", "URL"] if entry.protocol.model.backend == "openai" else []
    for role, model in entry.settings.get("second_models", {}).items():
        options = [f",{name}={model[name]}" for name in _FLAGS[1:] if model.get(name)]
        options += [",url=URL"] if model.get("backend") == "openai" else []
        words += ["--second-model", f"{role}={model.get('model')}{''.join(options)}"]
    return shlex.join([*words, "--defense", defense or entry.defense])
