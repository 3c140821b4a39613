"""Flow matching and rectified flow on Hydra and Lightning."""

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rectiflow.flows import Flow

__all__ = ["load"]


def load(
    run: str | PathLike[str],
    round: int | str | None = None,
    device: str = "cpu",
    trust: bool = False,
) -> "Flow":
    """The trained flow of a run folder: by default its last stage, else a round or "distilled".

    A run that uses parts from outside rectiflow loads only with `trust`, which imports them.
    """
    from rectiflow.runs.assembly import load_flow
    from rectiflow.runs.folder import Run

    opened = Run.open(run, trust)
    return load_flow(opened, opened.trained_stage(round), device)
