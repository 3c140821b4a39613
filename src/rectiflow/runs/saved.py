"""Opening what `Flow.save` wrote."""

from pathlib import Path

import torch
from hydra.utils import instantiate
from safetensors.torch import load_file
from torch import nn

from rectiflow.errors import require
from rectiflow.files import read_json, reading
from rectiflow.flows import Flow, VelocityModel
from rectiflow.flows.saving import FORMAT
from rectiflow.runs.assembly import default_batch, restore_spec, uses_bfloat16, within_memory
from rectiflow.runs.trust import TRUST, require_own_parts


def load_saved(folder: Path, device: str, trust: bool, network: nn.Module | None) -> Flow:
    with reading(file := folder / "flow.json"):
        stored = read_json(file)
        require(stored["format"] <= FORMAT, f"{folder} is from a newer rectiflow: upgrade it.")
        nodes = stored["parts"] | ({"network": None} if network else {})
        require(
            network or nodes["network"],
            "This flow's network was built by hand: pass one like it, as load(folder, network=).",
        )
        if not trust:
            require_own_parts(nodes)
            require("${" not in repr(nodes), f"{file} holds an interpolation. {TRUST}")
        data, source = (restore_spec(stored[end], trust) for end in ("data", "source_data"))
        assert data
    with torch.random.fork_rng([]), within_memory():
        parts = instantiate(nodes, _convert_="all")
    inner = {name: parts.pop(name) for name in ("path", "prediction", "space", "conditioning")}
    inner["conditioning"], built = data.given or inner["conditioning"], parts.pop("network")
    parts["interval"] = tuple(parts["interval"])
    if built is not None:
        built.built_with = {k: v for k, v in nodes["network"].items() if k != "_target_"}
    bfloat16 = stored["bfloat16"] and uses_bfloat16("auto", data.shape, torch.device(device))
    model = VelocityModel(network or built, **inner, averages=stored["averages"], bfloat16=bfloat16)
    model.precondition(data, source)
    with reading(file := folder / "weights.safetensors"):
        model.network.load_state_dict(load_file(file))
    model.lead, auto = stored.get("lead", 0.0), stored.get("autoguidance", 1.0)
    if auto != 1:
        with reading(file := folder / "early.safetensors"):
            model.remember(load_file(file))
    model.to(device).eval().requires_grad_(False)
    more = {"guidance": stored["guidance"], "batch_size": default_batch(data.shape, model)}
    return Flow(model, data, source_data=source, autoguidance=auto, **parts, **more)
