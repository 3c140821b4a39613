"""How straight a flow is, along its own trajectories Z_t (Liu et al., arXiv 2209.03003).

    path energy     PE = E ∫ ‖v(Z_t, t)‖² dt
    transport cost  C  = E ‖Z1 − Z0‖²
    straightness    S  = E ∫ ‖(Z1 − Z0) − v(Z_t, t)‖² dt = PE − C

Norms sum over dimensions. S = 0 exactly when one Euler step solves the flow.
"""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from rectiflow.flows.fields import Field
from rectiflow.flows.precision import wide
from rectiflow.flows.samplers import Midpoint


class Geometry(NamedTuple):
    """One value per trajectory."""

    straightness: Tensor
    transport_cost: Tensor
    path_energy: Tensor


def straightness(field: Field, x0: Tensor, steps: int = 50) -> Geometry:
    """Follow x0 of shape (n, ...) for `steps` midpoint steps, whose chords are its velocities."""
    # float64, because S is a small difference of large numbers once a flow is straight.
    states = (wide(x.flatten(1)) for x in Midpoint(steps).trajectory(field, x0))
    chord = energy = wide(x0.new_zeros(()))
    for before, after in pairwise(states):
        chord = chord + (after - before)
        energy = energy + steps * (after - before).square().sum(1)
    cost = chord.square().sum(1)
    return Geometry(energy - cost, cost, energy)
