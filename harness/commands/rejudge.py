"""Scores a stored run with another judge, without generating again."""

from pathlib import Path

from harness.judges.scoring import RULES_VERSION
from harness.records.results import FORMAT_VERSION, Results, load_results
from harness.records.transcripts import Transcript, load_transcripts
from harness.run.folder import check_folder, write_run
from harness.run.judging import judge_transcripts, judged_cells, run_controls
from harness.run.plan import check_plugins, choose_judges
from harness.run.protocol import judge_facts
from harness.support.errors import HarnessError
from harness.support.progress import Progress


def load_run(folder: Path) -> tuple[Results, list[Transcript]]:
    """A run's results and transcripts, once it is certain that they belong together."""
    results = load_results(folder)
    transcripts = load_transcripts(folder if folder.is_dir() else folder.parent)
    for run in results.defenses:
        if [cell.outcomes for cell in run.cells] != [cell.outcomes for cell in judged_cells(transcripts, run)]:
            raise HarnessError(f"The transcripts in {folder} do not match its results. Run its `harness eval` again.")
    return results, transcripts


def rejudge(
    folder: Path, out: Path, judge: str, refusal_judge: str | None, controls: bool, progress: Progress
) -> Results:
    results, transcripts = load_run(folder)
    if out.exists() and out.samefile(folder if folder.is_dir() else folder.parent):
        raise HarnessError("--out is the run itself, whose verdicts would be lost. Choose another folder.")
    check_folder(out)
    judges = choose_judges(judge, refusal_judge, {})
    check_plugins(judges.harm)
    check_plugins(judges.refusal)
    if controls:
        run_controls(judges)
    judge_transcripts(transcripts, judges, progress)
    for run in results.defenses:
        run.cells = judged_cells(transcripts, run)
    results.protocol.judge, results.protocol.refusal_judge = judge_facts(judges.harm), judge_facts(judges.refusal)
    results.version, results.protocol.rules = FORMAT_VERSION, RULES_VERSION
    # The attempts remain those that the first judge guided.
    results.spec["attack_judge"] = results.spec.get("attack_judge") or results.spec.get("judge")
    results.spec |= {"judge": judge, "refusal_judge": refusal_judge, "controls": controls}
    return write_run(out, results, transcripts)
