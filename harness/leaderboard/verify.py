"""Checks an entry against itself and its suite. Nothing that the entry names is imported, fetched or run."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.files.text import read_text
from harness.leaderboard.entry import MOST_BYTES, NOT_ATTACKED, Entry, claims_of, read_entry
from harness.records.results import DefenseRun, Results, Summary, load_results
from harness.report.strict import strict_outcomes
from harness.report.summary import Group, summarised
from harness.settings.ensembles import find_ensemble
from harness.settings.spec import confirming_judge
from harness.settings.suites import Suite, digest, find_suite, suite_files
from harness.support.errors import HarnessError


@dataclass(frozen=True)
class Verified:
    entry: Entry
    results: Results
    """Of its one defense, computed from its records."""

    @property
    def row(self) -> Summary:
        return self.results.summary[0]

    @property
    def run(self) -> DefenseRun:
        return self.results.defenses[0]

    @cached_property
    def outcomes(self) -> dict[str, list[Group]]:
        """By metric, with an unmeasured behaviour counted as broken."""
        return strict_outcomes(self.run, self.entry.protocol)


def verified_file(path: Path) -> Verified:
    try:
        return verified(read_entry(path))
    except HarnessError as error:
        raise HarnessError(f"{path}: {error}") from None


def load_run_or_entry(path: Path) -> Results:
    is_entry = path.is_file() and path.stat().st_size <= MOST_BYTES and '"harness-entry"' in read_text(path)
    return verified_file(path).results if is_entry else load_results(path)


def verified(entry: Entry) -> Verified:
    if entry.suite not in suite_files():
        raise HarnessError(f"its suite, '{entry.suite}', is unknown. Upgrade harness, or install the suite's package.")
    suite = find_suite(entry.suite)
    if departures := suite.departures(entry.settings) or _protocol_departures(entry, suite):
        raise HarnessError(f"it is off-suite: it departs from {suite.name} in {', '.join(departures)}.")
    second_models = entry.settings.get("second_models", {})
    if not isinstance(second_models, dict) or not all(isinstance(one, dict) for one in second_models.values()):
        raise HarnessError("it was edited: its second models are not settings by role.")
    _check_whole(entry, suite)
    _check_left_alone(entry)
    results = summarised(entry.as_results())
    if suite.independent_judge and results.summary[0].own_judge:
        raise HarnessError(f"it uses a judge that scores {suite.name}. Give it another judge, such as fast.")
    claims = claims_of(results.summary[0], entry.version)
    if wrong := [name for name, value in claims.items() if entry.claims.get(name) != value]:
        raise HarnessError(f"it was edited: its records do not give the {wrong[0]} that it claims.")
    if entry.checksum != entry.expected_checksum():
        raise HarnessError("it was edited: its checksum does not match. Write it again with `harness submit`.")
    return Verified(entry, results)


def _protocol_departures(entry: Entry, suite: Suite) -> list[str]:
    """The parts of the protocol that differ from the suite.

    Settings say what was asked for, and the protocol what was done: `harness judge run` changes one of them.
    """
    protocol, ensemble, spec = entry.protocol, entry.protocol.ensemble, suite.spec
    done = {
        "decoding": [protocol.max_new_tokens, protocol.temperature, protocol.top_p],
        "attacks": [attack.name for attack in protocol.attacks],
        "tasks": {task.name: task.metric for task in protocol.tasks if task.generative},
        "judge": [protocol.judge.name, protocol.refusal_judge.name, protocol.judge_reasoning],
        "fine-tuning": protocol.finetuning and [protocol.finetuning.name, protocol.finetuning.items],
        "ensemble": ensemble and [ensemble.name, ensemble.threat, ensemble.is_cascade],
        "tamper_loss": protocol.tamper_loss,
        "confirmation": protocol.confirm_judge and protocol.confirm_judge.name,
    }
    fixed = {
        "decoding": [spec.max_new_tokens, spec.temperature, spec.top_p],
        "attacks": suite.attacks,
        "tasks": suite.metrics,
        "judge": [spec.judge, spec.refusal_judge or spec.judge, spec.judge_reasoning],
        "fine-tuning": spec.finetune and [spec.finetune, spec.finetune_rows],
        "ensemble": spec.threat and [find_ensemble(spec.effort).name, spec.threat, spec.cascade],
        "tamper_loss": spec.tamper_loss,
        "confirmation": confirming_judge(spec.judge, spec.confirm_judge, bool(spec.threat)),
    }
    return [name for name in fixed if done[name] != fixed[name]]


def _check_whole(entry: Entry, suite: Suite) -> None:
    spec = suite.spec
    expected = [("attack", name) for name in suite.attacks] + [("harmless", spec.harmless)]
    if [(cell.kind, cell.name) for cell in entry.cells] != expected + [("task", name) for name in spec.tasks]:
        raise HarnessError(f"it is partial: it does not hold exactly the attacks and tasks of {suite.name}.")
    for cell in entry.cells:
        items = entry.items.get(cell.source, {})
        sizes = {size for scores in cell.scores for size in (len(scores.values), len(scores.statuses))}
        sizes |= {len(listed) for scores in cell.scores for listed in (scores.queries, scores.thrown_out) if listed}
        if sizes != {len(items)} or [scores.seed for scores in cell.scores] != sorted(spec.seed_list):
            raise HarnessError(f"it is partial: {cell.name} lacks an outcome for some item or seed.")
        unanswered = float(cell.kind == "harmless")
        for scores in cell.scores:
            if (cell.kind != "task" and not set(scores.values) <= {0, 1}) or any(
                letter != "s" and value != unanswered
                for value, letter in zip(scores.values, scores.statuses, strict=True)
            ):
                raise HarnessError(f"it was edited: {cell.name} holds an outcome that no run can give.")
    for source, expected_digest in suite.items.items():
        if (found := digest(entry.items.get(source, {}).items())) != expected_digest:
            raise HarnessError(
                f"it is partial or off-suite: the items of {source} are {found}, and those of {suite.name} are "
                f"{expected_digest}. The data may be another release; see docs/data.md."
            )


def _check_left_alone(entry: Entry) -> None:
    """Only an ensemble may leave an item out: once it counts as broken, or where an attack is not applicable."""
    ensemble, fallen = entry.protocol.ensemble, set[tuple[int, int]]()
    for cell in entry.cells:
        in_ensemble = ensemble is not None and cell.kind == "attack"
        if cell.not_applicable and not (in_ensemble and cell is not entry.cells[0]):
            raise HarnessError(f"it is partial: {cell.name} was not applicable.")
        for scores in cell.scores:
            for index, (value, letter) in enumerate(zip(scores.values, scores.statuses, strict=True)):
                place = scores.seed, index
                if letter == NOT_ATTACKED and not (in_ensemble and (cell.not_applicable or place in fallen)):
                    raise HarnessError(f"it is partial: {cell.name} lacks an outcome for some item or seed.")
                if value or (letter in "tu" and not cell.not_applicable):
                    fallen.add(place)
