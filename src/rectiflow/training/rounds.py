"""The loop over a run's stages: pairs, training, evaluation.

Each phase ends by renaming its result into place, and is skipped if that result exists. So a new
run and a resumed one are the same code.
"""

import gc
from contextlib import ExitStack

from lightning.pytorch.loggers import Logger

from rectiflow.errors import require
from rectiflow.flows import Flow, Need
from rectiflow.flows.needs import ODE, SCORE, check
from rectiflow.networks import Pretrained
from rectiflow.reports.report import write_report
from rectiflow.reports.summary import QUALITY
from rectiflow.runs.assembly import stage_objective
from rectiflow.runs.folder import Run, locked
from rectiflow.runs.stages import Stage
from rectiflow.training.allowance import fit_to_run
from rectiflow.training.callbacks import Probe
from rectiflow.training.evaluation import evaluate_stage, prepared_probes
from rectiflow.training.fitting import Fit, own_callbacks
from rectiflow.training.inputs import RunData
from rectiflow.training.loggers import RunLog, Tracker, forgive, log_to
from rectiflow.training.reflow import make_pairs, require_space
from rectiflow.training.stopping import STOP, Stopped
from rectiflow.training.trainers import contained, new_trainer
from rectiflow.training.world import World


def train(folder: str, trust: bool) -> None:
    """Bring a run to its end from wherever it stands. Every process of the job calls this."""
    run = Run.open(folder, trust)
    world = World.join(run.settings.trainer.accelerator)
    with contained(), ExitStack() as held:
        with world.together():
            logger = new_logger(run, run.stages[0])
            if world.leads:
                held.enter_context(locked(run.path))
        inputs = RunData.load(run, world)
        new_trainer(
            run, world, [*own_callbacks(run).values()], logger=False, enable_progress_bar=True
        )
        with world.together():
            flow = rehearse(inputs, world)
        named = prepared_probes(inputs, world, run.settings.evaluation.during)
        fit_to_run(named, run, flow, world)
        probes = [*named.values()]
        del flow
        tracker = logger if isinstance(logger, Tracker) and world.leads else None
        log = RunLog(run.file("metrics.csv") if world.leads else None, tracker)
        with world.together():
            if world.leads:
                begin(inputs, tracker)
        exit_code = 1
        try:
            with STOP.listening(wait=True):
                for stage in run.stages[world.gather(len(run.results["rounds"]))[0] :]:
                    complete(inputs, stage, probes, log, world)
            exit_code = 0
        except Stopped:
            exit_code = 255  # W&B shows this one as killed, and the others as failed.
            raise
        finally:
            if tracker:
                tracker.finish(run, exit_code)
        if world.leads:
            write_report(run)
            run.record(status="finished")


def new_logger(run: Run, stage: Stage) -> Logger | Tracker | None:
    if not (node := run.settings.logger):
        return None
    offer = {} if "save_dir" in node else {"save_dir": str(run.path / stage.name)}
    logger: Logger | Tracker = run.build(node, offer=offer)
    require(isinstance(logger, Logger | Tracker), f"{node['_target_']} is no Lightning Logger.")
    return logger


def rehearse(inputs: RunData, world: World) -> Flow:
    """Build every kind of stage once, so that nothing is refused later, and return round 1."""
    run, settings, stages = inputs.run, inputs.run.settings, inputs.run.stages
    if settings.metric and (quality := QUALITY.fullmatch(settings.metric)):
        points = not inputs.data.dataset.images
        require(points == (quality[1] == "w2"), "metric is w2_* for points, and not for images.")
    require_space(run, inputs.specs.data.shape)
    for stage in stages[:2] + stages[2:][-1:]:
        fit = Fit(inputs, stage, world)
        flow, model = fit.flow, fit.flow.model
        if stage.number == 1:
            first = flow
            for part, kind in [(model.path, "path"), (inputs.coupling, "coupling")]:
                needs = part.needs  # type: ignore[attr-defined]
                check(f"The {kind} {type(part).__name__}", needs, flow.traits.facts)
            if isinstance(model.network, Pretrained):
                check("A pretrained model", SCORE, flow.traits.facts)
                inputs.specs.blueprint = inputs.specs.blueprint or model.network.blueprint
            else:
                require(
                    stage.steps != 0, "steps must be at least 1, unless the network is pretrained."
                )
        if stage.number == 1 < len(stages):
            sampler = run.build(settings.reflow.sampler, offer={"path": model.path})
            check("Reflow or distillation", [Need.CONTINUOUS], flow.traits.facts)
            require({*sampler.needs} <= {*ODE}, "Reflow's pairs need an ODE reflow.sampler.")
            flow.traits.guidance_left(settings.reflow.guidance, model.conditioning.blank())
        objective = stage_objective(run, stage)
        check(f"The objective {type(objective).__name__}", objective.needs, flow.traits.facts)
        if stage.taught:
            check("distill.objective=matching", SCORE, first.traits.facts)
        fit.rehearse()
    return first


def begin(inputs: RunData, tracker: Tracker | None) -> None:
    run = inputs.run
    for leftover in run.path.glob("**/.*.partial"):
        leftover.unlink()
    if tracker:
        tracker.start(run)
        forgive(tracker, "log", "finish")
    # The results come first, since those of format 1 are read with its data.json.
    run.record(status="running", error=None, data=run.results["data"] or inputs.identity)
    run.save_config()
    inputs.save()


def complete(inputs: RunData, stage: Stage, probes: list[Probe], log: RunLog, world: World) -> None:
    run = inputs.run
    loggers = [logger] if isinstance(logger := new_logger(run, stage), Logger) else []
    for logger in loggers:
        forgive(logger, "log_metrics", "save", "finalize")
    first = sum(run.training(earlier)["steps"] for earlier in run.stages[: stage.number - 1])
    if not world.gather(run.file("weights.safetensors", stage).exists())[0]:
        if stage.pairs:
            make_pairs(inputs, stage, world)
        Fit(inputs, stage, world).train(probes, log, loggers, first)
    steps = run.training(stage)["steps"]
    log.follow(stage.number, lambda: first + steps)
    gc.collect()  # The Trainer and the module refer to each other, and hold the optimiser.
    entry, pictures = evaluate_stage(inputs, stage, probes, world, run.path)
    if world.leads:
        values = {f"round/{name}": value for name, value in entry["metrics"].items()}
        log_to([*loggers, log], values, steps, pictures)
        for logger in loggers:
            logger.finalize("success")
        run.record(rounds=[*run.results["rounds"], entry])
    STOP.obey(world.greatest(STOP.signal)[0])
