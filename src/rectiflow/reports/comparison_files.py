"""A comparison as text, CSV, Markdown, LaTeX and HTML."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from tabulate import tabulate

from rectiflow.config.catalogue import suggestion
from rectiflow.errors import require
from rectiflow.files import write
from rectiflow.reports.comparison import BEST, NOISE, Row, long_form, marks, sections
from rectiflow.reports.comparison_charts import charts
from rectiflow.reports.names import Names
from rectiflow.reports.report import pictures_of, protocol_notes, write_page
from rectiflow.reports.summary import headline, number
from rectiflow.reports.text import console_text, latex_text, markdown_text, spreadsheet_text

Table = tuple[list[str], list[list[str]]]

LEGEND = (
    f"Mean ± 95% confidence interval over seeds. {BEST} best; {NOISE} within the noise of the best"
    " (t-test, paired by seed). Letters mark different protocols, which are never"
    " ranked against each other."
)


def render(table: Table, escape: Callable[[str], str], style: str) -> str:
    header, rows = table
    body = [[*map(escape, row)] for row in rows]
    return tabulate(body, [*map(escape, header)], style, disable_numparse=True)


def label(row: Row) -> str:
    return " ".join(f"{key}={value}" for key, value in row.setting.items()) or "all runs"


def section_table(rows: list[Row], names: Sequence[str]) -> Table:
    names = [name for name in names if any(name in row.cells for row in rows)]
    body = [[*row.setting.values(), row.round, str(len(row.members))] for row in rows]
    for name in names:
        cells, marked = [row.cells.get(name) for row in rows], marks(rows, name)
        protocols = [*dict.fromkeys(cell.protocol for cell in cells if cell)]
        for row, cell, line in zip(rows, cells, body, strict=True):
            parts = [number(cell and cell.mean)]
            if cell and cell.interval is not None:
                parts.append(f"± {number(cell.interval, 2)}")
            if cell and len(protocols) > 1:
                parts.append(f"({chr(ord('a') + protocols.index(cell.protocol))})")
            line.append(" ".join([*parts, marked.get(id(row), "")]).strip())
    return [*rows[0].setting, "round", "seeds", *names], body


def long_csv(rows: list[Row]) -> str:
    text, (header, records) = io.StringIO(), long_form(rows)
    csv.writer(text, lineterminator="\n").writerows(
        [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in record]
        for record in [header, *records]
    )
    return text.getvalue()


def latex_table(table: Table, shown: Names) -> str:
    """A booktabs tabular with the best in bold, for the user's own float and caption."""
    header, rows = table
    keys = header.index("seeds")

    def cell(text: str) -> str:
        plain = re.sub(
            r"(\d)e\+?(-?)0*(\d+)", r"\1$\\times10^{\2\3}$", latex_text(text.strip(" *"))
        )
        plain = re.sub(r"^-(?=\d)", "$-$", plain)
        return rf"\textbf{{{plain}}}" if text.endswith(BEST) else plain

    titles = [*map(shown, header[: keys + 1]), *map(shown.metric, header[keys + 1 :])]
    body = [[*(latex_text(shown(v)) for v in r[:keys]), *map(cell, r[keys:])] for r in rows]
    first, *rest = (" & ".join(row) + r" \\" for row in [[*map(latex_text, titles)], *body])
    begin = rf"\begin{{tabular}}{{{'l' * keys}{'c' * (len(header) - keys)}}}"
    return "\n".join(
        [begin, r"\toprule", first, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"]
    )


def write_comparison(
    rows: list[Row], notes: list[str], folder: Path, metrics: Sequence[str], shown: Names
) -> str:
    """Write comparison.csv, .md, .tex, .html and the PDFs, and return the console's text."""
    known = {name for row in rows for name in row.cells}
    for name in metrics:
        require(name in known, f"No run has the metric {name}.{suggestion(name, known)}")
    brief = [name for name in headline(known) if not re.fullmatch(r"transport_cost|.*_[28]", name)]
    names = ["seconds", *(metrics or brief)]
    tables = {title: section_table(section, names) for title, section in sections(rows).items()}
    notes = [LEGEND, *notes]

    def document(heading: str, escape: Callable[[str], str], style: str) -> str:
        parts = [
            f"{heading}{title}\n\n{render(table, escape, style)}" for title, table in tables.items()
        ]
        return "\n\n".join([*parts, *map(escape, notes)]) + "\n"

    write(folder / "comparison.csv", long_csv(rows))
    write(folder / "comparison.md", document("## ", markdown_text, "github"))
    comments = ["Needs the package booktabs.", LEGEND.replace(BEST, "Bold:"), *notes[1:]]
    tabulars = [f"% {title}\n{latex_table(table, shown)}\n" for title, table in tables.items()]
    write(
        folder / "comparison.tex",
        "\n".join([*(f"% {latex_text(c)}" for c in comments), *tabulars]),
    )
    pictured = ("trajectories", "samples_1", "samples_4", "samples_many", "columns", "map")
    write_page(
        folder / "comparison.html",
        title=f"Comparison of {len({run.path for row in rows for run, _ in row.members})} runs",
        tables=tables,
        notes=notes,
        charts=charts(rows, shown),
        gallery={
            f"{label(r)}, round {r.round}": pictures_of(*r.members[0], pictured) for r in rows
        },
        details={
            f"All metrics: {t.lower()}": section_table(s, sorted(known))
            for t, s in sections(rows).items()
        },
        protocols=protocol_notes(entry for row in rows for _, entry in row.members),
    )
    return document("", console_text, "simple")
