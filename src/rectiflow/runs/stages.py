"""The stages of a run, as plain data: round 1, the reflow rounds, and an optional distillation."""

from dataclasses import dataclass, field
from typing import Any

from rectiflow.config.parts import Part
from rectiflow.config.schema import Settings

STRAIGHT = {"_target_": "rectiflow.flows.Interpolant"}, {"_target_": "rectiflow.flows.Linear"}


@dataclass(frozen=True, kw_only=True)
class Stage:
    number: int
    steps: int | None  # None where only the time budget ends it.
    path: Part
    scheduler: Part
    time: Part
    objective: Part
    objective_offer: Part = field(default_factory=dict)  # Settings that it may or may not take.
    lr_scale: float = 1.0
    pairs: int = 0  # How many the stage before makes for it.
    taught: bool = False  # Whether its objective consults round 1 as it trains, on real data.
    held_guidance: float = 1.0  # What those pairs hold.
    distilled_steps: int | None = None

    @property
    def name(self) -> str:
        return "distilled" if self.distilled_steps else f"round_{self.number}"

    @property
    def title(self) -> str:
        return self.name.replace("_", " ")


def stages(settings: Settings) -> list[Stage]:
    reflow, distill = settings.reflow, settings.distill
    found = [
        Stage(
            number=1,
            steps=settings.steps,
            path=settings.path,
            scheduler=settings.scheduler,
            time=settings.time,
            objective=settings.objective,
        )
    ]

    def add(**own: Any) -> None:
        """Every later stage follows the straight line, whatever round 1 used."""
        shared: Part = {"lr_scale": reflow.lr_scale, "held_guidance": reflow.guidance}
        path, scheduler = STRAIGHT
        found.append(Stage(number=len(found) + 1, path=path, scheduler=scheduler, **shared | own))

    for _ in range(reflow.rounds - 1):
        add(
            steps=reflow.steps,
            pairs=reflow.pairs,
            time=reflow.time or settings.time,
            objective=reflow.objective or settings.objective,
            objective_offer={"huber": reflow.huber},
        )
    if distill.objective == "matching":
        add(
            steps=distill.steps,
            time={"_target_": "rectiflow.flows.Uniform"},
            objective=distill.matching,
            objective_offer={"k": distill.k},
            taught=True,
            distilled_steps=distill.k,
        )
    elif distill.k:
        add(
            steps=distill.steps,
            pairs=distill.pairs,
            time={"_target_": "rectiflow.flows.Grid", "k": distill.k},
            objective={"_target_": f"rectiflow.flows.{'Robust' if distill.robust else 'CFM'}"},
            objective_offer={"huber": distill.huber},
            distilled_steps=distill.k,
        )
    return found
