from torch import Tensor

from rectiflow.flows import Schedule, Scheduler


class Smoothstep(Scheduler):
    """α = t + ease · (3t² − 2t³ − t), β = 1 − α: slow at both ends."""

    def __init__(self, ease: float = 0.5) -> None:
        self.ease = ease

    def __call__(self, t: Tensor) -> Schedule:
        alpha = t + self.ease * (3 * t**2 - 2 * t**3 - t)
        d_alpha = 1 + self.ease * (6 * t * (1 - t) - 1)
        return Schedule(alpha, 1 - alpha, d_alpha, -d_alpha)
