"""The traits of a trained model."""

from dataclasses import dataclass

from rectiflow.errors import Refused, require, require_number
from rectiflow.flows.conditions import Condition
from rectiflow.flows.needs import Need, check
from rectiflow.flows.samplers import Euler, Sampler


@dataclass(frozen=True)
class Traits:
    """What training made of a model, and so what may be asked of it."""

    normal_source: bool = True  # Whether it starts from its space's own noise.
    independent_pairs: bool = True
    distilled_steps: int | None = None  # The k of a model distilled to k Euler steps.
    held_guidance: float = 1.0  # What its teacher was guided by, which is in the weights.
    flat: bool = True
    continuous: bool = True

    @property
    def facts(self) -> frozenset[Need]:
        holds = {
            Need.NORMAL_SOURCE: self.normal_source,
            Need.INDEPENDENT_PAIRS: self.independent_pairs,
            Need.VELOCITY: not self.distilled_steps,
            Need.FLAT: self.flat,
            Need.CONTINUOUS: self.continuous,
        }
        return frozenset(need for need in holds if holds[need])

    @property
    def guidance_is_fixed(self) -> bool:
        return bool(self.distilled_steps) or self.held_guidance != 1

    def guidance_left(self, asked: float, blank: Condition | None) -> float:
        """The guidance to apply when sampling. Asking for 1 takes the weights as they are."""
        require_number("guidance", asked, 0)
        if asked in (1, self.held_guidance):
            return 1.0
        require(
            not self.guidance_is_fixed,
            f"This stage's weights hold guidance {self.held_guidance:g}, and take no other: leave"
            " guidance out, choose round=1, or train with another reflow.guidance.",
        )
        require(
            blank,
            "Guidance needs a model trained with conditional=true or data.condition, and with"
            " label_dropout above 0.",
        )
        return asked

    def check_sampler(self, sampler: Sampler) -> None:
        k = self.distilled_steps
        if k is None:
            check(f"The {type(sampler).__name__} sampler", sampler.needs, self.facts)
        elif not (isinstance(sampler, Euler) and (sampler.steps, sampler.warp) == (k, 1)):
            raise Refused(
                f"This model is distilled to {k} uniform Euler step(s), and no other sampler has a"
                " meaning for it: leave the sampler out, or choose an earlier round."
            )
