"""A stage's module, from its settings, and what must hold before it can train."""

import math
import os
import shutil
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import torch
from torch import nn

from rectiflow.errors import Refused, require
from rectiflow.flows import Flow, VelocityModel
from rectiflow.flows.needs import SCORE, check
from rectiflow.flows.randomness import seeded
from rectiflow.limits import require_memory
from rectiflow.runs.assembly import load_flow, read_tensors, stage_objective
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.module import FlowMatching
from rectiflow.training.optimizers import LearningRate
from rectiflow.training.world import World

# Where compiling repays the wait for it. On a CPU it saves passes over memory, so the measure is
# parameters × values per batch × steps. On a GPU it saves launches, so the measure is steps.
WORTH_COMPILING = {"cpu": 3e15, "cuda": 20_000}


def first_weights(run: Run, stage: Stage, model: VelocityModel) -> None:
    """From the stage before, or from `init_from`. MeanFlow's extra input may come and go."""
    if stage.number > 1:
        file = run.file("weights.safetensors", run.stages[stage.number - 2])
    elif run.settings.init_from:
        file = run.file("initial.safetensors")
    else:
        return
    weights, own = read_tensors(file), model.network.state_dict()
    for name in [*own, *weights]:
        fits = name in own and name in weights and own[name].shape == weights[name].shape
        # Only round 1 can be given another network, and a later one may gain any weight for spans.
        if not (fits or "span" in name or stage.number > 1):
            raise Refused(
                f"The init_from run's network differs at {name}. Leave network as it was."
            )
    model.network.load_state_dict(weights, strict=False)


def teacher_of(run: Run, stage: Stage, earlier: Stage, device: torch.device) -> Flow:
    """Real data does not invert to noise under guidance, so pairs that hold some go without."""
    teacher = load_flow(run, earlier, device)
    auto = 1.0 if stage.pairs and run.settings.reflow.real_share else teacher.autoguidance
    return replace(teacher, sampling_path=None, guidance=stage.held_guidance, autoguidance=auto)


def new_module(run: Run, stage: Stage, flow: Flow) -> FlowMatching:
    settings, bfloat16 = run.settings, flow.model.autocast
    objective = stage_objective(run, stage)
    if stage.taught:
        with seeded(settings.seed, "objective", stage.number):
            objective.learn_from(teacher_of(run, stage, run.stages[0], flow.device), flow)
    module = FlowMatching.around(
        flow,
        time=run.build(stage.time),
        objective=objective,
        optimizer=partial(run.build, settings.optimizer, offer={"bfloat16": bfloat16}),
        lr_schedule=LearningRate(
            settings.lr_schedule.warmup, settings.lr_schedule.decay, stage.lr_scale
        ),
    )
    if should_compile(run, stage, flow):
        torch.compiler.reset()  # torch gives up on code that it has compiled for eight networks.
        mode = "reduce-overhead" if settings.trainer.cuda_graph else None
        module.loss = torch.compile(module.loss, dynamic=False, mode=mode)  # type: ignore[method-assign]
    return module


def parameters(flow: Flow) -> int:
    return sum(weight.numel() for weight in flow.model.parameters())


def should_compile(run: Run, stage: Stage, flow: Flow) -> bool:
    trainer, kind = run.settings.trainer, flow.device.type
    tool, able = "g++ or $CXX", bool(shutil.which(os.environ.get("CXX", "g++")))
    if kind == "cuda":
        tool = f"{tool}, Triton, and a GPU of capability 7 or more"
        able &= bool(find_spec("triton")) and torch.cuda.get_device_capability(flow.device)[0] >= 7
    require(
        kind == "cuda" or not trainer.cuda_graph, "trainer.cuda_graph=true needs one GPU or more."
    )
    if stage.taught:  # torch compiles no gradient penalty.
        return False
    if trainer.compile != "auto" or trainer.cuda_graph:
        require(
            trainer.compile or not trainer.cuda_graph, "trainer.cuda_graph needs trainer.compile."
        )
        require(able or not trainer.compile, f"Compiling needs {tool}.")
        return bool(trainer.compile)
    values = run.settings.batch_size * math.prod(flow.shape)
    work = (stage.steps or 0) * (parameters(flow) * values if kind == "cpu" else 1)
    return bool(able and not flow.model.averages and work > WORTH_COMPILING.get(kind, math.inf))


def uses_posterior(run: Run, stage: Stage, flow: Flow) -> bool:
    wanted = run.settings.posterior_targets
    if wanted is True and stage.number == 1:
        check("posterior_targets=true", SCORE, flow.traits.facts)
        require(not flow.data.given, "With data.condition, leave posterior_targets out.")
    return flow.posterior_helps if wanted == "auto" else bool(wanted) and stage.number == 1


def check_size(run: Run, flow: Flow, world: World) -> None:
    settings, cuda = run.settings, flow.device.type == "cuda"
    parts = world.size * settings.trainer.accumulate
    require(
        settings.batch_size >= parts,
        f"batch_size is global, and must be at least processes × accumulate = {parts}.",
    )
    if "strategy" not in settings.trainer.others:
        available = torch.cuda.mem_get_info(flow.device)[1] if cuda else None
        require_memory("Training", 20 * parameters(flow), "Choose a smaller network.", available)
    values = settings.batch_size // world.size * math.prod(flow.shape)
    require_memory("A batch", 40 * values, "Lower batch_size.")
    synced = cuda and settings.trainer.accumulate == 1
    require(
        parts == 1 or synced or not has_batch_norm(flow.model),
        "Batch norm would see only a part of each batch, which changes the result. Use another"
        " norm, or trainer.accumulate=1 and, on a CPU, trainer.devices=1.",
    )


def has_batch_norm(model: nn.Module) -> bool:
    kinds = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm
    return any(isinstance(layer, kinds) for layer in model.modules())
