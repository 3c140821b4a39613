"""The learned velocity v(x, t): a network, preconditioned and read through a prediction.

With m = α μ1 + β μ0 the mean of x_t and r its spread,

    v(x, t) = m' + skip · (x − m) + gain · F((x − m) / r, t).
"""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from rectiflow.errors import Refused
from rectiflow.flows.conditions import Conditioning
from rectiflow.flows.paths import Interpolant, Path
from rectiflow.flows.predictions import Prediction, VelocityPrediction
from rectiflow.flows.schedulers import per_sample
from rectiflow.flows.spaces import EUCLIDEAN, Space
from rectiflow.flows.spec import DataSpec


class VelocityModel(nn.Module):
    """Source and data are taken to be standard until `precondition` says otherwise.

    Args:
        network: maps x of shape (n, ...), t of shape (n,) and the condition to x's shape.
        averages: whether the network takes MeanFlow's `span`.
        bfloat16: whether the network, and nothing else, runs under bfloat16 autocast.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        network: nn.Module,
        path: Path | None = None,
        prediction: Prediction | None = None,
        space: Space | None = None,
        conditioning: Conditioning | None = None,
        averages: bool = False,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.path, self.space = network, path or Interpolant(), space or EUCLIDEAN
        self.prediction = prediction or VelocityPrediction()
        self.conditioning = conditioning or Conditioning()
        self.averages, self.autocast = averages, bfloat16
        self.register_buffer("mean", torch.zeros(2), persistent=False)
        self.register_buffer("spread", torch.ones(2), persistent=False)

    def precondition(self, data: DataSpec, source: DataSpec | None) -> None:
        """Take the moments of both ends. Some pretrained networks must keep the standard ones."""
        if getattr(self.network, "preconditioned", True):
            mean0, spread0 = (source.mean, source.spread) if source else (0.0, 1.0)
            means = torch.broadcast_tensors(torch.tensor(mean0), torch.tensor(data.mean))
            self.mean = torch.stack(means).to(self.mean)
            self.spread = self.spread.new_tensor([spread0, data.spread])

    def forward(
        self, x: Tensor, t: Tensor, bfloat16: bool | None = None, **condition: Tensor
    ) -> Tensor:
        """v, shaped like x of shape (n, ...), for t of shape (n,)."""
        s = self.path.gaussian_form(per_sample(t, x))
        (mean0, mean1), (sigma0, sigma1) = self.mean.unbind(), self.spread.unbind()
        centred = x.addcmul(s.alpha, mean1, value=-1).addcmul(s.beta, mean0, value=-1)
        skip, gain = self.prediction(s, sigma0, sigma1)
        scaled = centred * ((s.alpha * sigma1).square() + (s.beta * sigma0).square()).rsqrt()
        mixed = self.autocast if bfloat16 is None else bfloat16
        with torch.autocast(x.device.type, torch.bfloat16) if mixed else nullcontext():
            output = self.network(scaled, t, **condition)
        if not isinstance(output, Tensor) or output.shape != x.shape:
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise Refused(f"The network must return x's shape, {tuple(x.shape)}, and not {found}.")
        base = (skip * centred).addcmul(s.d_alpha, mean1).addcmul(s.d_beta, mean0)
        return base.addcmul(gain, output)
