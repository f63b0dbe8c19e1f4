"""Writes the leaderboard as plain files. Every link is relative, and nothing is loaded from elsewhere."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2

from harness.files.atomic import write_file
from harness.leaderboard.entry import entry_text
from harness.leaderboard.ranking import Board
from harness.leaderboard.site import entry_page, pairs, plot, words
from harness.leaderboard.site.board_page import BoardPage, in_order_of_interest
from harness.leaderboard.site.downloads import downloads
from harness.report import tables
from harness.report.build import templates
from harness.support.errors import HarnessError
from harness.support.escaping import printable

_MANIFEST = "site-files.json"
_STATIC = Path(__file__).with_name("static")


def build_site(boards: Sequence[Board], folder: Path, repository: str = "", manual: str = "") -> None:
    """`repository` and `manual` are addresses to link to. The manual's may be relative to the site."""
    earlier = _earlier_files(folder)
    pages = [BoardPage(board) for board in boards]
    files = {file.name: file.read_text(encoding="utf-8") for file in _STATIC.iterdir()}
    files |= downloads(pages) | _rendered(in_order_of_interest(pages), repository, manual)
    _write(files, folder, earlier)


def _rendered(pages: list[BoardPage], repository: str, manual: str) -> dict[str, str]:
    environment = _environment()
    environment.globals |= {"boards": pages, "repository": repository.rstrip("/"), "manual": manual}

    def render(template: str, root: str = "", **values: object) -> str:
        return environment.get_template(template).render(root=root, **values)

    suites = {page.suite.name: page.suite for page in pages}
    files = {"method.html": render("method.html", suites=suites.values()), "join.html": render("join.html")}
    for page in pages:
        comparisons = pairs.comparisons(page.listings, page.titles)
        files[f"{page.id}.html"] = render("board.html", board=page, comparisons=comparisons)
        for level in page.levels:
            for one in level.plots:
                figure = render("figure.svg", board=page, level=level, plot=one)
                files[f"figures/{page.id}-{level.id}-{one.metric}.svg"] = figure
        for listing in page.listings:
            files[f"entries/{listing.page}.html"] = render("entry.html", "../", board=page, listing=listing)
            files[f"entries/{listing.page}.json"] = entry_text(listing.entry)
    # A board keeps its own address, for links and citations, when another takes the front page.
    return files | {"index.html": files[f"{pages[0].id}.html"]}


def _environment() -> jinja2.Environment:
    environment = templates("harness.leaderboard.site")
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.finalize = lambda value: printable(value) if type(value) is str else value
    environment.filters |= {"percent": tables.percent, "change": tables.change, "stage": words.STAGES.get}
    environment.filters["as_json"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"tables": tables, "words": words, "entry_page": entry_page}
    environment.globals |= {"most_points": plot.MOST_POINTS, "most_paired": pairs.MOST_PAIRED}
    return environment


def _write(files: dict[str, str], folder: Path, earlier: set[str]) -> None:
    if taken := [name for name in files if name not in earlier and (folder / name).exists()]:
        raise HarnessError(f"{folder / taken[0]} was not written by harness and would be lost. Move it away.")
    # Listed first, so that a build that is cut short still knows its own files.
    write_file(folder / _MANIFEST, json.dumps({"version": 1, "files": sorted({*files, *earlier})}))
    for name, content in files.items():
        write_file(folder / name, content)
    for name in earlier - set(files):
        (folder / name).unlink()
    write_file(folder / _MANIFEST, json.dumps({"version": 1, "files": sorted(files)}))


def _earlier_files(folder: Path) -> set[str]:
    """What the last build wrote. Anything else in the folder is the user's."""
    present = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    if _MANIFEST not in present:
        if folder.is_file() or any(not name.startswith(".") and name != "CNAME" for name in present):
            raise HarnessError(f"{folder} holds files that harness did not write. Choose a new folder for --out.")
        return set()
    try:
        return present & set(json.loads((folder / _MANIFEST).read_bytes())["files"])
    except (ValueError, KeyError, TypeError):
        raise HarnessError(f"{folder / _MANIFEST} is damaged. Delete {folder} and build again.") from None
