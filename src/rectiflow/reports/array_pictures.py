"""PNG pictures of series, fields and volumes, in the user's units."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rectiflow.reports.pictures import BLUE, GREY, new_axes, to_png

SHOWN, CHANNELS = 4, 4


def array_picture(samples: NDArray[Any]) -> bytes:
    """The first few of shape (n, C, ...), with a row for each channel. A volume is cut in half."""
    from matplotlib.figure import Figure

    x = samples[:SHOWN, :CHANNELS]
    while x.ndim > 4:
        x = x[:, :, x.shape[2] // 2]
    figure = Figure((1.7 * len(x) + 0.8, 1.45 * x.shape[1] + 0.3), dpi=110, layout="constrained")
    rows = figure.subplots(x.shape[1], len(x), sharex=True, sharey="row", squeeze=False)
    for c, row in enumerate(rows):
        row[0].set_ylabel(f"Channel {c}", fontsize=8)
        for axes, values in zip(row, x[:, c], strict=True):
            axes.tick_params(labelsize=7)
            if values.ndim == 1:
                axes.plot(values, color=BLUE, lw=1)
            else:
                shown = axes.imshow(values, vmin=x[:, c].min(), vmax=x[:, c].max(), aspect="auto")
        if x.ndim == 4:
            figure.colorbar(shown, ax=row).ax.tick_params(labelsize=7)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def spectrum_picture(made: NDArray[Any], real: NDArray[Any], frequencies: NDArray[Any]) -> bytes:
    """Powers of shape (C, bands)."""
    axes = new_axes(3.8, 3.2, (0.2, 0.15, 0.98, 0.96))
    for powers, colour, width in [(real, GREY, 3), (made, BLUE, 1)]:
        axes.plot(frequencies, np.log10(powers[:CHANNELS].T + 1e-300), color=colour, lw=width)
    axes.set_xlabel("Cycles per sample", fontsize=8)
    axes.set_ylabel("log₁₀ power", fontsize=8)
    return to_png(axes)
