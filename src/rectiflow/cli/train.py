"""rectiflow train"""

import json
import math
import os
import sys
import traceback
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from rectiflow.api.overrides import flag
from rectiflow.api.resume import reopen
from rectiflow.api.training import create, folder_name, require_same_command, start
from rectiflow.cli.exits import plain_exit
from rectiflow.cli.sweep import Sweep, conclude, continuing, job_identity, unsafe_arguments
from rectiflow.config.composition import run_hydra
from rectiflow.config.job import plain_job
from rectiflow.config.schema import is_path
from rectiflow.errors import Diverged, Failed, Refused, require
from rectiflow.files import printable, read_json, reading
from rectiflow.launch import slurm
from rectiflow.launch.job import chosen_metric, execute, in_parallel, print_summary, reuse_training
from rectiflow.launch.processes import (
    die_with,
    everyones,
    is_leader,
    leaders,
    part_if_different,
    started_outside,
)
from rectiflow.progress import note
from rectiflow.runs.folder import Busy, Run
from rectiflow.runs.trust import TRUST, require_no_links
from rectiflow.training.stopping import STOP, Stopped


def main(arguments: list[str]) -> None:
    part_if_different(arguments)
    os.environ["RECTIFLOW_FOLDER"] = leaders(folder_name(arguments))
    Sweep.arguments, Sweep.folder = arguments, None
    try:
        with slurm.requeueing(), STOP.listening(wait=True), Sweep.held:
            run_hydra(job, arguments)
            STOP.check()
    except Stopped:
        if Sweep.folder and is_leader():
            print(
                f"Continue the sweep with: rectiflow resume {printable(Sweep.folder)}",
                file=sys.stderr,
            )
        raise
    except Exception as error:
        if not type(error).__module__.startswith("submitit"):
            raise
        raise Failed(
            f"SLURM refused or lost a job: {error}\nOthers may still be running. Continue the sweep"
            f" with: rectiflow resume {printable(Sweep.folder or '')} trust=true"
        ) from error
    if Sweep.folder and is_leader():
        conclude(Sweep.folder)


def resume_sweep(folder: Path, overrides: dict[str, str]) -> None:
    """Run the sweep's command again. Each job finds its folder, and continues or starts."""
    order = dict(overrides)
    with reading(folder / "sweep.json"):
        record = read_json(folder / "sweep.json")
        unsafe, directory = unsafe_arguments(record["arguments"]), Path(record["directory"])
    if not (trust := flag(overrides, "trust")):
        require(not unsafe, f"This sweep was started with {unsafe[:1]}. {TRUST}")
        require_no_links(folder)
    launcher = [f"{key}={order.pop(key)}" for key in [*order] if key.startswith("hydra")]
    for key in [key for key in order if is_path(key, order[key])]:
        order[key] = str(Path(order[key]).expanduser().resolve())
    if trust and directory.is_dir():
        os.chdir(directory)  # Its relative paths start there.
    os.environ["RECTIFLOW_RESUME"] = json.dumps(order)
    arguments = [a for a in record["arguments"] if not a.startswith("hydra.sweep.dir=")]
    main([*arguments, *launcher, f"hydra.sweep.dir={folder}"])


def job(config: DictConfig) -> float:
    """Hydra's task. It is a thin parent: the work happens in `execute`."""
    with plain_exit():
        sweeping = HydraConfig.get().mode == RunMode.MULTIRUN
        return sweep_job(config) if sweeping else single_job(config)


def single_job(config: DictConfig) -> float:
    STOP.check()
    start(run := claim(config))
    print_summary(run)
    return chosen_metric(run) if is_leader() else math.nan


def sweep_job(config: DictConfig) -> float:
    """A job that fails returns the worst value, so that the others go on."""
    # Optuna ends its search at a NaN.
    direction = str(HydraConfig.get().sweeper.get("direction")).rpartition(".")[2]
    worst = {"minimize": math.inf, "maximize": -math.inf}.get(direction, math.nan)
    return worst if math.isnan(value := sweep_value(config)) else value


def sweep_value(config: DictConfig) -> float:
    hydra = HydraConfig.get()
    if in_parallel():
        STOP.listen()
        die_with(os.getppid())
    identity = job_identity(Path(hydra.sweep.dir), hydra.overrides.task)
    title = f"job {hydra.job.num} ({identity['name']})"
    try:
        STOP.check()
        return attempt(claim(config, **identity), title)
    except Stopped as stop:
        if "SUBMITIT_FOLDER" in os.environ:
            slurm.hand_back(stop)
        elif not in_parallel():  # There, raising would make the launcher kill jobs that are saving.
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
    # Without an order from `resume`, this is the user's own command, which SLURM may have requeued.
    order = json.loads(os.environ.get("RECTIFLOW_RESUME", '{"trust": "true"}'))
    trust, problem = flag(order, "trust"), None
    require(
        len({*everyones(OmegaConf.to_yaml(config, resolve=True))}) == 1,
        "The processes read different settings from their environments. For a run each, put them in"
        " the arguments, as in bash -c 'rectiflow train seed=$SLURM_PROCID'.",
    )
    try:
        if is_leader():
            write_run(folder, config, identity, order, trust)
    except Refused as error:
        problem = error
    if problem := leaders(problem):
        raise problem
    return Run.open(folder, trust)


def write_run(
    folder: Path, config: DictConfig, identity: dict[str, str], order: dict[str, str], trust: bool
) -> None:
    hydra = HydraConfig.get()
    overrides = [*hydra.overrides.task]
    if not (continuing() and (folder / "config.yaml").exists()):
        create(folder, plain_job(config, hydra.runtime, overrides), **identity)
    if continuing():
        require_same_command(Run.open(folder), overrides)
        reopen(folder, order, trust)
