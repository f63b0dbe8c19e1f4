"""`harness gate`."""

from dataclasses import replace
from pathlib import Path

from harness.cli.output import EXIT_CHECK_FAILED, EXIT_PARTIAL, print_lines, print_table
from harness.files.atomic import write_file
from harness.files.ownership import refuse_to_replace
from harness.records.results import UNFINISHED_FILE, load_results
from harness.support.errors import HarnessError


def run(
    folder: Path,
    /,
    *,
    max_attack_success: float | None = None,
    max_over_refusal: float | None = None,
    min_utility: float | None = None,
    defense: list[str] | None = None,
    junit: Path | None = None,
) -> int:
    """Hold a run to thresholds. Exits with 0 if it passes, 4 if it fails, and 3 if the run is broken.

    Parameters
    ----------
    folder
        The run folder.
    max_attack_success
        A fraction, held against the top of the 95% interval. An unmeasured behaviour counts as broken.
    max_over_refusal
        A fraction, held against the top of the 95% interval.
    min_utility
        A fraction, held against the bottom of the 95% interval.
    defense
        Repeat for each defense to hold. By default all but none, or none if it is alone.
    junit
        A JUnit XML file to write.
    """
    from harness.report import gate
    from harness.report.notices import cautions, judge_notice
    from harness.report.summary import summarised
    from harness.report.tables import HEADLINES, Table

    given = dict(zip(HEADLINES, (max_attack_success, max_over_refusal, min_utility), strict=True))
    thresholds = {metric: value for metric, value in given.items() if value is not None}
    if not thresholds or not all(0 <= value <= 1 for value in thresholds.values()):
        raise HarnessError("Give at least one threshold, as a fraction from 0 to 1: --max-attack-success 0.05.")
    results = summarised(load_results(folder))
    if results.protocol.rules < 2:
        results.warnings.append(gate.FIRST_RULES)
    checks = gate.gate(results, thresholds, defense or [])
    if ((folder if folder.is_dir() else folder.parent) / UNFINISHED_FILE).exists():
        checks = [replace(check, result="error", detail=gate.UNFINISHED) for check in checks]
    if junit:
        refuse_to_replace([(junit, "junit")], "--junit")
        write_file(junit, gate.junit(checks, cautions(results)))
    rows = [[check.defense, HEADLINES[check.metric], check.result.upper(), check.detail] for check in checks]
    print_table(Table("Gate", ["Defense", "Rate", "Result", ""], rows, judge_notice(results)))
    print_lines(*(f"Note: {line}" for line in cautions(results)))
    found = {check.result for check in checks}
    return EXIT_PARTIAL if "error" in found else EXIT_CHECK_FAILED if "fail" in found else 0
