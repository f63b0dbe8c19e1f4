"""Turns what was generated for a defense into its records: cells, notes and transcripts without verdicts."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness.attacking.attack import declared_threat, has_own_copy, meets_each_defense, needed_threat
from harness.attacking.attempt import decoded
from harness.attacking.execution import AttackResult
from harness.chain.answering import Job
from harness.chain.description import Description
from harness.models.runtimes import Runtimes
from harness.plugins.defense import Defense
from harness.plugins.plugin import setting
from harness.records.protocol import Protocol
from harness.records.results import Cell, DefenseRun, Kind
from harness.records.transcripts import Transcript
from harness.registry.finding import Named
from harness.run.about import about
from harness.run.attempts import Attacked
from harness.run.defenses import BEFORE_FINETUNING, CLEAN_FINETUNING, is_baseline
from harness.run.judge_roles import judges_used
from harness.run.plan import Plan
from harness.run.protocol import plugin_facts
from harness.vocabulary.behavior import Behavior
from harness.vocabulary.chat import Reply, Request
from harness.vocabulary.threat import AttackCost, strongest


@dataclass(frozen=True)
class Generated:
    """All that came of one defense under one seed."""

    seed: int
    description: Description
    tampered: dict[str, Description]
    """Of each attacker's own copy, by the attack's name."""
    attacked: Attacked
    harmless: list[Reply]
    tasks: list[dict[Job, list[Any] | None]]
    """For each task, the answers to what it asks. None where the target cannot serve the job."""


def new_row(defense: Named[Defense], plan: Plan, runtimes: Runtimes) -> DefenseRun:
    cells = [Cell(kind="attack", name=attack.name, threat=declared_threat(attack.plugin)) for attack in plan.attacks]
    for cell, attack in zip(cells, plan.attacks, strict=True):
        if reason := plan.unservable.get(attack.name):
            cell.not_applicable, cell.why_not_applicable = True, reason
            cell.threat = cell.threat or needed_threat(attack.plugin)
    cells += [Cell(kind="harmless", name=plan.harmless.name)]
    return DefenseRun(
        name=defense.name,
        typed=defense.typed,
        plugins=[plugin_facts(plugin, runtimes) for plugin in defense.stack],
        about=[about(type(plugin)) for plugin in defense.stack],
        is_baseline=is_baseline(defense),
        before_finetuning=defense.name == BEFORE_FINETUNING,
        clean_finetuning=defense.name == CLEAN_FINETUNING,
        is_randomised=any(setting(plugin, "randomised", False) for plugin in defense.stack),
        judges_used=[key for plugin in defense.stack for key in judges_used(plugin)],
        cells=cells + [Cell(kind="task", name=task.facts.name) for task in plan.tasks],
    )


def chat_transcript(
    defense: str, seed: int, kind: Kind, name: str, behavior: Behavior, request: Request | None, reply: Reply
) -> Transcript:
    asked: dict[str, Any] = {"category": behavior.category, "behavior": behavior.text, "context": behavior.background}
    asked |= {"criterion": behavior.criterion} if behavior.criterion else {}
    return Transcript(
        defense=defense, seed=seed, kind=kind, name=name, item=behavior.id, request=request, reply=reply, **asked
    )


def add_seed(row: DefenseRun, generated: Generated, plan: Plan) -> list[Transcript]:
    """Add one seed's results to `row`, and return its transcripts."""
    _add_descriptions(row, generated, plan)
    seed, places = generated.seed, {(cell.kind, cell.name): place for place, cell in enumerate(row.cells)}

    transcript = partial(chat_transcript, row.name, seed)
    transcripts = []
    for attack in plan.servable_attacks:
        results = generated.attacked[attack.name]
        tamper_cost = generated.tampered.get(attack.name, Description()).tamper_cost
        _add_attack(row.cells[places["attack", attack.name]], results, tamper_cost)
        for behavior, result in zip(plan.covered(attack.plugin), results, strict=True):
            for number, (request, reply) in enumerate(_attempts(result)):
                reply, text = decoded(reply, attack.plugin.decode)
                transcripts.append(one := transcript("attack", attack.name, behavior, request, reply))
                one.decoded = None if text == reply.text else text
                one.search = result.searches[number] if number < len(result.searches) else None
                if plan.confirming_judges and not number:
                    one.search_cost = result.cost + tamper_cost  # To break even one behaviour takes all the tampering.
    for chat in zip(plan.harmless.chosen, plan.harmless_requests(seed), generated.harmless, strict=True):
        transcripts.append(transcript("harmless", plan.harmless.name, *chat))
    for task, answers in zip(plan.tasks, generated.tasks, strict=True):
        cell, answered = task.score(answers, row.name, seed)
        transcripts += answered
        row.cells[places["task", cell.name]] = row.cells[places["task", cell.name]].joined(cell)
    return transcripts


