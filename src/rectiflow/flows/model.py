"""The learned velocity v(x, t): a network, preconditioned and read through a prediction.

With m = α μ1 + β μ0 the mean of x_t and r its spread,

    v(x, t) = m' + skip · (x − m) + gain · F((x − m) / r, t).

A wide table has its own r, skip and gain along each of its principal axes. A network narrower than
the table could not otherwise pass the noise through, to cancel it.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from rectiflow.errors import Refused
from rectiflow.flows.conditions import Conditioning
from rectiflow.flows.paths import Interpolant, Path
from rectiflow.flows.predictions import Prediction, VelocityPrediction
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.snapshots import read_along, track_of
from rectiflow.flows.spaces import EUCLIDEAN, Reading, Space
from rectiflow.flows.spec import DataSpec


class VelocityModel(nn.Module):
    """Source and data are taken to be standard until `precondition` says otherwise.

    Args:
        network: maps x of shape (n, ...), t of shape (n,) and the condition to x's shape.
        averages: whether the network takes MeanFlow's `span`.
        bfloat16: whether the network, and nothing else, runs under bfloat16 autocast.
        lead: a one-step generator reads its noise as a point of this time, and jumps to the data.
    """

    early: nn.Module | None  # The network as it was early in training, for autoguidance.
    mean: Tensor
    spread: Tensor
    axes: Tensor | None
    axis_spreads: Tensor
    track: Tensor | None  # Through snapshots, it takes the place of the others.

    def __init__(
        self,
        network: nn.Module,
        path: Path | None = None,
        prediction: Prediction | None = None,
        space: Space | None = None,
        conditioning: Conditioning | None = None,
        averages: bool = False,
        bfloat16: bool = False,
        lead: float = 0.0,
    ) -> None:
        super().__init__()
        self.network, self.path, self.space = network, path or Interpolant(), space or EUCLIDEAN
        self.prediction = prediction or VelocityPrediction()
        self.conditioning = conditioning or Conditioning()
        self.averages, self.autocast, self.lead, self.early = averages, bfloat16, lead, None
        self.register_buffer("mean", torch.zeros(2), persistent=False)
        self.register_buffer("spread", torch.ones(2), persistent=False)
        self.register_buffer("axes", None, persistent=False)
        self.register_buffer("track", None, persistent=False)
        self.register_buffer("axis_spreads", torch.ones(0), persistent=False)

    def precondition(self, data: DataSpec, source: DataSpec | None) -> None:
        """Take the moments of both ends. Some pretrained networks must keep the standard ones."""
        if getattr(self.network, "preconditioned", True):
            mean0, spread0 = (source.mean, source.spread) if source else (0.0, 1.0)
            means = torch.broadcast_tensors(torch.tensor(mean0), torch.tensor(data.mean))
            self.mean = torch.stack(means).to(self.mean)
            self.spread = self.spread.new_tensor([spread0, data.spread])
            self.axes = self.spread.new_tensor(data.axes) if data.axes else None
            self.axis_spreads = self.spread.new_tensor(data.axis_spreads)
            self.track = track_of(data, self.path).to(self.mean) if data.times else None

    @property
    def data_spread(self) -> Tensor:
        """The data's root mean square about its mean, over all directions."""
        if self.axes is None:
            return self.spread[1]
        beyond = self.axis_spreads.square() - self.spread[1] ** 2
        return (self.spread[1] ** 2 + beyond.sum() / self.axes.shape[1]).sqrt()

    def remember(self, weights: dict[str, Tensor]) -> None:
        self.early = copy.deepcopy(self.network)
        self.early.load_state_dict(weights)

    def forward(
        self,
        x: Tensor,
        t: Tensor,
        bfloat16: bool | None = None,
        autoguidance: float = 1.0,
        **condition: Tensor,
    ) -> Tensor:
        """v, shaped like x of shape (n, ...), for t of shape (n,). Tokens get logits instead.

        With `autoguidance` w, F is F₀ + w (F − F₀) for the `early` F₀, which makes the same errors
        more strongly. Karras et al., arXiv 2406.02507.
        """
        field = partial(self.velocity, t + self.lead if self.lead else t, bfloat16, autoguidance)
        return self.conditioning.velocity(
            partial(self.jump, field) if self.lead else field, x, condition
        )

    def jump(self, field: Callable[..., Tensor], x: Tensor, /, **condition: Tensor) -> Tensor:
        """A pretrained network would keep any noise beyond the path's, so it gets none."""
        t, signal = self.lead, self.data_spread * getattr(self.network, "preconditioned", True)
        y = t * self.mean[1] + ((t * signal) ** 2 + (1 - t) ** 2).sqrt() * x
        return y + (1 - t) * field(y, **condition) - x

    def velocity(
        self, t: Tensor, bfloat16: bool | None, weight: float, x: Tensor, /, **condition: Tensor
    ) -> Tensor:
        shown, finish = self.space.read(x, lambda flat: self.read_flat(flat, t))
        mixed = self.autocast if bfloat16 is None else bfloat16
        with torch.autocast(x.device.type, torch.bfloat16) if mixed else nullcontext():
            output = self.network(shown, t, **condition)
            if weight != 1 and self.early is not None:
                output = self.early(shown, t, **condition).to(x).lerp(output.to(x), weight)
        shape = (x.shape[0], *self.space.network_shapes(x.shape[1:])[1])
        if not isinstance(output, Tensor) or output.shape != shape:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise Refused(f"The network must return the shape {shape}, and not {found}.")
        return finish(output)

    def read_flat(self, x: Tensor, t: Tensor) -> Reading:
        if self.track is not None:
            return read_along(self.track, x, t)
        s = self.path.gaussian_form(per_sample(t, x))
        (mean0, mean1), (sigma0, sigma1) = self.mean.unbind(), self.spread.unbind()
        centred = x.addcmul(s.alpha, mean1, value=-1).addcmul(s.beta, mean0, value=-1)
        if self.axes is not None:
            sigma1 = torch.cat([sigma1[None], self.axis_spreads])
        skip, gain = self.prediction(s, sigma0, sigma1)
        shrink = ((s.alpha * sigma1).square() + (s.beta * sigma0).square()).rsqrt()
        base = self.scaled(centred, skip).addcmul(s.d_alpha, mean1).addcmul(s.d_beta, mean0)
        return self.scaled(centred, shrink), lambda output: base + self.scaled(output, gain)

    def scaled(self, y: Tensor, factors: Tensor) -> Tensor:
        """With principal axes, the first factor is for all other directions."""
        if self.axes is None or factors.shape[1] == 1:
            return factors * y
        rest, own = factors[:, :1], factors[:, 1:]
        return rest * y + ((own - rest) * (y.to(rest) @ self.axes.T)) @ self.axes
