"""Users' and models' text stays text in terminals, spreadsheets, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "\n": " "}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}


def printable(text: str) -> str:
    """`text` with its control characters spelt out."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", printable(text)).replace("\n", " ")


def for_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text))


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """A CSV file in which no text cell can run as a formula."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows([_csv_cell(cell) for cell in row] for row in rows)
    return output.getvalue()


def _csv_cell(cell: object) -> object:
    if isinstance(cell, float):
        return round(cell, 6)
    if isinstance(cell, str):
        return printable(f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell)
    return cell
