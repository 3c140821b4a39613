"""What a part may need from the rest of a run. Each value is the reason and the fix."""

from collections.abc import Collection
from enum import Enum

from rectiflow.errors import require


class Need(Enum):
    NORMAL_SOURCE = "noise as the source: use source=normal"
    INDEPENDENT_PAIRS = (
        "noise drawn independently of the data: use round 1 of a run with coupling=independent"
    )
    VELOCITY = "a velocity at every time, which a distilled model lacks: choose an earlier round"
    FLAT = "flat space, with no categories, gaps, places or angles: choose another part"
    CONTINUOUS = (
        "points that move without jumps, and categories and gaps are filled by random jumps: sample"
        " in fewer steps of euler or midpoint instead, or choose numeric data.columns"
    )


ODE = (Need.VELOCITY, Need.CONTINUOUS)
LIKELIHOOD = (*ODE, Need.NORMAL_SOURCE)
SCORE = (Need.FLAT, Need.NORMAL_SOURCE, Need.INDEPENDENT_PAIRS)


def check(what: str, needs: Collection[Need], facts: Collection[Need]) -> None:
    for need in needs:
        require(need in facts, f"{what} needs {need.value}.")
