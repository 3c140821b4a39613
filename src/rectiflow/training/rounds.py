"""The loop over a run's stages: pairs, training, evaluation.

Each phase ends by renaming its result into place, and is skipped if that result exists. So a new
run and a resumed one are the same code.
"""

import gc
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from safetensors.torch import load_file, save

from rectiflow.data.pairs import PairSource, StoredPairs
from rectiflow.errors import require
from rectiflow.files import write, write_json
from rectiflow.flows import Interpolant, Linear, Need, VelocityModel
from rectiflow.flows.needs import SCORE, check
from rectiflow.networks import Diffusers
from rectiflow.runs.assembly import assemble, load_flow, new_model, stage_facts, stage_path
from rectiflow.runs.folder import Run, locked
from rectiflow.runs.report import write_report
from rectiflow.runs.stages import Stage
from rectiflow.runs.summary import QUALITY
from rectiflow.training.callbacks import Evaluation
from rectiflow.training.evaluation import build_callbacks, evaluate_stage, prepared_probes
from rectiflow.training.fitting import new_batches, new_module, new_trainer
from rectiflow.training.journal import Journal
from rectiflow.training.keeper import Keeper
from rectiflow.training.reflow import generate_pairs, require_space
from rectiflow.training.stopping import STOP, Stopped
from rectiflow.training.workspace import Workspace
from rectiflow.training.world import World

HELD_OUT_PAIRS = 1024


def train(folder: str) -> None:
    """Bring a run to its end from wherever it stands. Every process of the job calls this."""
    run = Run.open(folder, trust=True)
    world = World.join(run.config.trainer.accelerator)
    with ExitStack() as held:
        with world.together():
            logger = run.build(run.config.logger) if world.leads else None
            if world.leads:
                held.enter_context(locked(run.path))
        rounds = Rounds(Workspace(run, world), Journal(run, logger))
        with world.together():
            if logger:
                for leftover in run.path.glob("**/.*.partial"):
                    leftover.unlink()
                logger.start(run)
                rounds.workspace.save()
                run.record(status="running", error=None)
        exit_code = 1
        try:
            with STOP.listening(wait=True):
                for stage in run.stages[world.gather(len(run.results["rounds"]))[0] :]:
                    rounds.complete(stage)
            exit_code = 0
        except Stopped:
            exit_code = 255  # W&B shows this one as killed, and the others as failed.
            raise
        finally:
            if logger:
                logger.finish(run, exit_code)
        if world.leads:
            write_report(run)
            run.record(status="finished")


