"""The stages of a run: round 1, the reflow rounds, and an optional distillation."""

from dataclasses import dataclass

from omegaconf import DictConfig


@dataclass(frozen=True)
class Stage:
    number: int
    steps: int
    first_step: int  # On the step axis that runs through all stages.
    pairs: int = 0
    jumps: int | None = None  # The k of distillation to k steps.

    @property
    def name(self) -> str:
        return "distilled" if self.jumps else f"round_{self.number}"

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")


def stages(config: DictConfig) -> list[Stage]:
    found = [Stage(1, config.steps, 0)]

    def add(settings: DictConfig, jumps: int | None = None) -> None:
        first_step = found[-1].first_step + found[-1].steps
        found.append(Stage(len(found) + 1, settings.steps, first_step, settings.pairs, jumps))

    for _ in range(config.reflow.rounds - 1):
        add(config.reflow)
    if config.distill.k:
        add(config.distill, config.distill.k)
    return found
