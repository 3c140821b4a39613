"""Which weights a stage ends with."""

import math
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import Tensor

# Held-out loss has turned once it stands this far above its best, at this many checks in a row.
RISE, PATIENCE = 0.02, 3


class KeepBest(Callback):
    """Holds the averaged weights with the lowest `val/loss`.

    With `auto`, they count only if the model has since overfitted, and then training stops: its
    held-out loss has clearly risen while that on training rows has fallen. Noise moves both alike.
    """

    def __init__(self, auto: bool) -> None:
        self.auto, self.step, self.rises = auto, 0, 0
        self.loss = self.train_loss = math.inf
        self.weights: dict[str, Tensor] = {}

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        loss, train_loss = (
            float(trainer.callback_metrics[k]) for k in ("val/loss", "val/train_loss")
        )
        if loss < self.loss:
            self.loss, self.train_loss, self.step = loss, train_loss, trainer.global_step
            weights = module.average.network.state_dict()
            self.weights = {name: weight.to("cpu", copy=True) for name, weight in weights.items()}
        risen = loss > (1 + RISE) * self.loss and train_loss < self.train_loss
        self.rises = self.rises + 1 if risen else 0
        trainer.should_stop |= self.auto and self.rises >= PATIENCE

    @property
    def preferred(self) -> bool:
        """Whether the stage should end with these weights, and not its last."""
        return bool(self.weights) and (self.rises > 0 or not self.auto)

    def state_dict(self) -> dict[str, Any]:
        return {k: vars(self)[k] for k in ("step", "rises", "loss", "train_loss", "weights")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
