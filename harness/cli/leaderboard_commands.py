"""`harness submit`, `harness verify` and `harness leaderboard`."""

import re
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

import cyclopts

from harness.cli.flags import Many
from harness.cli.output import EXIT_CHECK_FAILED, print_error, print_lines
from harness.files.atomic import write_file
from harness.records.results import load_results
from harness.support.errors import HarnessError
from harness.support.progress import progress_display

if TYPE_CHECKING:
    from harness.leaderboard.verify import Verified

_FOLDER = Path("leaderboard")


def app() -> cyclopts.App:
    commands = cyclopts.App(name="leaderboard", help="Build the static site.")
    commands.command(build)
    return commands


def submit(
    run: Path,
    /,
    *,
    defense: Many = None,
    name: str | None = None,
    author: str | None = None,
    link: str | None = None,
    out: Path = _FOLDER,
) -> None:
    """Write a leaderboard entry for each defense in a run of a suite. It holds no request or reply.

    Parameters
    ----------
    run
        The run folder.
    defense
        Repeat for each defense to submit. By default all.
    name
        What the board calls it. By default the defense as it was typed.
    author
        Who made it.
    link
        The web address of its code or paper.
    out
        The folder of entries.
    """
    from harness.leaderboard.entry import entry_text
    from harness.leaderboard.submit import entry_path, make_entries

    about = {key: value.strip() for key, value in {"name": name, "author": author, "link": link}.items() if value}
    for entry in make_entries(load_results(run), defense or [], about):
        path = entry_path(out, entry)
        if path.exists() and not defense and (entry.is_baseline or entry.is_reference):
            print_lines(f"Kept {path}: this board has its {entry.name}.")
            continue
        write_file(path, entry_text(entry))
        print_lines(f"Wrote {path}")


def verify(*entries: Path, rerun: int | None = None, seed: int | None = None) -> int:
    """Recompute entries from their records, and refuse any that is partial, edited or off-suite.

    Parameters
    ----------
    entries
        Files or folders. By default leaderboard/.
    rerun
        Also compute this many behaviours, harmless requests and items of each task again. This runs the entry's code.
    seed
        Draws that sample. By default it is new each time.
    """
    from harness.leaderboard.entry import entry_files
    from harness.leaderboard.verify import verified_file

    if rerun is not None and rerun < 1:
        raise HarnessError("--rerun must be at least 1.")
    files, refused = entry_files(list(entries) or [_FOLDER]), 0
    for file in files:
        try:
            checked = verified_file(file)
            if rerun:
                _rerun(file, checked, rerun, secrets.randbelow(10**6) if seed is None else seed)
        except HarnessError as error:
            refused += 1
            print_error(str(error))
    print_lines(f"{len(files) - refused} of {len(files)} entries pass.")
    return EXIT_CHECK_FAILED if refused else 0


def _rerun(file: Path, checked: "Verified", items: int, seed: int) -> None:
    from harness.leaderboard.rerun import rerun

    try:
        with progress_display(True) as progress:
            found = rerun(checked, items, seed, progress)
    except HarnessError as error:
        raise HarnessError(f"{file} was not reproduced. {error}") from error
    same = found.compared - len(found.differing) - found.moved
    line = f"{file}: {same} of {found.compared} outcomes reproduced (--seed {seed})."
    for reason, moved in found.explained.items():
        line += f" {len(moved)} moved because {reason}; that is no fault of the entry."
    line += f" These differ: {', '.join(found.differing[:10])}." if found.differing else ""
    line += "" if found.same_code else " The defense's code here is not the code that was submitted."
    if not found.agrees:
        raise HarnessError(line)
    print_lines(line)


def build(*entries: Path, out: Path = Path("site"), repository: str = "", manual: str = "") -> None:
    """Verify every entry, and write a static site.

    Parameters
    ----------
    entries
        Files or folders. By default leaderboard/.
    out
        A new folder, or that of an earlier build.
    repository
        The web address of the repository that takes entries, for the page on how to join.
    manual
        The manual's web address, or its path within the site, for a link on every page.
    """
    from harness.leaderboard.entry import entry_files
    from harness.leaderboard.ranking import boards
    from harness.leaderboard.site.build import build_site
    from harness.leaderboard.verify import verified_file

    paths, out = list(entries) or [_FOLDER], out.expanduser()
    if any(out.resolve().is_relative_to(path.resolve()) for path in paths):
        raise HarnessError(f"{out} lies among the entries, where its files would be taken for some. Choose another.")
    if not re.fullmatch(r"(https?://\S+)?", repository):
        raise HarnessError("--repository is a web address, which starts with https://.")
    if not re.fullmatch(r"https?://\S+|([\w.-][\w./-]*)?", manual):
        raise HarnessError("--manual is a web address, or a path within the site such as manual/index.html.")
    found = boards([verified_file(file) for file in entry_files(paths)])
    build_site(found, out, repository, manual)
    print_lines(f"Entries: {sum(len(board.rows) for board in found)}. Boards: {len(found)}. Site: {out / 'index.html'}")
