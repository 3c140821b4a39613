"""Evaluating a finished stage: after its round, or later for `rectiflow evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rectiflow.config.parts import Part, in_full
from rectiflow.data.points import Dataset
from rectiflow.files import read_json
from rectiflow.flows import Flow
from rectiflow.runs.assembly import load_flow
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.callbacks import Evaluation, Probe
from rectiflow.training.inputs import RunData
from rectiflow.training.world import World


def prepared_probes(
    inputs: RunData, world: World, during: int, **more: Part | None
) -> dict[str, Probe]:
    run, settings = inputs.run, inputs.run.settings

    def features(dataset: Dataset) -> Any:
        return run.build(settings.features, offer={"dataset": dataset, "trusted": run.trusted})

    offer = {"features": features, "reference": in_full(settings.evaluation.reference)}
    built = {
        k: run.build(node, offer=offer) for k, node in (settings.callbacks | more).items() if node
    }
    probes = {name: callback for name, callback in built.items() if isinstance(callback, Probe)}
    for probe in probes.values():
        probe.quick = probe.quick if during else 0
        probe.prepare(inputs.data.dataset, world)
    return probes


def new_evaluation(
    inputs: RunData, stage: Stage, flow: Flow, world: World, folder: Path, final: bool
) -> Evaluation:
    run = inputs.run
    if stage.number > 1:
        paired = run.file("held_out_pairs.npy", stage).exists()
    else:
        paired = not inputs.coupling.whole  # That exists only for the training points.
    # Under masks, samples are given nothing. Tables are scored against their training rows.
    partial = flow.data.given and flow.data.given.partial
    examples = None if partial else inputs.examples(held_out=flow.data.codec.images)
    return Evaluation(
        flow=replace(flow, source=inputs.origins(held_out=True), examples=examples),
        data=inputs.data.dataset,
        world=world,
        final=final,
        seed=run.settings.seed,
        source=inputs.source_dataset,
        pairs=inputs.pairs(stage, held_out=True) if paired else None,
        problem={} if stage.pairs else vars(run.settings),
        folder=folder,
    )


def evaluate_stage(
    inputs: RunData, stage: Stage, probes: list[Probe], world: World, out: Path
) -> tuple[dict[str, Any], list[Path]]:
    """The stage's entry in results.json, and its pictures, which go under `out`."""
    run = inputs.run
    flow = load_flow(run, stage, world.device)
    evaluation = new_evaluation(inputs, stage, flow, world, out / stage.name, final=True)
    scores, training = evaluation.run(probes), run.training(stage)

    def pair_seconds(stage: Stage) -> float:
        file = run.file("pairs.json", stage)
        return float(read_json(file)["seconds"]) if file.exists() else 0.0

    so_far = run.stages[: stage.number]
    entry = {
        "round": stage.number,
        "name": stage.name,
        "steps": training["steps"],
        "kept_step": training["kept_step"],
        "train_seconds": training["seconds"],
        "pair_seconds": pair_seconds(stage),
        "seconds": sum(run.training(s)["seconds"] + pair_seconds(s) for s in so_far),
        "metrics": {name: score.value for name, score in scores.items()},
        "protocols": {name: score.protocol for name, score in scores.items()},
        "pictures": [file.stem for file in evaluation.pictures],
    }
    return entry, evaluation.pictures


def evaluate(folder: str, trust: bool, config: Any, rounds: list[str], out: str) -> None:
    """Score some of a run's stages under a changed config, into the new run folder `out`."""
    run = replace(Run.open(folder, trust), config=OmegaConf.create(config))
    world = World.join(run.settings.trainer.accelerator)
    stages = [run.trained_stage(name) for name in rounds]
    for stage in stages:
        load_flow(run, stage)  # Refuse an impossible choice before scoring anything.
    inputs = RunData.load(run, world)
    named = prepared_probes(inputs, world, during=0, likelihood=run.settings.likelihood)
    probes = [*named.values()]
    entries = [evaluate_stage(inputs, stage, probes, world, Path(out))[0] for stage in stages]
    if world.leads:
        Run(Path(out), run.config).record(rounds=entries, status="finished")
