"""Starting a run: `rectiflow.train`, and what the command line shares with it."""

from __future__ import annotations

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from rectiflow.api.overrides import under
from rectiflow.config.job import typed_keys
from rectiflow.errors import Failed, Refused, require
from rectiflow.files import read_json, reading, write, write_json
from rectiflow.launch import slurm
from rectiflow.launch.job import execute
from rectiflow.launch.processes import is_leader, started_outside
from rectiflow.runs.folder import Run
from rectiflow.runs.migrations import migrate_specs
from rectiflow.runs.stages import Stage
from rectiflow.runs.trust import require_free, require_own_parts
from rectiflow.training.stopping import STOP, Stopped

if TYPE_CHECKING:
    from rectiflow.flows import Flow

INHERITED = ("network", "prediction", "space", "conditional", "conditioning", "path", "scheduler")


def train(
    data: Any = None,
    *overrides: str,
    source: Any = None,
    out: str | PathLike[str] | None = None,
    config_dir: str | PathLike[str] | None = None,
) -> Flow:
    """Train, reflow and evaluate as `rectiflow train` does, and return the last stage's flow.

    Args:
        data: a DataFrame, an array or tensor of shape (n, ...), a torch Dataset, a
            LightningDataModule, the path of a file or folder, or a name such as "moons".
        overrides: as on the command line, such as "steps=2000".
        source: where the flow starts, of the same kinds. The default is noise.
        out: the run folder, by default a new one under runs/. It is the flow's `run`.
        config_dir: a folder of your own parts.
    """
    from rectiflow.api.in_memory import overrides_for
    from rectiflow.runs.assembly import load_flow

    require(
        not started_outside(), "Under torchrun or srun, use `rectiflow train` or your own Trainer."
    )
    require(all(isinstance(text, str) for text in overrides), 'Write overrides as "KEY=VALUE".')
    if isinstance(data, str) and "=" in data and not Path(data).exists():
        data, overrides = None, (data, *overrides)
    require("hydra.run.dir" not in typed_keys([*overrides]), "Name the run's folder with out=.")
    texts = [*overrides_for("data", data), *overrides_for("source", source), *overrides]
    job, path = composed(texts, config_dir and os.path.abspath(config_dir)), [*sys.path]
    folder = Path(out or Path("runs", folder_name(texts))).expanduser()
    try:
        with slurm.requeueing():
            if not (slurm.restarts() and (folder / "config.yaml").exists()):
                create(folder, job)
            require_same_command(run := Run.open(folder, trust=True), job["overrides"])
            start(run)
        return load_flow(run, run.trained_stage())
    except Stopped as stop:
        if stop.signal == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    finally:
        STOP.signal, sys.path[:] = 0, path


def composed(overrides: list[str], config_dir: Any) -> dict[str, Any]:
    command = [sys.executable, "-m", "rectiflow.config.job"]
    order, env = (
        json.dumps([overrides, config_dir]),
        os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    done = subprocess.run(command, input=order, capture_output=True, text=True, env=env)
    if done.returncode:
        raise Failed(f"The config could not be composed:\n{done.stderr}")
    job: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    require("refused" not in job, job.get("refused", ""))
    return job


def folder_name(arguments: list[str]) -> str:
    """Unique, except that a SLURM batch job finds its own folder again when it is requeued."""
    if "SLURM_JOB_ID" in os.environ and not sys.stdout.isatty():
        mark = sha256(repr(arguments).encode()).hexdigest()[:6]
        name = f"slurm-{os.environ['SLURM_JOB_ID']}-{mark}"
        if slurm.restarts() or not Path("runs", name).exists():
            return name
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"


def require_same_command(run: Run, overrides: list[str]) -> None:
    require(
        run.results["overrides"][: len(overrides)] == overrides,
        f"{run.path} holds a run with other settings. Resume that run by itself.",
    )


def create(folder: Path, job: dict[str, Any], **identity: Any) -> Run:
    """A new run folder. It gets its own copy of what `init_from` names, which may then go."""
    job, config = dict(job), DictConfig(job["config"])
    del job["config"]
    require_free(folder, Run(folder, config).inputs, "The run")
    if not config.get("init_from"):
        return Run.create(folder, config, **job, **identity)
    parent, stage = initial_stage(Path(config.init_from))
    typed, choices = typed_keys(job["overrides"]), parent.results["choices"]
    # Later stages follow the straight line, which is also the default.
    for key in {*INHERITED[: -2 if stage.number > 1 else None]} - typed:
        require_own_parts(OmegaConf.to_container(parent.config)[key])  # type: ignore[index,call-overload]
        changes = {name: OmegaConf.select(config, name) for name in typed if under(name, [key])}
        for name, value in {key: parent.config[key], **changes}.items():
            OmegaConf.update(config, name, value, merge=False)
        job["choices"] = job["choices"] | ({key: choices[key]} if key in choices else {})
    with reading(file := parent.file("weights.safetensors", stage)):
        weights, specs = file.read_bytes(), read_json(parent.file("data.json"))
    run = Run.create(folder, config, **job, **identity)
    write(run.file("initial.safetensors"), weights)
    write_json(run.file("initial.json"), migrate_specs(specs, parent.config))
    return run


def initial_stage(path: Path) -> tuple[Run, Stage]:
    """Of a run, its last trained round; or the stage whose own folder this is."""
    if (path / "weights.safetensors").exists() and (path.parent / "config.yaml").exists():
        return (run := Run.open(path.parent)), run.trained_stage(path.name)
    stage = (run := Run.open(path)).trained_stage()
    return run, run.stages[stage.number - 2] if stage.distilled_steps else stage


def start(run: Run) -> None:
    """Execute a new run. One that is refused leaves nothing behind."""
    try:
        execute(run)
    except Refused:
        if is_leader() and not run.file("data.json").exists():
            run.discard()
        raise
