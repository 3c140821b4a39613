"""The learned velocity v(x, t): a network, read through a prediction.

With m = α μ1 + β μ0 the mean of x_t and r its spread,

    v(x, t) = m' + skip · (x − m) + gain · F((x − m) / r, t).
"""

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

    def forward(self, x: Tensor, t: Tensor, bfloat16: bool = False, **condition: Tensor) -> Tensor:
        s = self.path.gaussian_form(per_sample(t, x))
        (mean0, mean1), (sigma0, sigma1) = self.mean.unbind(), self.spread.unbind()
        x = x - s.alpha * mean1 - s.beta * mean0
        scaled = x * ((s.alpha * sigma1) ** 2 + (s.beta * sigma0) ** 2).rsqrt()
        # Only the network runs in bfloat16: time and the solver's state never do.
        with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16):
            output: Tensor = self.network(scaled, t, **condition)
        skip, gain = self.prediction(s, sigma0, sigma1)
        return s.d_alpha * mean1 + s.d_beta * mean0 + skip * x + gain * output
