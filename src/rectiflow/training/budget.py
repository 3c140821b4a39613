"""The clock of a stage: what its training took, and when it is over."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar

from rectiflow.progress import progress
from rectiflow.training.world import World


class Budget(Callback):
    """Counts the seconds of training, without evaluation and saving, and stops at `max_time`."""

    def __init__(self, world: World, max_time: float | None) -> None:
        self.world, self.max_time, self.seconds = world, max_time, 0.0
        self.since: float | None = None

    def start(self) -> None:
        self.since = time.perf_counter()

    def read(self) -> float:
        if self.since is not None:
            now = time.perf_counter()
            self.seconds, self.since = self.seconds + now - self.since, now
        return self.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.read()
        running, self.since = self.since, None
        yield
        self.since = running and time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, module: Any, _: Any, __: Any, i: int) -> None:
        if self.max_time and (i + 1) % trainer.accumulate_grad_batches == 0:
            # Processes that disagreed on the time would take different learning rates.
            module.time_used = (
                self.world.greatest(int(1000 * self.read()))[0] / 1000 / self.max_time
            )
        # Lightning logs and validates a last step only if it is asked to stop.
        trainer.should_stop |= module.progress == 1

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.read()
        self.since = None

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.read()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]


class Bar(ProgressBar):
    """Steps, on one line of a terminal or one line every half minute of a log file."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = title
        self.bar: Any = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        total = trainer.max_steps if trainer.max_steps > 0 else None
        self.bar = progress(self.title, total, trainer.global_step, "step")

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if self.bar is not None and self.bar.update(trainer.global_step - self.bar.n):
            self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def disable(self) -> None:
        """Only the first process shows a bar anyway."""
