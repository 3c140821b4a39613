"""An unconditional diffusers model, read as a flow on the linear path.

Diffusion step k holds y = a x1 + b ε, with a² + b² = 1. Dividing by a + b gives the linear path's
x_t at t = a / (a + b). The network's estimate of ε is then an ordinary noise prediction.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rectiflow.errors import Refused, require
from rectiflow.extras import extra
from rectiflow.flows.schedulers import per_sample


class Diffusers(nn.Module):
    """`name` is a Hugging Face model or a local folder.

    Given a `blueprint`, the model is built from that alone, without its pretrained weights.
    """

    times: Tensor

    def __init__(
        self, shape: Sequence[int], name: str, blueprint: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        diffusers = extra("diffusers", "pretrained")
        if blueprint:
            self.unet = diffusers.UNet2DModel.from_config(blueprint["unet"])
        else:
            self.unet, blueprint = read_pipeline(diffusers, name)
        self.blueprint = blueprint
        config, scheduler = (
            self.unet.config,
            diffusers.DDPMScheduler.from_config(blueprint["steps"]),
        )
        size = config.sample_size
        native = [config.in_channels, *([size, size] if isinstance(size, int) else size)]
        require(
            native == [*shape],
            f"{name} makes images of shape {native}, and the data has {[*shape]}. Choose data that"
            " matches, or set data.size and data.channels.",
        )
        require(
            scheduler.config.prediction_type == "epsilon"
            and config.out_channels == config.in_channels
            and self.unet.class_embedding is None,
            f"{name} is not an unconditional model that predicts the noise: choose one that is.",
        )
        signal = scheduler.alphas_cumprod.double().flip(0)
        a, b = signal.sqrt(), (1 - signal).sqrt()
        self.register_buffer("times", (a / (a + b)).float(), persistent=False)
        self.first_time = float(self.times[0])
        self.to(memory_format=torch.channels_last)

    def forward(self, y: Tensor, t: Tensor) -> Tensor:
        """y is x_t scaled to the spread that it would have for data of unit variance."""
        i = torch.searchsorted(self.times, t.contiguous()).clamp(1, len(self.times) - 1)
        share = ((t - self.times[i - 1]) / (self.times[i] - self.times[i - 1])).clamp(0, 1)
        # Before its first step the model is read at that step, so y must be scaled for it too.
        read = t.clamp(min=self.first_time)
        y = y * per_sample(torch.hypot(t, 1 - t) / torch.hypot(read, 1 - read), y)
        y = y.contiguous(memory_format=torch.channels_last)
        noise: Tensor = self.unet(y, len(self.times) - i - share).sample
        return noise


def read_pipeline(diffusers: Any, name: str) -> tuple[Any, dict[str, Any]]:
    """Pipelines keep their parts either at the top or in subfolders."""
    for unet, scheduler in [("unet", "scheduler"), (None, None)]:
        try:
            steps = diffusers.DDPMScheduler.load_config(name, subfolder=scheduler)
            model = diffusers.UNet2DModel.from_pretrained(
                name, subfolder=unet, low_cpu_mem_usage=False
            )
        except (OSError, ValueError):
            continue
        config = {key: value for key, value in model.config.items() if key[0] != "_"}
        return model.train(), {"unet": config, "steps": dict(steps)}
    raise Refused(
        f"Could not load the diffusers model {name}. Check network.name and the network connection,"
        " or give a local folder."
    )
