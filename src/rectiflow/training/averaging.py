"""The exponential moving average of the weights."""

from contextlib import nullcontext
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from rectiflow.errors import require_number


class WeightAverage(Callback):
    """After each optimiser step, moves the module's `average` towards its `model`.

    The decay warms up as n / (n + 10), or a short run's average would still hold its random start.
    """

    def __init__(self, decay: float = 0.999) -> None:
        require_number("ema", decay, 0, 1)
        self.decay = decay

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.step = trainer.global_step
        self.gather = getattr(type(trainer.model), "summon_full_params", None)  # FSDP's.
        self.average: list[Any] = []

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if (step := trainer.global_step) == self.step:
            return
        decay, self.step = min(self.decay, (step - 1) / (step + 9)), step
        with self.gather(trainer.model, writeback=False) if self.gather else nullcontext():
            if self.gather or not self.average:  # Walking the modules costs more than the update.
                self.average, self.live = (
                    [*module.average.parameters()],
                    [*module.model.parameters()],
                )
                networks = module.average.network, module.model.network
                self.buffers = [*zip(*(network.buffers() for network in networks), strict=True)]
            get_ema_multi_avg_fn(decay)(self.average, self.live, None)
        for averaged, live in self.buffers:
            averaged.copy_(live.detach())
