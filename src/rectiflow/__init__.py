"""Flow matching and rectified flow on Hydra and Lightning."""

from __future__ import annotations

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

    from rectiflow.api.compare import compare
    from rectiflow.api.export import export
    from rectiflow.api.training import train
    from rectiflow.flows import Flow
    from rectiflow.training.averaging import WeightAverage
    from rectiflow.training.callbacks import FID, Straightness, Wasserstein
    from rectiflow.training.module import FlowMatching

__all__ = [
    "FID",
    "Flow",
    "FlowMatching",
    "Straightness",
    "Wasserstein",
    "WeightAverage",
    "compare",
    "export",
    "load",
    "train",
]

# Imported on first use, since torch and Lightning take seconds.
HOMES = {
    "train": "api.training",
    "compare": "api.compare",
    "export": "api.export",
    "Flow": "flows",
    "FlowMatching": "training.module",
    "WeightAverage": "training.averaging",
    **dict.fromkeys(["FID", "Straightness", "Wasserstein"], "training.callbacks"),
}


def __getattr__(name: str) -> Any:
    if name in ("flows", "networks"):
        return import_module(f"rectiflow.{name}")
    if name not in HOMES:
        raise AttributeError(f"module 'rectiflow' has no attribute {name!r}")
    return getattr(import_module(f"rectiflow.{HOMES[name]}"), name)


def load(
    run: str | PathLike[str],
    round: int | str | None = None,
    device: str = "cpu",
    trust: bool = False,
    network: nn.Module | None = None,
) -> Flow:
    """The trained flow of a run folder, or of a folder that `Flow.save` wrote.

    Args:
        round: a round's number, or "distilled". The default is the run's last stage.
        trust: import the parts from outside rectiflow that it uses.
        network: for a saved flow whose network was built by hand, one to take its weights.
    """
    from rectiflow.errors import require
    from rectiflow.runs.assembly import load_flow
    from rectiflow.runs.folder import Run
    from rectiflow.runs.saved import load_saved

    if ((folder := Path(run).expanduser()) / "flow.json").exists():
        require(round is None, f"{folder} holds one flow: leave round out.")
        return load_saved(folder, device, trust, network)
    require(network is None, "A run builds its own network: leave network out.")
    opened = Run.open(run, trust)
    return load_flow(opened, opened.trained_stage(round), device)
