"""The figures of a comparison."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from rectiflow.reports.charts import Chart, Line
from rectiflow.reports.comparison import Cell, Row, sections
from rectiflow.reports.curves import training_charts
from rectiflow.reports.names import Names
from rectiflow.reports.report import by_nfe
from rectiflow.reports.summary import quality_names


def line(name: str, x: Sequence[float], cells: list[Cell]) -> Line:
    return Line(name, x, [cell.mean for cell in cells], [cell.interval or 0 for cell in cells])


def charts(rows: list[Row], shown: Names) -> dict[str, Chart]:
    """Quality is charted apart for each protocol of the floor: its data, features and counts."""

    def label(row: Row) -> str:
        return shown.setting(row.setting) or "All runs"

    def through_rounds(rows: list[Row], name: str, place: Callable[[Row], float]) -> list[Line]:
        settings = defaultdict(list)
        for row in rows:
            if name in row.cells:
                settings[label(row)].append(row)
        return [
            line(k, [*map(place, own)], [r.cells[name] for r in own]) for k, own in settings.items()
        ]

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
            chart = Chart(lines, "NFE", shown.metric(metric), floor)
            found[f"Quality against NFE: {title.lower()}{suffix}"] = chart
        for name in (f"{metric}_1", f"{metric}_many"):
            if lines := through_rounds(family, name, lambda row: row.cells["seconds"].mean):
                chart = Chart(lines, "Seconds", shown.metric(name), floor)
                found[f"{name} against training time{suffix}"] = chart
    if lines := through_rounds(rows, "straightness", lambda row: row.members[0][1]["round"]):
        found["Straightness by round"] = Chart(lines, "Round", shown.metric("straightness"))
    for title, section in sections(rows).items():
        if title != "Last stages":  # Those minimise different losses.
            found |= training_charts({label(r): r.members for r in section}, f": {title.lower()}")
    return found
