"""Which weights a stage ends with, and the early ones that guide them."""

import math
from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import Tensor

# Held-out loss has turned once it stands this far above its best, at this many checks in a row.
RISE, PATIENCE = 0.02, 3
DRIFT = 0.3  # The same for a distance between sets, which is noisier.
EARLY = 1 / 8
LEARNT = 100  # Steps. Weights from before lack even the mean, and guiding by them would shift it.


def averaged_weights(module: Any) -> dict[str, Tensor]:
    weights = module.average.network.state_dict()
    return {name: weight.to("cpu", copy=True) for name, weight in weights.items()}


class KeepEarly(Callback):
    """Holds the averaged weights from an eighth of the way through, and no sooner than `LEARNT`."""

    def __init__(self) -> None:
        self.step = 0
        self.weights: dict[str, Tensor] = {}

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if not self.weights and module.progress >= EARLY and trainer.global_step >= LEARNT:
            self.step, self.weights = trainer.global_step, averaged_weights(module)

    def guides(self, step: int) -> bool:
        """Whether they can guide the weights of that step."""
        return 0 < self.step <= step / 6

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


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
        if pooled := module.objective.pooled:  # Both are then of training points.
            loss = (loss + train_loss) / 2
        if loss < self.loss:
            self.loss, self.train_loss, self.step = loss, train_loss, trainer.global_step
            self.weights = averaged_weights(module)
        if pooled:  # A student that has drifted may yet come back.
            self.rises = int(not loss <= (1 + DRIFT) * self.loss)
            return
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
