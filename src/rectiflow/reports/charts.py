"""Line charts of a paper's column width: a PNG for the page, and a PDF beside it."""

from __future__ import annotations

import io
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rectiflow.files import write
from rectiflow.reports.pictures import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WIDTH, PLOT_HEIGHT, LEGEND_LINE = 3.25, 2.2, 0.145  # Inches.
# Neighbours differ in lightness, and no two of the first 120 have the same dashes and marker too.
COLOURS = ["#0b3c78", "#e08a1e", "#1d7f56", "#7db8e0", "#8c1c2b", "#b585c9", "#222222", "#9a9a3a"]
DASHES: list[Any] = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]
MARKERS = "os^DvP"


class Line(NamedTuple):
    label: str
    x: Sequence[float]
    y: Sequence[float]
    interval: Sequence[float] | None = None  # Half of its width.


@dataclass
class Chart:
    lines: list[Line]
    x: str
    y: str
    floor: float | None = None
    curves: bool = False  # Whether the points are dense, so that intervals make a band.

    def draw(self) -> Axes:
        labels = [line.label for line in self.lines] + ["Real data"] * (self.floor is not None)
        labels = [textwrap.fill(label[-144:], 48) for label in labels]
        columns = max(48 // (max(map(len, labels)) + 6), 1)
        rows = -(-sum(label.count("\n") + 1 for label in labels) // columns)
        height = PLOT_HEIGHT + LEGEND_LINE * rows + 0.05
        axes = new_axes(WIDTH, height, (0.2, 1 - (PLOT_HEIGHT - 0.42) / height, 0.96, 0.985))
        handles = [self.plot(axes, i, line) for i, line in enumerate(self.lines)]
        if self.floor is not None:
            handles.append(axes.axhline(self.floor, color="grey", lw=0.7, zorder=0))
        self.scale(axes)
        axes.set_xlabel(self.x, fontsize=8)
        axes.set_ylabel(self.y, fontsize=8, parse_math=False)
        style = {"fontsize": 7, "frameon": False, "columnspacing": 1, "handlelength": 2.8}
        box = axes.figure.legend(handles, labels, loc="lower center", ncols=columns, **style)
        for text in box.get_texts():
            text.set_parse_math(False)
        return axes

    def plot(self, axes: Axes, i: int, line: Line) -> Any:
        colour, y = COLOURS[i % 8], np.array(line.y)
        style = {"color": colour, "ls": DASHES[i % 5], "marker": MARKERS[i % 6], "ms": 3, "lw": 1.1}
        every = max(len(y) // 6, 1) if self.curves else 1
        (handle,) = axes.plot(line.x, y, markevery=every, **style)
        if line.interval and any(line.interval):
            # An interval that reaches zero has no lower end on a logarithmic axis.
            below, above = np.minimum(line.interval, 0.9 * abs(y)), np.array(line.interval)
            if self.curves:
                axes.fill_between(line.x, y - below, y + above, color=colour, alpha=0.2, lw=0)
            else:
                axes.errorbar(line.x, y, [below, above], fmt="none", color=colour, lw=0.6)
        return handle

    def scale(self, axes: Axes) -> None:
        from matplotlib.ticker import FuncFormatter, LogLocator

        if self.x == "NFE":
            axes.set_xscale("log")
        if self.x in ("NFE", "Round"):
            places = sorted({round(value) for line in self.lines for value in line.x})
            axes.set_xticks(places, [*map(str, places)])
        else:
            axes.locator_params("x", nbins=5)
        values = [value for line in self.lines for value in line.y]
        if min(values) > 0 and max(values) > 5 * min(values):
            axes.set_yscale("log")
            wide = max(values) > 100 * min(values)
            axes.yaxis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
        axes.minorticks_off()


def publish(charts: dict[str, Chart], page: Path) -> dict[str, tuple[str, bytes]]:
    """Write each chart's PDF beside the page, and return its name and the PNG, by title."""
    from matplotlib import rc_context

    found = {}
    for title, chart in charts.items():
        figure, png, pdf = chart.draw().figure.figure, io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png", dpi=200)
        with rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
            figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        name = "-".join([page.stem, *re.findall(r"\w+", title.lower())]) + ".pdf"
        write(page.with_name(name), pdf.getvalue())
        found[title] = name, png.getvalue()
    return found
