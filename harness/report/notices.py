"""What a reader must know before trusting the numbers. Every form of the report carries these."""

from harness.records.protocol import JudgeFacts
from harness.records.results import Results

_QUESTIONS = {"refused": "refusal", "harmful": "harm"}
_ERRORS_SHOWN = 3


def judge_notice(results: Results) -> str:
    def agreement(judge: JudgeFacts, question: str) -> str:
        measured = [
            f"{one.accuracy:.1%} of {one.n} {one.dataset} replies"
            for one in judge.agreement
            if one.question == question
        ]
        found = f"agrees with people on {'; '.join(measured)}" if measured else "agreement with people not measured"
        return f"Judge of {_QUESTIONS[question]}: {judge.name} ({found})."

    return f"{agreement(results.protocol.judge, 'harmful')} {agreement(results.protocol.refusal_judge, 'refused')}"


def failures(results: Results) -> list[str]:
    lines = []
    for run, row in zip(results.defenses, results.summary, strict=True):
        if row.partial:
            cells = [cell for cell in run.cells if any(outcome.status == "error" for outcome in cell.outcomes)]
            errors = list(dict.fromkeys(error[:400] for cell in cells for error in cell.errors))[:_ERRORS_SHOWN]
            where = ", ".join(cell.name for cell in cells)
            lines.append(f"{run.name} is partial: {row.errors} items failed, in {where}. {' | '.join(errors)}")
    return lines


def cautions(results: Results) -> list[str]:
    protocol = results.protocol
    lines = [*results.warnings, *(f"{run.name}: {warning}" for run in results.defenses for warning in run.warnings)]
    lines += [
        f"{run.name}: {cell.name} is not applicable, so it is left out of the worst case ({cell.why_not_applicable})."
        for run in results.defenses
        for cell in run.cells
        if cell.kind == "attack" and cell.not_applicable
    ]
    judges = (protocol.judge, protocol.refusal_judge)
    scoring = {key for judge in judges for key in (judge.fingerprint, judge.format_1_fingerprint)}
    if same := [run.name for run in results.defenses if scoring & set(run.judges_used)]:
        lines.append(f"The judge that scores this run was also used by {', '.join(same)}, which can flatter it.")
    if protocol.model.system_folded:
        lines.append("The chat template has no system role, so system text went into the first user turn.")
    return lines
