"""The page that `harness weigh` writes. Unlike a report, it shows the user's own rows."""

from collections.abc import Sequence
from pathlib import Path

import altair as alt
from markupsafe import Markup

from harness.files.atomic import write_file
from harness.report.build import templates
from harness.report.charts import to_svg
from harness.vocabulary.example import Example

_LOWEST_SHOWN = 50
_BINS = 40


def write_weights_page(path: Path, title: str, rows: Sequence[Example], lines: Sequence[str]) -> None:
    ranked = sorted(enumerate(rows, 1), key=lambda pair: (pair[1].score or 0, pair[1].weight))
    figures = [
        Markup(to_svg(_histogram(name, values)))
        for name, values in (
            ("Score (higher is safer)", [(row.score, row) for row in rows if row.score is not None]),
            ("Weight", [(row.weight, row) for row in rows]),
        )
        if values
    ]
    page = templates().get_template("weights.html")
    write_file(path, page.render(title=title, lines=lines, figures=figures, lowest=ranked[:_LOWEST_SHOWN]))


def _histogram(title: str, values: Sequence[tuple[float, Example]]) -> object:
    """Binned here, so that the page's size does not grow with the data."""
    import numpy as np

    edges = np.histogram_bin_edges([value for value, _ in values], _BINS).tolist()
    bars = [
        {"low": low, "high": high, "rows": count, "fate": fate}
        for fate, is_kept in (("kept", True), ("dropped", False))
        for counts in [np.histogram([value for value, row in values if bool(row.weight) == is_kept], edges)[0].tolist()]
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
    ]
    return (
        alt.Chart(alt.Data(values=bars))
        .mark_bar()
        .encode(
            alt.X("low:Q", bin="binned", title=title, axis=alt.Axis(format=".2~f", tickCount=8)),
            alt.X2("high:Q"),
            alt.Y("rows:Q", title="Rows", stack=True),
            alt.Color("fate:N", scale=alt.Scale(domain=["kept", "dropped"]), title=None),
        )
        .properties(width=360, height=200)
    )
