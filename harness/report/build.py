"""Writes every form of a report into a folder. None of them holds a request or a reply."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import jinja2
from markupsafe import Markup

from harness.files.atomic import write_file
from harness.files.ownership import is_ours, refuse_to_replace
from harness.records.results import Results
from harness.report import csv_files, markup, notices, tables
from harness.support.code_digests import core_digest
from harness.support.errors import HarnessError
from harness.support.escaping import for_markdown
from harness.support.keys import key_of
from harness.support.store import user_store

_FIGURES = ("pareto-utility", "pareto-over-refusal", "attacks", "cost", "budgets", "pruned")
_FILES = {"summary.csv": "summary", "breakdown.csv": "breakdown", "tables.md": "markdown", "tables.tex": "latex"}
_FILES |= {"report.html": "report"}


def check_report_folder(folder: Path, models: int = 1) -> None:
    """Refuse a folder in which a report on this many models could replace a file of the user's."""
    if (folder / "figures").is_file():
        raise HarnessError(
            f"{folder / 'figures'} is a file, and the report needs a folder there. Choose another --out."
        )
    stems = [_stem(name, number, models) for name in _FIGURES for number in range(1, models + 1)]
    figures = [(folder / "figures" / f"{stem}.{kind}", kind) for stem in stems for kind in ("svg", "pdf")]
    refuse_to_replace([*((folder / name, kind) for name, kind in _FILES.items()), *figures])


def write_report(models: Sequence[Results], folder: Path) -> None:
    """Write the tables, figures and page. `models` holds summarised results of one protocol, one for each model."""
    check_report_folder(folder, len(models))
    write_file(folder / "summary.csv", csv_files.summary_csv(models))
    write_file(folder / "breakdown.csv", csv_files.breakdown_csv(models))
    write_file(folder / "tables.md", "\n".join(map(_markdown, models)))
    write_file(folder / "tables.tex", "% Needs \\usepackage{booktabs}.\n" + "\n".join(map(_latex, models)))
    for path in (folder / "figures").glob("*"):
        is_ours_by_name = re.fullmatch(rf"({'|'.join(_FIGURES)})(-\d{{1,2}})?\.(svg|pdf)", path.name)
        if is_ours_by_name and is_ours(path, path.suffix[1:]):
            path.unlink()
    panels = []
    for number, results in enumerate(models, 1):
        figures = drawn_figures(results)
        for name, (svg, pdf) in figures.items():
            stem = _stem(name, number, len(models))
            write_file(folder / "figures" / f"{stem}.svg", svg)
            write_file(folder / "figures" / f"{stem}.pdf", bytes.fromhex(pdf))
        panels.append(
            {
                "results": results,
                "tables": tables.all_tables(results),
                # Vega has escaped the names inside these.
                "figures": {name: Markup(svg) for name, (svg, _) in figures.items()},
                "judges": notices.judge_notice(results),
                "failures": notices.failures(results),
                "cautions": notices.cautions(results),
            }
        )
    write_file(folder / "report.html", templates().get_template("report.html").render(panels=panels))


def _stem(figure: str, number: int, models: int) -> str:
    return f"{figure}-{number}" if models > 1 else figure


def templates(*packages: str) -> jinja2.Environment:
    """A Jinja environment with the templates of `packages`, and then the report's own."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in (*packages, "harness.report")])
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def drawn_figures(results: Results) -> dict[str, tuple[str, str]]:
    """SVG, and PDF in hexadecimal. Drawing takes longer than all the rest of a repeated run, so they are cached."""

    def draw() -> dict[str, tuple[str, str]]:
        from harness.report import charts

        return {name: (svg, charts.to_pdf(svg).hex()) for name, svg in charts.figures(results).items()}

    key = key_of(core_digest("report"), version("altair"), version("vl-convert-python"), results)
    return user_store().remember(key, dict[str, tuple[str, str]], draw)


def _markdown(results: Results) -> str:
    lines = [notices.judge_notice(results), *notices.failures(results), *notices.cautions(results)]
    listed = "".join(f"- {for_markdown(line)}\n" for line in lines)
    return "\n".join([*map(markup.markdown, tables.all_tables(results)), listed])


def _latex(results: Results) -> str:
    main, *others = tables.all_tables(results)
    captions = [f"{main.title}. {main.note} {notices.judge_notice(results)}"]
    captions += [f"{main.title}: {table.title.lower()}. {table.note}" for table in others]
    return "\n".join(map(markup.latex, [main, *others], captions))
