"""Setting a stage up for Lightning: its module, its batches and its Trainer."""

import logging
import math
import os
import shutil
import warnings
from functools import partial
from typing import Any

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.strategies import DDPStrategy

from rectiflow.data.pairs import PairSource
from rectiflow.errors import require
from rectiflow.flows import Grid, Times, VelocityModel
from rectiflow.flows.needs import SCORE, check
from rectiflow.networks import MLP
from rectiflow.runs.assembly import stage_facts, stage_objective, uses_bfloat16
from rectiflow.runs.stages import Stage
from rectiflow.training.batches import Batches, block_steps
from rectiflow.training.graphs import CUDAGraph, Replayed
from rectiflow.training.module import FlowMatching
from rectiflow.training.optimizers import is_fused_adamw, learning_rate_factor
from rectiflow.training.tape import Tape
from rectiflow.training.workspace import Workspace
from rectiflow.training.world import World

# Above this, a point's own x1 takes all the posterior weight at nearly every time.
MAX_POSTERIOR_DIMENSION = 16
# Where compiling repays the wait for it. On a CPU it saves passes over memory, so the measure is
# parameters × values per batch × steps. On a GPU it saves launches, so the measure is steps.
WORTH_COMPILING = {"cpu": 3e15, "cuda": 20_000}
# An MLP's parameters × batch size, on a CPU: where threads begin to repay their waits for each
# other, and where arithmetic outweighs the overhead that a tape saves.
WORTH_THREADS, PAST_TAPING = 1e7, 4e7


def new_module(workspace: Workspace, stage: Stage, model: VelocityModel) -> FlowMatching:
    run, config, device = workspace.run, workspace.run.config, workspace.world.device
    bfloat16 = uses_bfloat16(config.trainer.precision, workspace.data.shape, device)
    scale = 1 if stage.number == 1 else config.reflow.lr_scale
    warmup, decay = config.lr_schedule.warmup, config.lr_schedule.decay
    module = FlowMatching(
        model.to(device),
        stage_objective(run, stage),
        partial(run.build, config.optimizer, offer={"bfloat16": bfloat16}),
        lambda step: scale * learning_rate_factor(step, stage.steps, warmup, decay),
        config.ema,
        config.trainer.clip,
        bfloat16,
    )
    if should_compile(workspace, stage, module):
        module.loss = torch.compile(module.loss, dynamic=False)
    elif device.type == "cpu" and type(model.network) is MLP and not bfloat16:
        work = sum(weight.numel() for weight in module.weights) * config.batch_size
        module.single_threaded = work < WORTH_THREADS
        if work < PAST_TAPING and can_tape(workspace, module):
            module.replay = Replayed(module.descend, module.optimizer, Tape())
    if config.trainer.get("cuda_graph"):
        require(
            device.type == "cuda"
            and workspace.world.size == 1
            and is_fused_adamw(module.optimizer),
            "trainer.cuda_graph=true needs one GPU and optimizer=adamw.",
        )
        module.replay = Replayed(module.descend, module.optimizer, CUDAGraph())
    return module.to(device)


def should_compile(workspace: Workspace, stage: Stage, module: FlowMatching) -> bool:
    config, device = workspace.run.config, workspace.world.device
    compiler = shutil.which(os.environ.get("CXX", "g++"))
    if config.trainer.compile != "auto":
        require(compiler or not config.trainer.compile, "trainer.compile=true needs g++ or $CXX.")
        return bool(config.trainer.compile)
    parameters = sum(weight.numel() for weight in module.weights)
    values = config.batch_size * math.prod(workspace.data.shape)
    work = stage.steps * (parameters * values if device.type == "cpu" else 1)
    return bool(compiler and not module.objective.averages and work > WORTH_COMPILING[device.type])


def can_tape(workspace: Workspace, module: FlowMatching) -> bool:
    """A replay calls no Python, so neither DDP nor code of the user's may take part in the step."""
    callbacks = [node["_target_"] for node in workspace.run.config.callbacks.values() if node]
    ours = all(name.startswith("rectiflow.") for name in [*callbacks, module.objective.__module__])
    return ours and workspace.world.size == 1 and is_fused_adamw(module.optimizer)


def new_batches(
    workspace: Workspace, stage: Stage, model: VelocityModel, pairs: PairSource
) -> Batches:
    run, config, shape = workspace.run, workspace.run.config, workspace.data.shape
    first, facts = stage.number == 1, stage_facts(workspace.card, stage)
    times: Times = run.build(config.time if first else config.reflow.time or config.time)
    posterior = config.posterior_targets
    if posterior == "auto":
        posterior = facts >= {*SCORE} and math.prod(shape) <= MAX_POSTERIOR_DIMENSION
    elif posterior and first:
        check("posterior_targets=true", SCORE, facts)
    return Batches(
        name=(config.seed, "train", stage.number),
        pairs=pairs,
        model=model,
        times=Grid(stage.jumps) if stage.jumps else times,
        objective=stage_objective(run, stage),
        world=workspace.world,
        drawn_on=workspace.pair_device if first else workspace.world.device,
        batch_size=config.batch_size,
        steps=stage.steps,
        block_steps=block_steps(config.batch_size, shape, workspace.coupling.pool if first else 1),
        accumulate=config.trainer.accumulate,
        label_dropout=config.label_dropout,
        posterior_targets=first and posterior,
    )


def new_trainer(world: World, callbacks: list[Callback]) -> Trainer:
    """A Trainer that runs the loop and DDP, and leaves logging and saving to the Keeper."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")  # From torch's own jvp.
    # Naming the environment stops Lightning from acting on SLURM's variables by itself.
    placement: dict[str, Any] = {"devices": 1, "plugins": [LightningEnvironment()]}
    if world.size > 1:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        placement = {
            "devices": devices,
            "num_nodes": world.size // devices,
            "strategy": DDPStrategy(
                cluster_environment=TorchElasticEnvironment(), broadcast_buffers=False
            ),
        }
    return Trainer(
        accelerator=world.device.type,
        callbacks=callbacks,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        benchmark=world.device.type == "cuda",
        **placement,
    )