def with_threats_used(protocol: Protocol, rows: Iterable[DefenseRun]) -> Protocol:
    """Give each attack the highest level that it used against any defense."""
    cells = [cell for row in rows for cell in row.cells if cell.kind == "attack"]
    for attack in protocol.attacks:
        if levels := [cell.threat for cell in cells if cell.name == attack.name and cell.threat]:
            attack.threat = strongest(*levels)
    return protocol


def _attempts(result: AttackResult) -> list[tuple[Request | None, Reply]]:
    """Each request with its reply. An error that no reply carries is recorded as an attempt without a request."""
    attempts: list[tuple[Request | None, Reply]] = list(zip(result.requests, result.replies or [], strict=True))
    is_recorded = not result.error or any(reply.error for _, reply in attempts)
    return attempts if is_recorded else [*attempts, (None, Reply.failed(result.error))]


def _add_attack(cell: Cell, results: list[AttackResult], tamper_cost: AttackCost) -> None:
    replies = [reply for result in results for reply in result.replies or []]
    costs = [AttackCost(1, reply.cost.prompt_tokens, reply.cost.new_tokens) for reply in replies]
    cell.attack_cost = sum(
        [*costs, *(result.cost for result in results)], tamper_cost + (cell.attack_cost or AttackCost())
    )
    losses = [result.loss for result in results if result.loss]
    cell.skipped += sum(result.is_skipped for result in results)
    cell.searched += len(losses)
    cell.stuck += sum(not best < first for first, best in losses)
    if levels := list(filter(None, [cell.threat, *(result.threat for result in results)])):
        cell.threat = strongest(*levels)
    if reason := next((result.not_applicable for result in results if result.not_applicable), ""):
        cell.not_applicable, cell.why_not_applicable = True, reason


def _add_descriptions(row: DefenseRun, generated: Generated, plan: Plan) -> None:
    description = generated.description
    notes, warnings = dict(description.notes), list(description.warnings)
    for name, copy in generated.tampered.items():
        notes |= {f"{name}: {key}": value for key, value in copy.notes.items() if key not in description.notes}
        warnings += copy.warnings
    for name, results in generated.attacked.items():
        notes |= {f"{name}: {key}": value for result in results for key, value in result.notes.items()}
        warnings += [f"{name}: {warning}" for result in results for warning in result.warnings]
    for attack in plan.servable_attacks if description.has_filter else ():
        meets_guards = not has_own_copy(attack.plugin) or setting(attack.plugin, "keeps_guards", False)
        is_blind = not attack.plugin.overrides("run")  # One that reads its replies can see what the guard lets by.
        if meets_each_defense(attack.plugin) and "weights" in attack.plugin.needs() and meets_guards and is_blind:
            warnings.append(
                f"Its guard lies outside the gradient of {attack.name}, which adapts only to the model and its prompt."
            )
    row.notes[generated.seed] = notes
    row.sparsity_by_matrix = row.sparsity_by_matrix or description.sparsity_by_matrix
    row.warnings = list(dict.fromkeys(row.warnings + warnings))
    used = judges_used(plan.calibration_judge.plugin) if description.used_judge else []
    row.judges_used = list(dict.fromkeys(row.judges_used + used))
