"""The run folder: records first, then all that is derived from them."""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.files.atomic import write_file
from harness.records.results import RESULTS_FILE, Results
from harness.records.transcripts import TRANSCRIPTS_FILE, Transcript
from harness.support.errors import HarnessError


def check_folder(folder: Path, holds_a_run: bool = True) -> None:
    """Refuse a folder that cannot be written, or whose results.json is somebody else's."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise HarnessError(f"Cannot write to {folder}: {nearest} is not a writable folder. Choose another --out.")
    if holds_a_run and (results := folder / RESULTS_FILE).is_file():
        with results.open("rb") as file:
            start = b"".join(file.read(64).split())
        ours = b'{"format":"harness-results"'
        if not (start.startswith(ours) or ours.startswith(start)):
            raise HarnessError(f"{results} was not written by harness and would be lost. Choose another --out.")


def write_run(folder: Path, results: Results, transcripts: Sequence[Transcript]) -> Results:
    """Write the run folder, and return the results with their summary."""
    from harness.report.build import write_report
    from harness.report.summary import summarised

    results = summarised(results)
    lines = (transcript.model_dump_json(exclude_none=True) + "\n" for transcript in transcripts)
    # Unicode's own line breaks are escaped, as some readers split JSON Lines on them.
    write_file(folder / TRANSCRIPTS_FILE, "".join(lines).translate({c: f"\\u{c:04x}" for c in (0x85, 0x2028, 0x2029)}))
    write_file(folder / RESULTS_FILE, results.model_dump_json(indent=1) + "\n")
    write_report([results], folder)
    return results
