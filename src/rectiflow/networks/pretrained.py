"""An unconditional diffusers model, read as a flow on the linear path.

Diffusion step k holds y = a x1 + b ε, with a² + b² = 1. Dividing by a + b gives the linear path's
x_t at t = a / (a + b). Its estimate of ε, of x1 or of a ε − b x1 is then one of our predictions.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rectiflow.errors import Refused, require
from rectiflow.extras import extra
from rectiflow.flows import (
    DataPrediction,
    Interpolant,
    Linear,
    NoisePrediction,
    Path,
    Prediction,
    VelocityPrediction,
)
from rectiflow.flows.schedulers import per_sample

# An error in the estimated noise is multiplied by 1/t, so earlier steps than this are not used.
EARLIEST_NOISE_TIME = 0.006


class Pretrained(nn.Module, ABC):
    """A network that comes trained, from independent normal noise, on inputs of unit spread.

    Given its `blueprint` again, the constructor builds it without fetching any weights.
    """

    blueprint: dict[str, Any]
    preconditioned = False

    @abstractmethod
    def prediction(self, path: Path, chosen: Prediction, as_trained: bool) -> Prediction:
        """How its output is read, in round 1 (`as_trained`) or later. It may refuse the choices."""


class Diffusers(Pretrained):
    """`name` is a Hugging Face model or a local folder, for images of `shape` (C, H, W)."""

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
        self.blueprint, config = blueprint, self.unet.config
        self.built_with = {"shape": shape, "name": name, "blueprint": blueprint}
        size = config.sample_size
        native = [config.in_channels, *([size, size] if isinstance(size, int) else size)]
        require(
            native == [*shape],
            f"{name} makes images of shape {native}, and the data has {[*shape]}. Choose data that"
            " matches, or set data.size and data.channels.",
        )
        require(
            config.out_channels == config.in_channels
            and self.unet.class_embedding is None
            and config.time_embedding_type == "positional",
            f"{name} takes a class, predicts a variance, or has no sinusoidal time: choose a plain"
            " unconditional model.",
        )
        signal, self.predicts = read_scheduler(diffusers, name, blueprint["steps"])
        a, b = signal.sqrt(), (1 - signal).sqrt()
        times = (a / (a + b)).float()
        if self.predicts == "epsilon":
            times = times[times >= blueprint["earliest"]]
        self.register_buffer("times", times, persistent=False)
        self.first_time, self.last_time = float(times[0]), float(times[-1])
        self.to(memory_format=torch.channels_last)

    def prediction(self, path: Path, chosen: Prediction, as_trained: bool) -> Prediction:
        require(
            type(path) is Interpolant and type(path.scheduler) is Linear and not path.sigma,
            "A diffusers model is read on path=interpolant scheduler=linear: leave those as they"
            " are, and choose sampling_scheduler to sample under another scheduler.",
        )
        if not isinstance(chosen, NoisePrediction):
            raise Refused(
                "A diffusers model's scheduler says what it predicts: leave prediction out."
            )
        # As trained, a pole is capped only at the model's own first or last step.
        if self.predicts == "epsilon":
            return NoisePrediction(1 / self.first_time) if as_trained else chosen
        if self.predicts == "sample":
            return DataPrediction(1 / (1 - self.last_time) if as_trained else chosen.max_gain)
        return VelocityPrediction()

    def forward(self, y: Tensor, t: Tensor) -> Tensor:
        """y is x_t scaled to the spread that it would have for data of unit variance."""
        i = torch.searchsorted(self.times, t.contiguous()).clamp(1, len(self.times) - 1)
        share = ((t - self.times[i - 1]) / (self.times[i] - self.times[i - 1])).clamp(0, 1)
        # Before its first step the model is read at that step, so y must be scaled for it too.
        read = t.clamp(min=self.first_time)
        y = y * per_sample(torch.hypot(t, 1 - t) / torch.hypot(read, 1 - read), y)
        y = y.contiguous(memory_format=torch.channels_last)
        output: Tensor = self.unet(y, len(self.times) - i - share).sample
        return -output if self.predicts == "v_prediction" else output


def read_scheduler(diffusers: Any, name: str, config: dict[str, Any]) -> tuple[Tensor, str]:
    """a² at each step from the noisiest, and what the model predicts, as diffusers reads them."""
    title = str(config.get("_class_name"))
    kind = getattr(diffusers, title, None)
    known = isinstance(kind, type) and issubclass(kind, diffusers.SchedulerMixin)
    scheduler: Any = kind.from_config(config) if known else None  # type: ignore[union-attr]
    require(
        hasattr(scheduler, "alphas_cumprod")
        and not scheduler.config.get("use_flow_sigmas")
        and scheduler.config.get("timestep_type", "discrete") == "discrete",
        f"{name} uses {title}, which is not a diffusion over a table of betas. Flow-matching and"
        " variance-exploding models are not read: choose a DDPM-style one.",
    )
    predicts = scheduler.config.get("prediction_type", "epsilon")
    require(
        predicts in ("epsilon", "sample", "v_prediction"),
        f"{name} has prediction_type {predicts}: choose epsilon, sample or v_prediction.",
    )
    return scheduler.alphas_cumprod.double().flip(0), predicts


def read_pipeline(diffusers: Any, name: str) -> tuple[Any, dict[str, Any]]:
    """Pipelines keep their parts either at the top or in subfolders."""
    for unet, scheduler in [("unet", "scheduler"), (None, None)]:
        try:
            steps = diffusers.DDPMScheduler.load_config(name, subfolder=scheduler)
            model = diffusers.UNet2DModel.from_pretrained(
                name, subfolder=unet, low_cpu_mem_usage=False
            )
        except OSError, ValueError:
            continue
        config = {key: value for key, value in model.config.items() if key[0] != "_"}
        return model.train(), {
            "unet": config,
            "steps": dict(steps),
            "earliest": EARLIEST_NOISE_TIME,
        }
    raise Refused(
        f"Could not load the diffusers model {name}. Check network.name and the network connection,"
        " or give a local folder."
    )
