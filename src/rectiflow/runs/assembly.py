"""Putting a stage's parts together into a model and a flow."""

import math
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from rectiflow.data.points import Points
from rectiflow.errors import require
from rectiflow.files import read_json
from rectiflow.flows import (
    CFM,
    Euler,
    Flow,
    Interpolant,
    Need,
    NoisePrediction,
    Normal,
    Path,
    Robust,
    VelocityModel,
)
from rectiflow.flows.flow import Source
from rectiflow.flows.needs import SCORE, check
from rectiflow.flows.randomness import seed_of
from rectiflow.flows.units import Units
from rectiflow.networks import Diffusers
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage

# data.json: what Dataset.describe says of the data and the source, and the facts of round 1.
Card = dict[str, Any]


def stage_path(run: Run, stage: Stage) -> Path:
    """Every stage after the first follows the straight line, whatever round 1 used."""
    if stage.number > 1:
        return Interpolant()
    path: Path = run.build(run.config.path, scheduler=run.build(run.config.scheduler))
    return path


def stage_objective(run: Run, stage: Stage) -> CFM:
    config = run.config
    if stage.jumps:
        return Robust() if config.distill.get("robust") else CFM(config.distill.huber)
    if stage.number == 1:
        objective: CFM = run.build(config.objective)
    else:
        offer = {"huber": config.reflow.huber}
        objective = run.build(config.reflow.objective or config.objective, offer=offer)
    return objective


def stage_facts(card: Card, stage: Stage) -> frozenset[Need]:
    holds = {
        Need.NORMAL_SOURCE: card["source"] is None,
        Need.INDEPENDENT_PAIRS: card["independent"] and stage.number == 1,
        Need.VELOCITY: not stage.jumps,
    }
    return frozenset(need for need in holds if holds[need])


def new_network(run: Run, stage: Stage, card: Card) -> nn.Module:
    config = run.config
    given = {
        "classes": len(card["data"]["classes"]) if config.conditional else 0,
        "spans": stage_objective(run, stage).averages,
        "blueprint": card.get("blueprint"),
    }
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed_of(config.seed, "weights"))
        # A network is asked only for what this run uses, so a user's own need not support more.
        used = {name: value for name, value in given.items() if value}
        network: nn.Module = run.build(
            config.network, offer={"shape": card["data"]["shape"]}, **used
        )
    return network


def new_model(run: Run, stage: Stage, card: Card) -> VelocityModel:
    network, path = new_network(run, stage, card), stage_path(run, stage)
    prediction = run.build(run.config.prediction)
    if isinstance(network, Diffusers):
        require(
            isinstance(prediction, NoisePrediction), "A diffusers model needs prediction=noise."
        )
        if stage.number == 1:  # As pretrained, the pole is capped only at the model's first step.
            prediction = NoisePrediction(1 / network.first_time)
        return VelocityModel(network, path, prediction)
    data, source = card["data"], card["source"] or {"mean": 0.0, "spread": 1.0}
    means = torch.broadcast_tensors(torch.tensor(source["mean"]), torch.tensor(data["mean"]))
    spread = torch.tensor([source["spread"], data["spread"]])
    return VelocityModel(network, path, prediction, torch.stack(means), spread)


def uses_bfloat16(precision: str, shape: list[int], device: torch.device) -> bool:
    """`auto` means image networks on hardware with bfloat16 instructions. Elsewhere it loses."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return len(shape) == 3 and torch.cuda.get_device_capability(device)[0] >= 8
    return len(shape) == 3 and torch.cpu._is_avx512_bf16_supported()


def assemble(run: Run, stage: Stage, card: Card, model: VelocityModel, source: Source) -> Flow:
    config, data, facts = run.config, card["data"], stage_facts(card, stage)
    sampling_path = None
    if config.sampling_scheduler:
        check("A change of scheduler", SCORE, facts)
        sampling_path = Interpolant(run.build(config.sampling_scheduler))
    offer = {"path": sampling_path or model.path}
    flow = Flow(
        model=model,
        shape=data["shape"],
        source=source,
        sampler=Euler(stage.jumps) if stage.jumps else run.build(config.sampler, offer=offer),
        facts=facts,
        units=Units(**data["units"]),
        source_units=Units(**card["source"]["units"]) if card["source"] else Units(),
        classes=data["classes"] if config.conditional else {},
        guidance=config.guidance,
        unconditional=config.label_dropout > 0,
        averages=stage_objective(run, stage).averages,
        jumps=stage.jumps,
        sampling_path=sampling_path,
        bfloat16=uses_bfloat16(config.trainer.precision, data["shape"], model.mean.device),
        batch_size=config.evaluation.batch_size or default_batch(data["shape"], model),
    )
    require(
        not (sampling_path and flow.averages), "A MeanFlow model keeps its scheduler: leave it out."
    )
    flow.check_sampler(flow.sampler)
    flow.check_guidance(flow.guidance)
    return flow


def default_batch(shape: list[int], model: VelocityModel) -> int:
    """A processor is fastest on a large image network when the activations fit in its cache."""
    work = sum(weight.numel() for weight in model.parameters()) * math.prod(shape)
    return 32 if len(shape) == 3 and work > 4e9 and model.mean.is_cpu else 2**31


def stored_source(run: Run, card: Card) -> Source:
    if card["source"] is None:
        return Normal(card["data"]["shape"])
    if run.file("source.safetensors").exists():
        return Points(load_file(run.file("source.safetensors"))["points"])
    generated: Source = run.build(run.config.source)
    return generated


def load_flow(run: Run, stage: Stage, device: torch.device | str = "cpu") -> Flow:
    """A finished stage's averaged weights, from the run folder alone."""
    card = read_json(run.file("data.json"))
    model = new_model(run, stage, card)
    model.network.load_state_dict(load_file(run.file("weights.safetensors", stage)))
    model.to(device).eval().requires_grad_(False)
    return assemble(run, stage, card, model, stored_source(run, card))
