"""Lightning's Trainer, from the `trainer` settings and the processes that were started."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from hydra.utils import instantiate
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from lightning.pytorch.strategies import DDPStrategy
from torch.nn.parallel import DistributedDataParallel

from rectiflow.config.catalogue import suggestion
from rectiflow.errors import Refused, require
from rectiflow.runs.folder import Run
from rectiflow.training.checkpoints import AtomicCheckpointIO
from rectiflow.training.world import World

# The Trainer's arguments that a run sets itself, and what to use instead.
TAKEN = {
    "steps": "max_steps max_epochs min_epochs limit_train_batches overfit_batches fast_dev_run",
    "trainer.accumulate": "accumulate_grad_batches",
    "trainer.clip": "gradient_clip_val",
    "trainer.log_every": "log_every_n_steps",
    "logger": "logger barebones",
    "+callbacks.NAME": "callbacks enable_checkpointing",
    "+trainer.val_check_interval": "check_val_every_n_epoch",
    "torchrun or srun": "num_nodes",
    "batch_size": "use_distributed_sampler reload_dataloaders_every_n_epochs",
}


# No caller can avoid these. torch deprecates what Lightning's loader and its own jvp call, and
# Lightning recommends srun to every new fit on a cluster, even where the processes are running.
UPSTREAM = (
    r"`isinstance\(treespec, LeafSpec\)`",
    "`torch.jit.script` is (deprecated|not supported)",
    "The `srun` command is available",
)


class Started(LightningEnvironment):
    """Processes that exist already. It also keeps Lightning from acting on SLURM's variables."""

    def __init__(self, local_rank: int, node_rank: int) -> None:
        super().__init__()
        self.ranks = local_rank, node_rank

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self.ranks[0]

    def teardown(self) -> None:
        """The processes outlive the Trainer, and keep their variables."""

    def node_rank(self) -> int:
        return self.ranks[1]


def placement(world: World) -> dict[str, Any]:
    """Where nodes differ, or each process sees only its own GPU, each counts as a node."""
    count = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if world.size > 1 else 1
    local, index = world.rank % count, world.device.index
    regular = world.gather((count, index in (None, local))) == [(count, True)] * world.size
    devices: Any = count if regular else 1 if index is None else [index]
    count = count if regular else 1
    return {
        "accelerator": world.device.type,
        "devices": devices,
        "num_nodes": world.size // count,
        "plugins": [Started(world.rank % count, world.rank // count)],
    }


def new_trainer(run: Run, world: World, callbacks: list[Callback], **given: Any) -> Trainer:
    """The user's `+trainer.KEY=` go over what is `given`."""
    settings, known = run.settings.trainer, signature(Trainer).parameters
    for key in settings.others:
        require(key in known, f"Lightning's Trainer has no {key}.{suggestion(key, known)}")
        for instead, keys in TAKEN.items():
            require(key not in keys.split(), f"A run sets trainer.{key} itself: use {instead}.")
    run.vet(settings.others)
    others, place = instantiate(settings.others, _convert_="all"), placement(world)
    # Buffers are the same on every process, so no step need send them. Newer torch renames this.
    renamed = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
    unsynced: Any = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    strategy = others.setdefault("strategy", DDPStrategy(**unsynced) if world.size > 1 else "auto")
    require(
        not any(word in str(strategy) for word in ("spawn", "fork", "notebook")),
        "A run starts its own processes: use trainer.devices=N, with strategy=ddp or none.",
    )
    plugins = others.pop("plugins", [])
    place["plugins"] += plugins if isinstance(plugins, list) else [plugins]
    # Sharded strategies write their checkpoints in their own way.
    if not any(word in repr(strategy).lower() for word in ("fsdp", "deepspeed", "modelparallel")):
        place["plugins"].append(AtomicCheckpointIO())
    if not others.get("enable_progress_bar", True):
        callbacks = [c for c in callbacks if not isinstance(c, ProgressBar)]
    arguments = {
        "callbacks": callbacks,
        "max_epochs": -1,
        "accumulate_grad_batches": settings.accumulate,
        "gradient_clip_val": settings.clip,
        "log_every_n_steps": settings.log_every,
        "check_val_every_n_epoch": None,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks),
        "enable_model_summary": False,
        "use_distributed_sampler": False,
        "benchmark": world.device.type == "cuda" and not others.get("deterministic"),
    }
    try:
        return Trainer(**arguments | place | given | others)
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise Refused(
            f"Lightning refuses the trainer's settings: {error}".splitlines()[0]
        ) from error


@contextmanager
def contained() -> Iterator[None]:
    """Put back the global state that training changes, and leave out Lightning's tips."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels, environment = [logger.level for logger in loggers], dict(os.environ)
    benchmark, exact = torch.backends.cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
    # Lightning sets this. With no GPU, each optimiser step would then search for NVIDIA's library.
    if not torch.cuda.is_available():
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    for logger in loggers:
        logger.setLevel(max(logger.level, logging.WARNING))
    try:
        with (
            torch.random.fork_rng(
                [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            ),
            warnings.catch_warnings(),
        ):
            for message in UPSTREAM:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        torch.backends.cudnn.benchmark = benchmark
        if exact != torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(exact)
        if not grouped and torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
