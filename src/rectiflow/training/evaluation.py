"""Evaluating a finished stage: after its round, or later for `rectiflow evaluate`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from omegaconf import DictConfig, OmegaConf

from rectiflow.files import read_json
from rectiflow.runs.assembly import load_flow
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.callbacks import Evaluation, Probe
from rectiflow.training.workspace import Workspace
from rectiflow.training.world import World


def build_callbacks(run: Run, nodes: DictConfig) -> dict[str, Callback]:
    return {str(name): run.build(node) for name, node in nodes.items() if node}


def prepared_probes(workspace: Workspace, callbacks: Iterable[Callback]) -> list[Probe]:
    probes = [callback for callback in callbacks if isinstance(callback, Probe)]
    for probe in probes:
        probe.prepare(workspace)
    return probes


def evaluate_stage(
    workspace: Workspace, stage: Stage, probes: list[Probe], out: Path
) -> tuple[dict[str, Any], list[Path]]:
    """The stage's entry in results.json, and its pictures, which go under `out`."""
    run = workspace.run
    flow = load_flow(run, stage, workspace.world.device)
    flow = replace(flow, source=workspace.origins(held_out=True))
    evaluation = Evaluation(flow, stage, workspace, out / stage.name, final=True)
    scores = evaluation.run(probes)

    def seconds(stages: list[Stage], *names: str) -> float:
        files = [run.file(f"{name}.json", stage) for stage in stages for name in names]
        return sum((read_json(file)["seconds"] for file in files if file.exists()), 0.0)

    entry = {
        "round": stage.number,
        "name": stage.name,
        "steps": stage.steps,
        "train_seconds": seconds([stage], "training"),
        "pair_seconds": seconds([stage], "pairs"),
        "seconds": seconds(run.stages[: stage.number], "training", "pairs"),
        "metrics": {name: score.value for name, score in scores.items()},
        "protocols": {name: score.protocol for name, score in scores.items()},
    }
    return entry, evaluation.pictures


def evaluate(folder: str, trust: bool, config: Any, rounds: list[str], out: str) -> None:
    """Score some of a run's stages under a changed config, into the new run folder `out`."""
    run = replace(Run.open(folder, trust), config=OmegaConf.create(config))
    world = World.join(run.config.trainer.accelerator)
    stages = [run.trained_stage(name) for name in rounds]
    for stage in stages:
        load_flow(run, stage)  # Refuse an impossible choice before scoring anything.
    workspace = Workspace(run, world)
    callbacks = [*build_callbacks(run, run.config.callbacks).values()]
    if run.config.likelihood:
        callbacks.append(run.build(run.config.likelihood))
    probes = prepared_probes(workspace, callbacks)
    entries = [evaluate_stage(workspace, stage, probes, Path(out))[0] for stage in stages]
    if world.leads:
        Run(Path(out), run.config).record(rounds=entries, status="finished")
