"""PNG pictures of samples and trajectories."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, GREY, ORANGE = "#1f5fa8", "#c4c4c4", "#d9731a"
CROWD = 5


def image_grid(images: NDArray[np.uint8], columns: int | None = None) -> bytes:
    """Images of shape (n, channels, height, width), in rows."""
    columns = columns or math.ceil(len(images) ** 0.5)
    padded = np.pad(images, [(0, -len(images) % columns), (0, 0), (0, 0), (0, 0)])
    _, channels, height, width = padded.shape
    tiles = padded.reshape(-1, columns, channels, height, width).transpose(0, 3, 1, 4, 2)
    grid = tiles.reshape(-1, columns * width, channels)
    buffer = io.BytesIO()
    Image.fromarray(grid[..., 0] if channels == 1 else grid).save(buffer, "png")
    return buffer.getvalue()


def new_axes(width: float, height: float, margins: Sequence[float]) -> Axes:
    from matplotlib.figure import Figure

    left, bottom, right, top = margins
    axes = Figure((width, height), dpi=110).add_axes((left, bottom, right - left, top - bottom))
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def to_png(axes: Axes) -> bytes:
    buffer = io.BytesIO()
    axes.figure.figure.savefig(buffer, format="png")
    return buffer.getvalue()


def scatter(
    samples: NDArray[Any],
    data: NDArray[Any] | None = None,
    paths: NDArray[Any] | None = None,
    records: bool = False,
) -> bytes:
    """The first two coordinates of samples, over the data, with `paths` of shape (steps, n, d).

    Without `records`, only the data's density is drawn, and only where several points share it.
    """
    axes = new_axes(3.2, 3.2, (0.13, 0.09, 0.98, 0.96))
    axes.locator_params(nbins=4)
    if samples.shape[1] == 1 and paths is None:
        edges = axes.hist(samples[:, 0], 40, density=True, color=BLUE, alpha=0.6)[1]
        if data is not None:
            counts = np.histogram(data[:, 0], edges)[0]
            heights = counts * (records or counts >= CROWD) / len(data) / np.diff(edges)
            axes.stairs(heights, edges, fill=True, color=GREY, zorder=0)
        return to_png(axes)
    if paths is not None and paths.shape[2] == 1:
        axes.plot(np.linspace(0, 1, len(paths)), paths[..., 0], color=BLUE, lw=0.5)
        return to_png(axes)
    if data is not None and records:
        axes.plot(*data.T[:2], ".", color=GREY, ms=2)
    if paths is not None:
        # One line broken by NaNs draws far faster than a line for each path.
        broken = np.concatenate([paths, paths[:1] * np.nan]).swapaxes(0, 1)
        axes.plot(broken[..., 0].ravel(), broken[..., 1].ravel(), color=BLUE, lw=0.5, alpha=0.6)
        axes.plot(*paths[0].T[:2], ".", color=ORANGE, ms=2.5)
    axes.plot(*samples.T[:2], ".", color=BLUE, ms=2)
    if data is not None and not records:
        contours(axes, data[:, :2])
    return to_png(axes)


def over_snapshots(
    paths: NDArray[Any], clouds: dict[float, NDArray[Any]], names: list[str], records: bool
) -> bytes:
    """The first two coordinates of `paths`, of shape (steps, n, d), over the cloud of each time."""
    from matplotlib import colormaps

    axes = new_axes(5.6, 4.6, (0.11, 0.1, 0.84, 0.98))
    if paths.shape[2] == 1:  # Then against the snapshots' order.
        order = np.linspace(0, len(clouds) - 1, len(paths))[:, None, None]
        paths, names = np.concatenate(np.broadcast_arrays(order, paths), 2), ["Snapshot", *names]
        clouds = {t: np.insert(x, 0, k, 1) for k, (t, x) in enumerate(clouds.items())}
    axes.plot(paths[..., 0], paths[..., 1], color="black", lw=0.4, alpha=0.5)
    for k, (time, x) in enumerate(clouds.items()):
        colour = colormaps["plasma"](0.9 * k / (len(clouds) - 1))
        axes.plot(*x[: len(x) * records].T[:2], ".", color=colour, ms=2, zorder=0)
        if not records:
            contours(axes, x[:, :2], colour)
        if k % -(-len(clouds) // 12) == 0:
            axes.plot([], [], color=colour, label=f"{time:g}")
    axes.legend(title="Time", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    axes.set_xlabel(names[0], parse_math=False)
    axes.set_ylabel(names[1], parse_math=False)
    return to_png(axes)


def contours(axes: Axes, data: NDArray[Any], colour: Any = "#555555") -> None:
    """Of a smoothed count. The samples have set the limits, so those betray no record either."""
    from scipy.ndimage import gaussian_filter

    limits, blur = (axes.get_xlim(), axes.get_ylim()), 8 * len(data) ** (-1 / 6)
    counts, *edges = np.histogram2d(data[:, 0], data[:, 1], 64, limits)
    nearby = gaussian_filter(counts, blur, mode="constant") * 2 * np.pi * blur**2
    if nearby.max() > CROWD:
        levels = np.linspace(max(CROWD, 0.08 * nearby.max()), nearby.max(), 5)[:-1]
        x, y = ((e[1:] + e[:-1]) / 2 for e in edges)
        axes.contour(x, y, nearby.T, levels, colors=[colour], linewidths=0.7)
