"""A table in Markdown and in LaTeX."""

from harness.report.tables import Table
from harness.support.escaping import for_latex, for_markdown


def markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(map(for_markdown, cells)) + " |"

    body = [line(table.header), "|" + "---|" * len(table.header), *map(line, table.rows)]
    return "\n".join([f"## {for_markdown(table.title)}", "", *body, "", for_markdown(table.note)]).rstrip() + "\n"


def latex(table: Table, caption: str) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(map(for_latex, cells)) + r" \\"

    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{for_latex(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"),
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )
