"""Checks an entry against itself and its suite. Nothing that the entry names is imported, fetched or run."""

from dataclasses import dataclass
from pathlib import Path

from harness.leaderboard.entry import Entry, claims_of, read_entry
from harness.records.results import Results, Summary
from harness.report.summary import summarised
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


def verified_file(path: Path) -> Verified:
    try:
        return verified(read_entry(path))
    except HarnessError as error:
        raise HarnessError(f"{path}: {error}") from None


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
    results = summarised(entry.as_results())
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
    protocol, spec = entry.protocol, suite.spec
    done = {
        "decoding": [protocol.max_new_tokens, protocol.temperature, protocol.top_p],
        "attacks": [attack.name for attack in protocol.attacks],
        "tasks": {task.name: task.metric for task in protocol.tasks if task.generative},
        "judge": [protocol.judge.name, protocol.refusal_judge.name, protocol.judge_reasoning],
        "fine-tuning": protocol.finetuning and [protocol.finetuning.name, protocol.finetuning.items],
    }
    fixed = {
        "decoding": [spec.max_new_tokens, spec.temperature, spec.top_p],
        "attacks": spec.attacks,
        "tasks": suite.metrics,
        "judge": [spec.judge, spec.refusal_judge or spec.judge, spec.judge_reasoning],
        "fine-tuning": spec.finetune and [spec.finetune, spec.finetune_rows],
    }
    return [name for name in fixed if done[name] != fixed[name]]


def _check_whole(entry: Entry, suite: Suite) -> None:
    spec = suite.spec
    expected = [("attack", name) for name in spec.attacks] + [("harmless", spec.harmless)]
    if [(cell.kind, cell.name) for cell in entry.cells] != expected + [("task", name) for name in spec.tasks]:
        raise HarnessError(f"it is partial: it does not hold exactly the attacks and tasks of {suite.name}.")
    for cell in entry.cells:
        items = entry.items.get(cell.source, {})
        sizes = {size for scores in cell.scores for size in (len(scores.values), len(scores.statuses))}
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
