"""Parts that do unusual things, as a user's own module would provide them."""

from pathlib import Path

import torch
from lightning.pytorch import Callback
from lightning.pytorch.strategies import FSDPStrategy
from torch.distributed.fsdp import FullyShardedDataParallel
from trouble import Small

from rectiflow.flows import CFM, Codec, Objective, Space


class Probing(CFM):
    """Notes how strongly the velocity depends on x."""

    def __call__(self, model, batch):
        moved = model(batch.x + 1, batch.t, **batch.condition)
        gap = (moved - model(batch.x, batch.t, **batch.condition)).square().mean()
        Path("penalty").write_text(str(gap.item()))
        return super().__call__(model, batch)


class Narrow(Small):
    def forward(self, x, t):
        return super().forward(x, t)[:, :1]


class Normed(Small):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        self.layers.insert(1, torch.nn.BatchNorm1d(width))


class Tied(Small):
    def __init__(self, shape, width):
        super().__init__(shape, width)
        first, second = torch.nn.Linear(width, width), torch.nn.Linear(width, width)
        second.weight = first.weight
        self.layers.insert(1, torch.nn.Sequential(first, torch.nn.Tanh(), second))


class Weighted(Objective):
    """Learns the logarithm of the error, as a weight."""

    def __init__(self):
        super().__init__()
        self.log_error = torch.nn.Parameter(torch.zeros(()))

    def forward(self, model, batch):
        error = (model(batch.x, batch.t, **batch.condition) - batch.target).square().mean()
        return error / self.log_error.exp() + self.log_error


class Logarithm(Codec):
    def fit(self, x):
        self.mean = x.log().mean(0)

    def encode(self, x):
        return x.log() - self.mean

    def decode(self, z):
        return (z + self.mean).exp()

    def log_determinant(self, x):
        return -x.log().sum(1)


class Square(Space):
    """The points of [−1, 1]², from uniform noise."""

    normal = False

    def noise(self, shape, generator):
        return 2 * torch.rand(*shape, generator=generator) - 1

    def project(self, x):
        return x.clamp(-1, 1)


def two_groups(parameters, lr):
    first, *rest = parameters
    return torch.optim.Adam([{"params": [first], "lr": lr / 10}, {"params": rest}], lr)


class ShardedOnCPU(FSDPStrategy):
    """torch's FSDP shards on a CPU once it is given that device, which Lightning leaves out."""

    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs)


class Shards(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        held = sum(weight.numel() for weight in trainer.model.parameters())
        Path(f"held_{trainer.global_rank}").write_text(str(held))
