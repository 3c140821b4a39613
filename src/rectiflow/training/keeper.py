"""The callback that logs, evaluates, saves and stops, in that order, between blocks of steps."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from rectiflow.errors import Diverged
from rectiflow.files import replacing
from rectiflow.progress import progress
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.journal import Journal
from rectiflow.training.module import FlowMatching
from rectiflow.training.stopping import STOP
from rectiflow.training.world import World


@dataclass(eq=False)
class Keeper(Callback):
    """Saving last means that a checkpoint's step is in metrics.csv before the checkpoint exists."""

    run: Run
    stage: Stage
    module: FlowMatching
    world: World
    journal: Journal
    callbacks: dict[str, Callback]
    evaluate: Callable[[int], None]
    seconds: float = 0.0  # Training alone, without evaluation and saving.
    losses: list[Tensor] = field(default_factory=list)  # One per block since the last log.

    def restore(self) -> None:
        file = self.run.file("checkpoint.pt", self.stage)
        if not file.exists():
            return
        state = torch.load(file, "cpu", weights_only=True)
        self.module.load_state_dict(state["state_dict"])
        self.module.optimizer.load_state_dict(state["optimizer"])
        self.module.step, self.seconds = state["step"], state["seconds"]
        self.losses = [*state["losses"].to(self.world.device)]
        for name in self.callbacks.keys() & state["callbacks"].keys():
            self.callbacks[name].load_state_dict(state["callbacks"][name])

    def save(self) -> None:
        losses = self.checked_losses()
        if not torch.stack(torch._foreach_norm(self.module.weights)).isfinite().all():
            self.fail()
        if self.world.leads:
            state = {
                "step": self.module.step,
                "seconds": self.seconds,
                "state_dict": self.module.state_dict(),
                "optimizer": self.module.optimizer.state_dict(),
                "losses": losses,
                "callbacks": {name: c.state_dict() for name, c in self.callbacks.items()},
            }
            with replacing(self.run.file("checkpoint.pt", self.stage)) as file:
                try:
                    torch.save(state, file)
                except RuntimeError as error:  # torch hides a full disk behind its own error.
                    raise error.__context__ or error from None
        self.world.barrier()
        self.saved = time.perf_counter()

    def checked_losses(self) -> Tensor:
        own = torch.stack(self.losses).cpu() if self.losses else torch.zeros(0)
        losses = torch.stack(self.world.gather(own)).mean(0)
        if not losses.isfinite().all():
            self.fail()
        return losses

    def fail(self) -> None:
        kept = self.run.file("checkpoint.pt", self.stage).exists()
        raise Diverged(
            f"The loss is not finite by step {self.module.step} of {self.stage.title}."
            f"{' The last good checkpoint is kept.' if kept else ''} Use a lower optimizer.lr."
        )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        STOP.listen()  # Lightning's own handler exits without saving, or hangs under DDP.
        self.bar = progress(self.stage.title, self.stage.steps, self.module.step, "step")
        self.clock = self.saved = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        config, stage, step = self.run.config, self.stage, self.module.step
        last = step == stage.steps

        before: int = step - outputs["steps"]

        def crossed(every: int) -> bool:
            return step // every > before // every

        self.losses.append(outputs["loss"])
        self.bar.update(outputs["steps"])
        if last or crossed(config.trainer.log_every):
            loss, self.losses = float(self.checked_losses().mean()), []
            values = {name: float(value) for name, value in trainer.callback_metrics.items()}
            values |= {"loss": loss, "lr": self.module.optimizer.param_groups[0]["lr"]}
            values = {f"train/{name}": value for name, value in values.items()}
            self.journal.log(stage.first_step + step, stage.number, values)
            self.bar.set_postfix(loss=f"{loss:.4g}", refresh=False)
        self.seconds += time.perf_counter() - self.clock

        during = config.evaluation.during
        if during and not last and crossed(math.ceil(stage.steps / (during + 1))):
            self.checked_losses()
            self.evaluate(step)
        overdue = time.perf_counter() - self.saved >= config.trainer.checkpoint_seconds
        signal, due = self.world.greatest(STOP.signal, int(overdue))
        if signal or due or last:
            self.save()
        STOP.obey(signal)
        self.clock = time.perf_counter()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, _: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
