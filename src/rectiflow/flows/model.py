"""The learned velocity v(x, t): a network, read through a prediction.

With m = α μ1 + β μ0 the mean of x_t and r its spread,

    v(x, t) = m' + skip · (x − m) + gain · F((x − m) / r, t).
"""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from rectiflow.flows.paths import Path
from rectiflow.flows.predictions import Prediction
from rectiflow.flows.schedulers import per_sample


class VelocityModel(nn.Module):
    """`mean` and `spread` stack the source's and the data's; by default both are standard."""

    mean: Tensor
    spread: Tensor

    def __init__(
        self,
        network: nn.Module,
        path: Path,
        prediction: Prediction,
        mean: Tensor | None = None,
        spread: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.network, self.path, self.prediction = network, path, prediction
        self.register_buffer("mean", torch.zeros(2) if mean is None else mean, persistent=False)
        self.register_buffer(
            "spread", torch.ones(2) if spread is None else spread, persistent=False
        )

    def frame(self, x: Tensor, t: Tensor) -> dict[str, Tensor]:
        """The network's input, and the base and gain in v = base + gain · F.

        None depends on the weights, so training works them out for many steps at once.
        """
        s = self.path.gaussian_form(per_sample(t, x))
        (mean0, mean1), (sigma0, sigma1) = self.mean.unbind(), self.spread.unbind()
        x = x - (s.alpha * mean1 + s.beta * mean0)
        skip, gain = self.prediction(s, sigma0, sigma1)
        return {
            "scaled": x * ((s.alpha * sigma1) ** 2 + (s.beta * sigma0) ** 2).rsqrt(),
            "base": s.d_alpha * mean1 + s.d_beta * mean0 + skip * x,
            "gain": gain,
        }

    def forward(self, x: Tensor, t: Tensor, bfloat16: bool = False, **condition: Tensor) -> Tensor:
        """`condition` holds the label and span for the network, and may hold the frame."""
        if "scaled" not in condition:
            condition |= self.frame(x, t)
        scaled, base, gain = condition.pop("scaled"), condition.pop("base"), condition.pop("gain")
        # Only the network runs in bfloat16: time and the solver's state never do.
        with torch.autocast(x.device.type, torch.bfloat16) if bfloat16 else nullcontext():
            output = self.network(scaled, t, **condition)
        return torch.addcmul(base, gain, output)
