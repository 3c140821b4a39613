"""A comparison as text, CSV, Markdown, LaTeX and HTML."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from tabulate import tabulate

from rectiflow.config.catalogue import suggestion
from rectiflow.errors import require
from rectiflow.files import write
from rectiflow.reports.charts import Line, chart
from rectiflow.reports.comparison import BEST, NOISE, Cell, Row, marks, pool
from rectiflow.reports.report import by_nfe, pictures_of, protocol_notes, write_page
from rectiflow.reports.summary import headline, number, quality_names
from rectiflow.reports.text import console_text, latex_text, markdown_text, spreadsheet_text
from rectiflow.runs.folder import Run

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


def sections(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows that are ranked together: each round, and the last stages if those differ."""
    found = defaultdict(list)
    for row in sorted(rows, key=lambda row: (len(row.round), row.round)):
        found[f"Round {row.round}" if row.round.isdigit() else "Distilled"].append(row)
    if len({row.round for row in rows if row.last}) > 1:
        found["Last stages"] = [row for row in rows if row.last]
    return found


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
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    fields = ["round", "metric", "mean", "ci95", "seeds", "mark", "nfe", "protocol"]
    writer.writerow(map(spreadsheet_text, [*rows[0].setting, *fields]))
    marked = cache(lambda round, name: marks([row for row in rows if row.round == round], name))
    for row in rows:
        for name, cell in row.cells.items():
            mark = {BEST: "best", NOISE: "within noise"}.get(
                marked(row.round, name).get(id(row), "")
            )
            words = map(spreadsheet_text, [*row.setting.values(), row.round, name])
            values = [cell.mean, cell.interval, cell.count, mark, cell.nfe]
            writer.writerow([*words, *values, spreadsheet_text(cell.protocol)])
    return text.getvalue()


def line(name: str, x: Sequence[float], cells: list[Cell]) -> Line:
    return Line(name, x, [cell.mean for cell in cells], [cell.interval or 0 for cell in cells])


def charts(rows: list[Row]) -> dict[str, bytes]:
    """Quality is charted apart for each protocol of the floor: its data, features and counts."""
    found, families = {}, defaultdict(list)
    for row in rows:
        if (names := quality_names(row.cells)) and names[-1].endswith("_floor"):
            families[names[-1], row.cells[names[-1]].protocol].append(row)
    for i, ((floor_name, _), family) in enumerate(families.items()):
        metric, floor = floor_name.removesuffix("_floor"), family[0].cells[floor_name].mean
        suffix = f" ({chr(ord('a') + i)})" if len(families) > 1 else ""
        for title, section in sections(family).items():
            curves = [(row, [row.cells[n] for n in by_nfe(row.members[0][1])]) for row in section]
            lines = [line(label(row), [c.nfe or 0 for c in cells], cells) for row, cells in curves]
            found[f"Quality against NFE: {title.lower()}{suffix}"] = chart(
                lines, "NFE", metric, floor
            )
        for name in (f"{metric}_1", f"{metric}_many"):
            if lines := through_rounds(family, name, lambda row: row.cells["seconds"].mean):
                found[f"{name} against training time{suffix}"] = chart(
                    lines, "seconds", name, floor
                )
    if lines := through_rounds(rows, "straightness", lambda row: row.members[0][1]["round"]):
        found["Straightness by round"] = chart(lines, "round", "straightness")
    return found


def through_rounds(rows: list[Row], name: str, place: Callable[[Row], float]) -> list[Line]:
    settings = defaultdict(list)
    for row in rows:
        if name in row.cells:
            settings[label(row)].append(row)
    return [
        line(k, [*map(place, own)], [r.cells[name] for r in own]) for k, own in settings.items()
    ]


def write_comparison(
    runs: list[Run], left_out: list[str], folder: Path, metrics: Sequence[str] = ()
) -> str:
    """Write comparison.csv, .md, .tex and .html, and return the text for the console."""
    rows, notes = pool(runs)
    notes += left_out
    require(rows, "\n".join(["No run has finished a round.", *map(console_text, notes)]))
    known = {name for row in rows for name in row.cells}
    for name in metrics:
        require(name in known, f"No run has the metric {name}.{suggestion(name, known)}")
    brief = [name for name in headline(known) if not re.fullmatch(r"transport_cost|.*_[28]", name)]
    names = ["seconds", *(metrics or brief)]
    tables = {title: section_table(section, names) for title, section in sections(rows).items()}
    notes.insert(0, LEGEND)

    def document(heading: str, escape: Callable[[str], str], style: str) -> str:
        parts = [
            f"{heading}{title}\n\n{render(table, escape, style)}" for title, table in tables.items()
        ]
        return "\n\n".join([*parts, *map(escape, notes)]) + "\n"

    write(folder / "comparison.csv", long_csv(rows))
    write(folder / "comparison.md", document("## ", markdown_text, "github"))
    write(folder / "comparison.tex", document("% ", latex_text, "latex_raw"))
    shown = ("trajectories", "samples_1", "samples_4", "samples_many")
    write_page(
        folder / "comparison.html",
        title=f"Comparison of {len(runs)} runs",
        tables=tables,
        notes=notes,
        charts=charts(rows),
        gallery={f"{label(r)}, round {r.round}": pictures_of(*r.members[0], shown) for r in rows},
        details={
            f"All metrics: {t.lower()}": section_table(s, sorted(known))
            for t, s in sections(rows).items()
        },
        protocols=protocol_notes(entry for row in rows for _, entry in row.members),
    )
    return document("", console_text, "simple")
