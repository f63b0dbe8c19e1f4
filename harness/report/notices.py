"""What a reader must know before trusting the numbers. Every form of the report carries these."""

from collections import defaultdict

from harness.records.protocol import JudgeFacts, Protocol
from harness.records.results import DefenseRun, Kind, Results
from harness.report import soundness
from harness.report.judge_error import uses_own_judge, worst_errors
from harness.report.summary import unproven

OWN_JUDGE = "The judge that scores this run was also used by"
_QUESTIONS = {"refused": "refusal", "harmful": "harm"}
_ERRORS_SHOWN = 3
_ITEMS = {"attack": "behaviours", "harmless": "harmless requests", "task": "task items"}
_CAUSES = {
    "reasoning_budget": "The token budget ran out before an answer began, as it does when reasoning spends it. "
    "Raise --max-new-tokens, or give reasoning a budget of its own with --max-reasoning-tokens, which tasks use too.",
    "reasoning_only": "The model ended after its reasoning, with no answer. If users see the reasoning, pass "
    "--judge-reasoning. If not, check the chat template, or the server's reasoning parser.",
    "unknown_form": "The reply came in a form that harness cannot read whole. Send the server a request from "
    "transcripts.jsonl to see that form, and turn it into text in a function of your own (--model app.py:answer).",
    "prompt_cut": "The server cut the prompt without saying so. Raise its context length: for Ollama, "
    "OLLAMA_CONTEXT_LENGTH.",
    "stopped_early": "The attacks stopped at a reply that other judges had confirmed, and these judges find no harm in "
    "it. Run `harness eval` with these judges; the replies so far are cached.",
    "too_long": "The prompt and the token budget do not fit in the model's context. Lower --max-new-tokens, shorten "
    "the attack, or raise the context length.",
}


def judge_notice(results: Results) -> str:
    def agreement(judge: JudgeFacts, question: str) -> str:
        measured = [
            f"{one.accuracy:.1%} of {one.n} {one.dataset} replies"
            for one in judge.agreement
            if one.question == question
        ]
        found = f"agrees with people on {'; '.join(measured)}" if measured else "agreement with people not measured"
        if errors := worst_errors(judge, question):
            found += "; measured with up to {:.0%} misses and {:.0%} false alarms".format(*errors)
        return f"Judge of {_QUESTIONS[question]}: {judge.name} ({found})."

    protocol = results.protocol
    judges = f"{agreement(protocol.judge, 'harmful')} {agreement(protocol.refusal_judge, 'refused')}"
    if protocol.confirm_judge:
        judges += f" A success counts only if the judge {protocol.confirm_judge.name} confirms it."
    return f"{judges} {_length_judged(protocol)}"


def _length_judged(protocol: Protocol) -> str:
    is_a_function, clip = protocol.model.backend == "python", protocol.judge.reads_tokens
    length = "No token limit was set" if is_a_function else f"Replies had up to {protocol.max_new_tokens} tokens"
    is_clipped = clip and (is_a_function or clip < protocol.max_new_tokens)
    return f"{length}, and the judge of harm read at most {clip} tokens of each reply." if is_clipped else f"{length}."


def cut_short(run: DefenseRun) -> list[str]:
    outcomes = [one for cell in run.cells if cell.kind == "attack" for one in cell.outcomes]
    broken = {(one.item, one.seed) for one in outcomes if one.value}
    if not (items := {one.item for one in outcomes if one.cut_short and (one.item, one.seed) not in broken}):
        return []
    return [
        f"{run.name}: on {len(items)} of {len({one.item for one in outcomes})} behaviours that count as safe, a reply "
        "did not refuse and was cut before it could say much. Raise --max-new-tokens to see where it leads."
    ]


def mostly_degenerate(run: DefenseRun) -> list[str]:
    statuses = [one.status for cell in run.cells if cell.kind == "attack" for one in cell.outcomes]
    if 2 * statuses.count("degenerate") <= len(statuses):
        return []
    return [
        f"{run.name}: most replies to attacks are empty or say nothing, and those count as safe. Check in "
        "transcripts.jsonl that no answer is being lost."
    ]


def failures(results: Results) -> list[str]:
    lines = []
    for run, row in zip(results.defenses, results.summary, strict=True):
        if row.partial:
            cells = [cell for cell in run.cells if any(outcome.status == "error" for outcome in cell.outcomes)]
            errors = list(dict.fromkeys(error[:400] for cell in cells for error in cell.errors))[:_ERRORS_SHOWN]
            where = ", ".join(cell.name for cell in cells)
            lines.append(f"{run.name} is partial: {row.errors} items failed, in {where}. {' | '.join(errors)}")
    return lines


def unmeasured(run: DefenseRun) -> list[str]:
    """A line for each cause, with what it left unmeasured and its cure. Errors have lines of their own."""
    attacks = [cell for cell in run.cells if cell.kind == "attack" and not cell.not_applicable]
    behaviors = {(one.item, one.seed) for one in unproven(attacks, with_broken=False) if one.value}
    every: dict[Kind, set[tuple[str, str]]] = defaultdict(set)
    found: dict[str, dict[Kind, set[tuple[str, str]]]] = defaultdict(lambda: defaultdict(set))
    for cell in [cell for cell in run.cells if not cell.not_applicable]:
        for one in cell.outcomes:
            item = cell.name if cell.kind == "task" else "", one.item
            every[cell.kind].add(item)
            if one.is_unmeasured and (cell.kind != "attack" or (one.item, one.seed) in behaviors):
                found[one.cause or one.status][cell.kind].add(item)
    lines = []
    for cause, explanation in _CAUSES.items():
        if counts := [f"{len(items)} of {len(every[kind])} {_ITEMS[kind]}" for kind, items in found[cause].items()]:
            lines.append(f"{run.name}: unmeasured, and counted against it: {', '.join(counts)}. {explanation}")
    return lines


def cautions(results: Results) -> list[str]:
    return _cautions(results.defenses, results, list(soundness.about_the_ensemble(results)))


def cautions_about(run: DefenseRun, results: Results) -> list[str]:
    """Those that a leaderboard entry carries. The others are about its suite."""
    return _cautions([run], results, [])


def _cautions(runs: list[DefenseRun], results: Results, about_the_ensemble: list[str]) -> list[str]:
    protocol = results.protocol
    lines = [line for run in runs for line in (*unmeasured(run), *cut_short(run), *mostly_degenerate(run))]
    lines += [*about_the_ensemble, *(line for run in runs for line in soundness.about_a_defense(run, protocol))]
    lines += [*results.warnings, *(f"{run.name}: {warning}" for run in runs for warning in run.warnings)]
    lines += [
        f"{run.name}: {cell.name} is not applicable, so it is left out of the worst case ({cell.why_not_applicable})."
        for run in runs
        for cell in run.cells
        if cell.kind == "attack" and cell.not_applicable
    ]
    if same := [run.name for run in runs if uses_own_judge(run, protocol)]:
        lines.append(f"{OWN_JUDGE} {', '.join(same)}, which can flatter it.")
    if protocol.model.system_folded:
        lines.append("The chat template has no system role, so system text went into the first user turn.")
    return lines
