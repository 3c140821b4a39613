"""Pictures of a table, real in grey and generated in blue. Fewer than five real rows never show."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rectiflow.reports.pictures import BLUE, CROWD, GREY, contours, new_axes, to_png

MAX_COLUMNS, MAX_BARS = 36, 8


def column_grid(x: NDArray[Any], real: NDArray[Any], schema: list[dict[str, Any]]) -> bytes:
    for axes, j in panels(schema):
        column, discrete = schema[j], schema[j]["kind"] in ("category", "boolean")
        (bars if discrete else histogram)(axes, x[:, j], real[:, j], column)
        if "missing" in column and not discrete:
            shares = (np.isnan(v[:, j]).mean() for v in (x, real))
            axes.title.set_text(axes.get_title() + "\ngaps {:.1%}, real {:.1%}".format(*shares))
    return to_png(axes)


def rank_grid(places: list[NDArray[Any]], schema: list[dict[str, Any]]) -> bytes:
    """Each column's ranks, over the band in which 95% of a calibrated model's bars would end."""
    for axes, j in panels(schema):
        even = len(places[j]) / 10
        axes.axhspan(even - 2 * (0.9 * even) ** 0.5, even + 2 * (0.9 * even) ** 0.5, color=GREY)
        axes.hist(places[j], 10, range=(0, 1), histtype="step", color=BLUE, lw=1.2)
    return to_png(axes)


def panels(schema: list[dict[str, Any]]) -> Iterator[tuple[Any, int]]:
    from matplotlib.figure import Figure

    shown = np.unique(np.linspace(0, len(schema) - 1, MAX_COLUMNS).round().astype(int))
    across = min(len(shown), 6)
    down = -(-len(shown) // across)
    figure = Figure((2.1 * across, 1.6 * down), dpi=100)
    for i, j in enumerate(shown):
        left, name = (i % across + 0.08) / across, schema[j]["name"]
        axes = figure.add_axes((left, 1 - (i // across + 0.82) / down, 0.84 / across, 0.62 / down))
        title = textwrap.shorten(name, 30, placeholder="…") or name[:30]
        axes.set_title(title, fontsize=8, parse_math=False, pad=2)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(labelsize=7)
        axes.set_yticks([])
        yield axes, j


def bars(axes: Any, x: NDArray[Any], real: NDArray[Any], column: dict[str, Any]) -> None:
    names = [*map(str, column.get("values", [False, True])), "(missing)"]
    made, counts = (
        np.bincount(np.nan_to_num(v, nan=len(names) - 1).astype(int), minlength=len(names))
        for v in (x.round().clip(0, len(names) - 2), real)
    )
    top = [i for i in np.argsort(-counts)[:MAX_BARS] if counts[i] >= CROWD]
    places = -np.arange(len(top))
    axes.barh(places, counts[top] / len(real), color=GREY)
    axes.plot(made[top] / len(x), places, "|", color=BLUE, mew=2)
    for place, i in zip(places, top, strict=True):
        axes.text(0, place, f" {names[i][:24]}", fontsize=6, va="center", parse_math=False)
    axes.locator_params("x", nbins=3)


def histogram(axes: Any, x: NDArray[Any], real: NDArray[Any], column: dict[str, Any]) -> None:
    """Over the bulk of the generated values, with those beyond it in the outer bins."""
    x, real = (v[~np.isnan(v)] for v in (x, real))
    if column["kind"] == "date":
        x, real = (1970 + v / 31_556_952 for v in (x, real))
    if not (len(x) and len(real)):
        return
    low, high = np.quantile(x, [0.005, 0.995], method="nearest")
    count = int(min(30, max(len(real) // 25, 6)))
    edges = np.histogram_bin_edges([low, high], count)
    if column["kind"] == "integer":
        step = (high - low) // count + 1
        edges = np.arange(low - 0.5, high + step, step)
    made, counts = (np.histogram(v.clip(low, high), edges)[0] for v in (x, real))
    axes.stairs(counts * (counts >= CROWD) / len(real), edges, fill=True, color=GREY)
    axes.stairs(made / len(x), edges, color=BLUE, lw=1.2)
    axes.locator_params("x", nbins=3)


def world_map(x: NDArray[Any], real: NDArray[Any], records: bool) -> bytes:
    """Of (longitude, latitude) in degrees."""
    axes = new_axes(9, 4.7, (0.05, 0.06, 0.98, 0.98))
    x, real = (np.stack([(v[:, 0] + 180) % 360 - 180, v[:, 1]], 1) for v in (x, real))
    axes.set(
        xlim=(-180, 180), ylim=(-90, 90), xticks=range(-180, 181, 60), yticks=range(-90, 91, 30)
    )
    if records:
        axes.plot(*real.T, ".", color=GREY, ms=3)
    axes.plot(*x.T, ".", color=BLUE, ms=1.5)
    if not records:
        contours(axes, real)
    return to_png(axes)
