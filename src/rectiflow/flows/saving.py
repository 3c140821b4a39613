"""A flow alone, as flow.json and weights.safetensors. Its parts are written as Hydra configs."""

from __future__ import annotations

import json
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.torch import save
from torch import Tensor, nn

from rectiflow.errors import Refused, require
from rectiflow.files import write
from rectiflow.flows.codecs import name_of
from rectiflow.flows.sources import FiniteSource, Withheld
from rectiflow.flows.spec import DataSpec

if TYPE_CHECKING:
    from rectiflow.flows.flow import Flow

FORMAT = 2


def weights_file(weights: dict[str, Tensor]) -> bytes:
    """Copies, because safetensors refuses tied weights."""
    return save({name: w.detach().cpu().contiguous().clone() for name, w in weights.items()})


def describe(part: Any) -> Any:
    """The config that builds the part again, from its `built_with` or else its attributes."""
    if isinstance(part, dict):
        return {key: describe(value) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [*map(describe, part)]
    if part is None or isinstance(part, str | int | float):
        return part
    settings = getattr(part, "built_with", None)
    if settings is None:
        named = signature(type(part)).parameters.values()
        settings = {
            p.name: getattr(part, p.name) for p in named if p.kind == p.POSITIONAL_OR_KEYWORD
        }
    elif not isinstance(part, nn.Module):  # A sampler's steps, say, may have been changed since.
        now = {name: getattr(part, name, None) for name in settings}
        settings = settings | {k: v for k, v in now.items() if isinstance(v, int | float)}
    return {"_target_": name_of(type(part)), **describe(settings)}


def shared(end: DataSpec) -> dict[str, Any]:
    return replace(end, codec=end.codec.shared()).state()


def save_flow(flow: Flow, folder: Path) -> None:
    empty = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    require(empty, f"{folder} is in use: name a new folder.")
    model = flow.model
    parts = {name: getattr(model, name) for name in ("path", "prediction", "space", "conditioning")}
    parts["conditioning"] = None if flow.data.given else model.conditioning  # It is in the data.
    parts |= {"interval": flow.interval}
    parts |= {"sampler": flow.sampler, "sampling_path": flow.sampling_path, "traits": flow.traits}
    parts["source"] = Withheld() if isinstance(flow.source, FiniteSource) else flow.source
    # A network that was built by hand can only be given again by its user.
    network: nn.Module | None = model.network if hasattr(model.network, "built_with") else None
    try:
        content = {
            "format": FORMAT,
            "parts": describe(parts | {"network": network}),
            "data": shared(flow.data),
            "source_data": flow.source_data and shared(flow.source_data),
            "averages": model.averages,
            "bfloat16": model.autocast,
            "guidance": flow.guidance,
            "autoguidance": flow.autoguidance,
            "lead": model.lead,
        }
        text = json.dumps(content, indent=1)
    except (AttributeError, TypeError, ValueError) as error:
        raise Refused(
            f"A part cannot be saved ({error}). Keep its constructor's arguments as plain"
            " attributes of the same names."
        ) from error
    write(folder / "weights.safetensors", weights_file(model.network.state_dict()))
    if flow.autoguidance != 1 and model.early:
        write(folder / "early.safetensors", weights_file(model.early.state_dict()))
    write(folder / "flow.json", text)
