"""One field through several snapshots of a population."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from rectiflow.errors import require
from rectiflow.flows.paths import Path
from rectiflow.flows.spaces import Reading
from rectiflow.flows.spec import DataSpec


class Clock:
    """The user's time τ(t), a smooth rising curve on which the snapshots are evenly spaced in t.

    So each interval gets the same share of training and of a solver's steps, however short it is.
    """

    def __init__(self, times: Sequence[float]) -> None:
        from scipy.interpolate import CubicHermiteSpline

        self.times = np.array(times, float)
        rates = np.pad(np.diff(self.times) * (len(times) - 1), 1, "edge")
        slopes = 2 / (1 / rates[:-1] + 1 / rates[1:])  # A harmonic mean keeps it rising.
        self.curve = CubicHermiteSpline(np.linspace(0, 1, len(times)), self.times, slopes)

    def model_time(self, time: Any) -> Any:
        first, last, time = self.times[0], self.times[-1], np.asarray(time, float)
        inside = np.all((first <= time) & (time <= last))
        require(inside, f"Times must lie within the snapshots', from {first:g} to {last:g}.")
        t = np.full(time.shape, 0.5)
        for k in range(2, 50):
            t = t + np.sign(time - self.curve(t)) / 2**k
        return t


class Spline(Path):
    """Through snapshots, the curve of least acceleration: a natural cubic spline in their time."""


class Stops(NamedTuple):
    """For each of n paths, a point of each of k snapshots: shape (n, k, d)."""

    points: Tensor
    clock: Clock

    def at(self, path: Path, t: Tensor, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """x_t and dx/dt. Any path but the spline joins each point to the next."""
        points, clock, last = self.points, self.clock, self.points.shape[1] - 1
        time, rate = (clock.curve(t.double().cpu().numpy(), order) for order in (0, 1))
        if isinstance(path, Spline):
            from scipy.interpolate import CubicSpline

            basis = CubicSpline(clock.times, np.eye(last + 1), bc_type="natural")
            weights = np.stack([basis(time), basis(time, 1) * rate[:, None]], 1)
            x, v = (torch.from_numpy(weights).to(points) @ points).unbind(1)
            return x, v
        k = (clock.times.searchsorted(time, "right") - 1).clip(0, last - 1)
        length, rows = np.diff(clock.times)[k], torch.arange(len(t))
        share, pace = torch.tensor(np.stack([time - clock.times[k], rate]) / length).to(points)
        x, v = path(points[rows, k], points[rows, k + 1], share.clamp(0, 1), generator)
        return x, v * pace[:, None]


def track_of(data: DataSpec, path: Path) -> Tensor:
    """On a fine grid of t: the snapshots' mean m, its velocity, and their spread, side by side."""
    means, t = torch.tensor(data.snapshot_means), torch.linspace(0, 1, 64 * len(data.times) - 63)
    stops = Stops(means.expand(len(t), -1, -1), Clock(data.times))
    spreads = np.interp(t, np.linspace(0, 1, len(means)), data.snapshot_spreads)
    centre = stops.at(path if isinstance(path, Spline) else Path(), t, None)
    return torch.cat([*centre, torch.from_numpy(spreads).float()[:, None]], 1)


def read_along(track: Tensor, x: Tensor, t: Tensor) -> Reading:
    """v = m' + gain · F((x − m) / spread, t), so that F need only learn how the cloud deforms."""
    place = t.clamp(0, 1) * (len(track) - 1)
    i = place.long().clamp(max=len(track) - 2)
    mean, drift, spread = track[i].lerp(track[i + 1], (place - i)[:, None]).split(x.shape[1], 1)
    return (x - mean) / spread, lambda output: drift + len(track) / 128 * spread * output
