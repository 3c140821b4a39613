"""rectiflow train"""

import json
import math
import os
import secrets
import sys
import time
import traceback
from hashlib import sha256
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rectiflow.cli.composition import drop_leftovers, run_hydra
from rectiflow.cli.exits import plain_exit
from rectiflow.cli.job import chosen_metric, execute, in_parallel, print_summary, reuse_training
from rectiflow.cli.resume import reopen
from rectiflow.cli.settings import anchor_paths
from rectiflow.cli.sweep import Sweep, conclude, continuing, job_identity
from rectiflow.errors import Diverged, Failed, Refused, require
from rectiflow.files import printable
from rectiflow.progress import note
from rectiflow.runs.folder import Busy, Run
from rectiflow.training.launch import die_with, is_leader, leaders, started_outside
from rectiflow.training.stopping import STOP, Stopped


def main(arguments: list[str]) -> None:
    os.environ["RECTIFLOW_FOLDER"] = leaders(folder_name(arguments))
    Sweep.arguments, Sweep.folder = arguments, None
    try:
        with STOP.listening(wait=True), Sweep.held:
            run_hydra(job, arguments)
        STOP.check()
    except Stopped:
        if Sweep.folder and is_leader():
            print(
                f"Continue the sweep with: rectiflow resume {printable(Sweep.folder)}",
                file=sys.stderr,
            )
        raise
    if Sweep.folder and is_leader():
        conclude(Sweep.folder)


def folder_name(arguments: list[str]) -> str:
    """Unique, except that a SLURM batch job finds its own folder again when it is requeued."""
    if "SLURM_JOB_ID" in os.environ and not sys.stdout.isatty():
        return (
            f"slurm-{os.environ['SLURM_JOB_ID']}-{sha256(repr(arguments).encode()).hexdigest()[:6]}"
        )
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(3)}"


def job(config: DictConfig) -> float:
    """Hydra's task. It is a thin parent: the work happens in `execute`."""
    with plain_exit():
        sweeping = HydraConfig.get().mode == RunMode.MULTIRUN
        return sweep_job(config) if sweeping else single_job(config)


def single_job(config: DictConfig) -> float:
    STOP.check()
    run = claim(config)
    try:
        execute(run)
    except Refused:
        if is_leader() and not run.file("data.json").exists():
            run.discard()
        raise
    if not is_leader():
        return math.nan
    print_summary(run)
    return chosen_metric(run)


def sweep_job(config: DictConfig) -> float:
    """A job that fails returns NaN, so that the others go on."""
    hydra = HydraConfig.get()
    if in_parallel():
        STOP.listen()
        die_with(os.getppid())
    identity = job_identity(Path(hydra.sweep.dir), hydra.overrides.task)
    title = f"job {hydra.job.num} ({identity['name']})"
    try:
        STOP.check()
        return attempt(claim(config, **identity), title)
    except Stopped:
        if not in_parallel():  # There, raising would make the launcher kill jobs that are saving.
            raise
        return math.nan


def attempt(run: Run, title: str) -> float:
    try:
        if is_leader() and run.results["status"] == "new":
            reuse_training(run)
        if leaders(run.results["status"] != "finished"):
            execute(run)
    except Exception as error:
        # Processes started by torchrun can go on together only after an error that all have seen.
        if isinstance(error, Busy) or (
            started_outside() and not isinstance(error, Refused | Diverged)
        ):
            raise
        if not isinstance(error, Refused | Failed | OSError):
            traceback.print_exc()
        note(f"{title}: {error}")
        return math.nan
    note(f"{title}: finished")
    return leaders(chosen_metric(run) if is_leader() else math.nan)


def claim(config: DictConfig, **identity: str) -> Run:
    """The job's folder, with its resolved config written by the first process."""
    folder = Path(HydraConfig.get().runtime.output_dir)
    folder = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    problem = None
    try:
        if is_leader():
            write_run(folder, config, identity)
    except Refused as error:
        problem = error
    if problem := leaders(problem):
        raise problem
    return Run.open(folder, trust=True)


def write_run(folder: Path, config: DictConfig, identity: dict[str, str]) -> None:
    hydra = HydraConfig.get()
    overrides = [*hydra.overrides.task]
    if not (continuing() and (folder / "config.yaml").exists()):
        own = [s.path for s in hydra.runtime.config_sources if s.provider == "command-line"]
        chosen = {group: name for group, name in hydra.runtime.choices.items() if "/" not in group}
        plain = DictConfig(OmegaConf.to_container(config, resolve=True))
        drop_leftovers(plain, chosen, overrides, own)
        anchor_paths(plain)
        origin = {"overrides": overrides, "choices": chosen, "import_path": [*own, os.getcwd()]}
        Run.create(folder, plain, **origin, **identity)
    if continuing():
        require(
            Run.open(folder).results["overrides"][: len(overrides)] == overrides,
            f"{folder} holds a run with other settings. Resume that run by itself.",
        )
        # Without an order from `resume`, SLURM has requeued the user's own command.
        reopen(folder, json.loads(os.environ.get("RECTIFLOW_RESUME", '{"trust": "true"}')))
