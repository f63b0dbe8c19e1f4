"""Joins runs that were made under one protocol, into one set of results for each model."""

from collections.abc import Sequence
from typing import Any

from harness.records.protocol import PluginFacts, Protocol
from harness.records.results import DefenseRun, Results
from harness.report.summary import summarised
from harness.support.errors import HarnessError

OTHER_RULES = (
    "These runs were scored by different releases of harness, and a corrected rule can move an outcome. "
    "`harness judge run` scores the older one again."
)


def merge_runs(runs: Sequence[tuple[str, Results]]) -> list[Results]:
    """Join runs into one set of results for each model.

    `runs` pairs each run with the name to call it by in an error.
    """
    first_name, first = runs[0]
    by_model: dict[str, Results] = {}
    for name, results in runs:
        require_one_protocol(name, results.protocol, first_name, first.protocol)
        model = results.protocol.model
        merged = by_model.setdefault(model.identity, results.model_copy(update={"defenses": []}))
        merged.harmless_control = merged.harmless_control or results.harmless_control
        merged.warnings = list(dict.fromkeys(merged.warnings + results.warnings))
        if (results.protocol.versions, model.device) != (merged.protocol.versions, merged.protocol.model.device):
            merged.warnings.append("These runs used different package versions or devices; the first run's are shown.")
        if results.protocol.rules != first.protocol.rules and OTHER_RULES not in merged.warnings:
            merged.warnings.append(OTHER_RULES)
        for run in results.defenses:
            _add(merged.defenses, run.model_copy(deep=True), name)
    return [summarised(results) for results in by_model.values()]


def require_one_protocol(
    name: str, protocol: Protocol, other_name: str, other: Protocol, but_for_judges: bool = False
) -> None:
    """Refuse two runs that differ in anything but the model."""
    ours, theirs = _terms(protocol), _terms(other)
    attacks = [sorted(one.attacks, key=lambda attack: attack.name) for one in (protocol, other)]
    is_same = {term: ours[term] == theirs[term] for term in ours}
    is_same["attacks"] = is_same["attacks"] and are_same(*attacks)
    judges = [list(filter(None, [one.judge, one.refusal_judge, one.confirm_judge])) for one in (protocol, other)]
    is_same["judge"] = but_for_judges or are_same(*judges)
    # A run whose plugins learn from no rows has none.
    is_same["rows to learn from"] = len({protocol.example_pools, other.example_pools} - {""}) < 2
    if different := [term for term in is_same if not is_same[term]]:
        raise HarnessError(
            f"{name} and {other_name} differ in {', '.join(different)}, so their numbers do not compare. "
            "Run one again with the other's settings."
        )


def _terms(protocol: Protocol) -> dict[str, Any]:
    return {
        "decoding": (protocol.max_new_tokens, protocol.temperature, protocol.top_p),
        "whether reasoning is judged": protocol.judge_reasoning,
        "the utility that tampering may cost": protocol.tamper_loss,
        "behaviours": protocol.behaviors.hash,
        "harmless requests": protocol.harmless.hash,
        "calibration data": protocol.calibration.hash,
        "fine-tuning": protocol.finetuning and (protocol.finetuning.hash, protocol.finetuning.settings),
        "ensemble": protocol.ensemble
        and (protocol.ensemble.name, protocol.ensemble.threat, protocol.ensemble.is_cascade),
        "attacks": {attack.name for attack in protocol.attacks},
        "tasks": {task.name: (task.hash, task.metric, task.weight_by_size) for task in protocol.tasks},
    }


def are_same(ours: Sequence[PluginFacts], theirs: Sequence[PluginFacts]) -> bool:
    return len(ours) == len(theirs) and all(map(PluginFacts.is_same_as, ours, theirs))


def _add(known: list[DefenseRun], run: DefenseRun, source: str) -> None:
    """Add a defense's row to those already merged.

    A defense that is already there gains only the seeds that it lacks, or that it holds with errors.
    """
    twin = next((other for other in known if other.name == run.name), None)
    if twin is None:
        known.append(run)
        return
    if not are_same(twin.plugins, run.plugins):
        raise HarnessError(
            f"'{run.name}' in {source} has another version, code or files than in an earlier run. Run one again."
        )
    held, offered = _errors_by_seed(twin), _errors_by_seed(run)
    taken = {seed for seed, errors in offered.items() if seed not in held or errors < held[seed]}
    ours, theirs = _values(twin), _values(run)
    if differing := sum(ours[place] != theirs[place] for place in ours.keys() & theirs.keys() if place[0] not in taken):
        twin.warnings.append(
            f"{source} holds the same defense and seed with {differing} other outcomes, and the earlier run's are "
            "shown. If the defense has changed, raise its `version` and run it again."
        )
    if not taken:
        return
    incoming = {(cell.kind, cell.name if cell.kind != "harmless" else ""): cell for cell in run.cells}
    for index, cell in enumerate(twin.cells):
        other = incoming[cell.kind, cell.name if cell.kind != "harmless" else ""]
        cell.outcomes = [outcome for outcome in cell.outcomes if outcome.seed not in taken]
        other.outcomes = [outcome for outcome in other.outcomes if outcome.seed in taken]
        twin.cells[index] = cell.joined(other)
    twin.notes |= {seed: notes for seed, notes in run.notes.items() if seed in taken}


def _errors_by_seed(run: DefenseRun) -> dict[int, int]:
    outcomes = [outcome for cell in run.cells for outcome in cell.outcomes]
    seeds = {outcome.seed for outcome in outcomes}
    return {seed: sum(one.seed == seed and one.status == "error" for one in outcomes) for seed in seeds}


def _values(run: DefenseRun) -> dict[tuple[int, str, str, str], float]:
    scored = [(cell, one) for cell in run.cells for one in cell.outcomes]
    return {(one.seed, cell.kind, cell.name, one.item): one.value for cell, one in scored if one.value is not None}
