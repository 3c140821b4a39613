"""metrics.csv, which is always written, on one step axis through all of a run's stages."""

import csv
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from rectiflow.files import reading, write
from rectiflow.progress import note
from rectiflow.runs.folder import Run

HEADER = ["step", "round", "metric", "value"]


@runtime_checkable
class Tracker(Protocol):
    """A service that follows a whole job, where a Lightning logger follows one stage."""

    def start(self, run: Run) -> None: ...

    def log(
        self, step: int, round: int, values: dict[str, float], pictures: list[Path]
    ) -> None: ...

    def finish(self, run: Run, exit_code: int) -> None: ...


def forgive(logger: Any, *methods: str) -> None:
    """A logger's failure must never cost training, so it is reported once and passed over."""
    failures: list[Exception] = []

    def guarded(method: Callable[..., None]) -> Callable[..., None]:
        @wraps(method)
        def call(*arguments: Any, **keywords: Any) -> None:
            try:
                method(*arguments, **keywords)
            except Exception as error:
                if not failures:
                    note(
                        f"{type(logger).__name__} failed ({error!r}). metrics.csv has every value."
                    )
                failures[:] = [error]

        return call

    for name in methods:
        setattr(logger, name, guarded(getattr(logger, name)))


def as_csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class RunLog(Logger):
    """One row per value, passed on to the tracker. Without a file, it writes nothing."""

    name = version = ""

    def __init__(self, file: Path | None, tracker: Tracker | None) -> None:
        self.file, self.tracker, self.round = file, tracker, 1
        self.step: Callable[[], int] = int

    @property
    def experiment(self) -> Any:
        """The W&B run, as Lightning's own logger would give it."""
        return getattr(self.tracker, "remote", None)

    def follow(self, round: int, step: Callable[[], int]) -> None:
        """Go on from here. What a killed run logged later is dropped, and will be logged again."""
        self.round, self.step = round, step
        if self.file:
            with reading(self.file):
                # A last line without its newline was cut short.
                text = self.file.read_text("utf-8") if self.file.exists() else ""
                kept = [
                    row
                    for row in csv.reader(text.split("\n")[1:-1])
                    if int(row[1]) < round
                    or (int(row[0]) <= step() and not row[2].startswith("round/"))
                ]
            write(self.file, as_csv([HEADER, *kept]))

    def log_metrics(
        self,
        metrics: Mapping[str, float],
        step: int | None = None,
        pictures: list[Path] | None = None,
    ) -> None:
        """Lightning's `step` starts again in each stage, so the run's own is used."""
        values = {k if "/" in k else f"train/{k}": v for k, v in metrics.items() if k != "epoch"}
        if self.file and (values or pictures):
            rows = [[self.step(), self.round, name, f"{v:.8g}"] for name, v in values.items()]
            with self.file.open("a", encoding="utf-8") as file:
                file.write(as_csv(rows))
            if self.tracker:
                self.tracker.log(self.step(), self.round, values, pictures or [])

    def log_hyperparams(self, params: Any, *arguments: Any, **keywords: Any) -> None:
        """The run folder has the config."""


@dataclass(eq=False)
class Follow(Callback):
    """Puts the run's log at the step that training starts from, and adds the learning rate."""

    run_log: RunLog
    round: int
    first: int

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.run_log.follow(self.round, lambda: self.first + trainer.global_step)

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        step = trainer.global_step + 1
        if step % trainer.log_every_n_steps == 0 or step == trainer.max_steps:
            module.log("train/lr", optimizer.param_groups[0]["lr"])


def log_to(
    loggers: list[Logger], values: dict[str, float], step: int, pictures: list[Path]
) -> None:
    for logger in loggers:
        if isinstance(logger, RunLog):
            logger.log_metrics(values, step, pictures)
        else:
            logger.log_metrics(values, step)