class Rounds:
    def __init__(self, workspace: Workspace, journal: Journal) -> None:
        self.workspace, self.journal = workspace, journal
        self.run, self.world, self.config = workspace.run, workspace.world, workspace.run.config
        self.callbacks = build_callbacks(self.run, self.config.callbacks)
        with self.world.together():
            self.check()
        self.probes = prepared_probes(workspace, self.callbacks.values())

    def check(self) -> None:
        """Build every kind of stage once, so that nothing is refused after training has begun."""
        run, config, workspace, card = self.run, self.config, self.workspace, self.workspace.card
        first, shares = run.stages[0], self.world.size * config.trainer.accumulate
        require(
            config.batch_size >= shares,
            f"batch_size is global, and must be at least processes × accumulate = {shares}.",
        )
        if config.metric and (quality := QUALITY.fullmatch(config.metric)):
            points = len(workspace.data.shape) != 3
            require(
                points == (quality[1] == "w2"), "metric is w2_* for points, and not for images."
            )
        path, facts = stage_path(run, first), stage_facts(card, first)
        check(f"The path {type(path).__name__}", path.needs, facts)
        check(f"The coupling {type(workspace.coupling).__name__}", workspace.coupling.needs, facts)
        for stage in dict.fromkeys([*run.stages[:2], run.stages[-1]]):
            self.rehearse(stage)
        made = ("pairs.npy", "weights.safetensors")
        missing = [s for s in run.stages[1:] if not any(run.file(f, s).exists() for f in made)]
        partial_bytes = sum(file.stat().st_size for file in run.path.glob("*/pairs.partial"))
        require_space(run.path, sum(s.pairs for s in missing), workspace.data.shape, partial_bytes)

    def rehearse(self, stage: Stage) -> None:
        run, config, workspace, card = self.run, self.config, self.workspace, self.workspace.card
        model = new_model(run, stage, card)
        if isinstance(model.network, Diffusers) and stage.number == 1:
            path = model.path
            check("A diffusers model", SCORE, stage_facts(card, stage))
            require(
                type(path) is Interpolant and type(path.scheduler) is Linear and not path.sigma,
                "A diffusers model is read on path=interpolant scheduler=linear: leave those as"
                " they are, and choose sampling_scheduler to sample under another scheduler.",
            )
            card["blueprint"] = model.network.blueprint
        else:
            require(stage.steps, "steps must be at least 1, unless the network is pretrained.")
        flow = assemble(run, stage, card, model, workspace.origins(held_out=True))
        new_module(workspace, stage, model)
        new_batches(workspace, stage, model, workspace.coupled(held_out=True))
        if stage != run.stages[-1]:
            sampler = run.build(config.reflow.sampler, offer={"path": model.path})
            require(
                set(sampler.needs) == {Need.VELOCITY}, "Reflow's pairs need an ODE reflow.sampler."
            )
            flow.check_guidance(config.reflow.guidance)

    def complete(self, stage: Stage) -> None:
        run, last_step = self.run, stage.first_step + stage.steps
        if not self.world.gather(run.file("weights.safetensors", stage).exists())[0]:
            if stage.number > 1:
                self.make_pairs(stage)
            self.fit(stage)
            gc.collect()  # The Trainer and the module refer to each other, and hold the optimiser.
        self.journal.rewind(stage.number, last_step)
        entry, pictures = evaluate_stage(self.workspace, stage, self.probes, run.path)
        values = {f"round/{name}": value for name, value in entry["metrics"].items()}
        self.journal.log(last_step, stage.number, values, pictures)
        if self.world.leads:
            run.record(rounds=[*run.results["rounds"], entry])
        STOP.obey(self.world.greatest(STOP.signal)[0])

    def make_pairs(self, stage: Stage) -> None:
        run, reflow, workspace = self.run, self.config.reflow, self.workspace
        teacher = load_flow(run, run.stages[stage.number - 2], self.world.device)
        teacher = replace(
            teacher,
            sampler=run.build(reflow.sampler),
            sampling_path=None,
            # Round 2 learns the guided flow, so later pairs must not be guided again.
            guidance=reflow.guidance if stage.number == 2 else 1.0,
        )
        held_out_count = min(HELD_OUT_PAIRS, -(-stage.pairs // 50))
        for name, n in [("pairs", stage.pairs), ("held_out_pairs", held_out_count)]:
            held_out = name != "pairs"
            generate_pairs(
                run.file(f"{name}.npy", stage),
                n,
                (self.config.seed, name, stage.number),
                replace(teacher, source=workspace.origins(held_out)),
                workspace.split(held_out),
                reflow.real_share,
                self.world,
            )

    def starting_model(self, stage: Stage) -> VelocityModel:
        run, card = self.run, self.workspace.card
        if stage.number == 1:  # Without the blueprint, a pretrained network brings its weights.
            return new_model(run, stage, card | {"blueprint": None})
        model = new_model(run, stage, card)
        teacher = load_file(run.file("weights.safetensors", run.stages[stage.number - 2]))
        # Not strict: MeanFlow's extra input comes and goes, and starts at zero.
        model.network.load_state_dict(teacher, strict=False)
        return model

    def fit(self, stage: Stage) -> None:
        run, workspace, began = self.run, self.workspace, time.perf_counter()
        pairs: PairSource
        if stage.number == 1:
            pairs = workspace.coupled(held_out=False)
        else:
            pairs = StoredPairs(run.file("pairs.npy", stage), self.config.conditional)
        coupling_seconds = time.perf_counter() - began
        module = new_module(workspace, stage, self.starting_model(stage))
        quick = partial(self.evaluate_quickly, stage, module.average)
        keeper = Keeper(
            run, stage, module, self.world, self.journal, self.callbacks, quick, coupling_seconds
        )
        keeper.restore()
        self.journal.rewind(stage.number, stage.first_step + module.step)
        batches = new_batches(workspace, stage, module.model, pairs)
        if batches := replace(batches, first_step=module.step):
            new_trainer(self.world, [*self.callbacks.values(), keeper]).fit(module, batches)
        if self.world.leads:
            weights = module.average.network.state_dict()
            write_json(run.file("training.json", stage), {"seconds": keeper.seconds})
            write(
                run.file("weights.safetensors", stage),
                save({name: weight.cpu().contiguous() for name, weight in weights.items()}),
            )
        self.world.barrier()

    def evaluate_quickly(self, stage: Stage, model: VelocityModel, step: int) -> None:
        run, workspace = self.run, self.workspace
        flow = assemble(run, stage, workspace.card, model, workspace.origins(held_out=True))
        evaluation = Evaluation(
            flow, stage, workspace, run.file(f"step_{step}", stage), final=False
        )
        values = {f"quick/{name}": s.value for name, s in evaluation.run(self.probes).items()}
        if values:
            self.journal.log(stage.first_step + step, stage.number, values, evaluation.pictures)
