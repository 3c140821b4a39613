"""Line charts for the HTML pages."""

from collections.abc import Sequence
from typing import NamedTuple

from rectiflow.reports.pictures import new_axes, to_png


class Line(NamedTuple):
    label: str
    x: Sequence[float]
    y: Sequence[float]
    interval: Sequence[float] | None = None


STYLES = ["o-", "s--", "^:", "D-."]


def colour(i: int) -> str:
    return ["#1f5fa8", "#d9731a", "#2a9160", "#c23b3b", "#8058b3", "#7d5a44", "#d063ab", "#5a5a5a"][
        i % 8
    ]


def chart(lines: list[Line], x: str, y: str, floor: float | None = None) -> bytes:
    """A PNG with a logarithmic y axis, and its legend on the right."""
    from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

    legend = 0.7 + 0.065 * min(max(len(line.label) for line in lines), 60)
    width, height = 4.4 + legend, max(3.1, 0.19 * len(lines) + 0.6)
    axes = new_axes(width, height, (0.75 / width, 0.5 / height, 4.4 / width, 0.97))
    handles = []
    for i, line in enumerate(lines):
        handles += axes.plot(line.x, line.y, STYLES[i // 8 % 4], color=colour(i), ms=4, lw=1.3)
        if line.interval:
            # An interval that reaches zero has no lower end on this axis.
            below = [min(half, 0.9 * abs(v)) for v, half in zip(line.y, line.interval, strict=True)]
            axes.errorbar(
                line.x, line.y, [below, line.interval], fmt="none", color=colour(i), alpha=0.4
            )
    labels = [line.label for line in lines]
    if floor is not None:
        handles.append(axes.axhline(floor, color="grey", ls="--", lw=1))
        labels.append("floor")
    places = sorted({value for line in lines for value in line.x})
    if x == "NFE":
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    if x in ("NFE", "round"):
        axes.set_xticks(places, [f"{value:.0f}" for value in places])
    values = [value for line in lines for value in line.y]
    if min(values) > 0 and max(values) > 3 * min(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(
            LogLocator(subs=(1,) if max(values) > 100 * min(values) else (1, 2, 5))
        )
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.minorticks_off()
    axes.set_xlabel(x, fontsize=9)
    axes.set_ylabel(y, fontsize=9, parse_math=False)
    box = axes.legend(handles, labels, fontsize=8, frameon=False, loc=(1.02, 0))
    for text in box.get_texts():
        text.set_parse_math(False)
    return to_png(axes)
