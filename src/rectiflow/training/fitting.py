"""Training one stage: its module, its batches and its callbacks, in Lightning's Trainer."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from torch import Generator

from rectiflow.data.pairs import PairSource
from rectiflow.errors import require
from rectiflow.files import write, write_json
from rectiflow.flows import CFM, Batch, Pairs
from rectiflow.flows.randomness import stream
from rectiflow.flows.saving import weights_file
from rectiflow.flows.threads import one_thread
from rectiflow.progress import note
from rectiflow.runs.assembly import assemble, new_model
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.averaging import WeightAverage
from rectiflow.training.batches import Batches, Checks, MicroBatch, tile_shape
from rectiflow.training.budget import Bar, Budget
from rectiflow.training.callbacks import Evaluation, Probe
from rectiflow.training.checkpoints import Checkpoints
from rectiflow.training.evaluation import new_evaluation
from rectiflow.training.inputs import RunData
from rectiflow.training.keeping import KeepBest, KeepEarly
from rectiflow.training.loggers import Follow, RunLog
from rectiflow.training.module import FlowMatching
from rectiflow.training.preparation import (
    check_size,
    first_weights,
    has_batch_norm,
    new_module,
    parameters,
    should_compile,
    uses_posterior,
)
from rectiflow.training.trainers import new_trainer
from rectiflow.training.world import World

# Parameters × batch size, for rows on a CPU: where threads begin to repay their waits.
WORTH_THREADS = 1e7
LEAST_CHECK_INTERVAL = 50


@dataclass
class Fit:
    """One stage of a job. `rehearse` refuses all that can be refused before any stage trains."""

    inputs: RunData
    stage: Stage
    world: World

    def __post_init__(self) -> None:
        self.run, inputs, stage = self.inputs.run, self.inputs, self.stage
        # Without its blueprint, a pretrained network brings its weights.
        fetch = stage.number == 1 and not self.run.settings.init_from
        specs = replace(inputs.specs, blueprint=None) if fetch else inputs.specs
        model = new_model(self.run, stage, specs, self.world.device)
        self.flow = assemble(self.run, stage, specs, model, inputs.origins(held_out=True))
        self.flow.examples = inputs.examples(held_out=True)

    def rehearse(self) -> None:
        run, stage, flow = self.run, self.stage, self.flow
        check_size(run, flow, self.world)
        uses_posterior(run, stage, flow)
        should_compile(run, stage, flow)
        run.build(stage.time)
        run.build(run.settings.optimizer, flow.model.parameters())
        if stage.number == 1:
            first_weights(run, stage, flow.model)
        x, condition, _ = flow.start(("rehearsal",), 0, 2)
        with torch.no_grad():
            flow.model.eval()
            flow.field(condition)(x, x.new_full((2,), 0.5))

    def batches(self, module: FlowMatching, pairs: PairSource) -> Batches:
        settings, world = self.run.settings, self.world
        posterior = uses_posterior(self.run, self.stage, self.flow)

        def place(drawn: Pairs, generator: Generator) -> Batch:
            return module.objective.draw(module.model, drawn, module.time, generator, posterior)

        name: tuple[object, ...] = (settings.seed, "train", self.stage.number)
        batch_size, rank, size = settings.batch_size, world.rank, world.size
        if pairs.per_process:
            name, batch_size = (*name, rank), len(range(rank, batch_size, size))
            rank, size = 0, 1
        return Batches(
            pairs,
            place,
            name,
            batch_size,
            tile=tile_shape(batch_size, self.flow.shape, pairs.pool),
            steps=self.stage.steps,
            rank=rank,
            size=size,
            accumulate=settings.trainer.accumulate,
            ahead=world.device.type != "cpu" or pairs.pool > 1,
            pinned=world.device.type == "cuda",
        )

    def validation(self, module: FlowMatching, training: PairSource) -> Checks:
        """The same held-out and training points at every check, shared among the processes."""
        settings, world, found = self.run.settings, self.world, []
        n = max(min(4 * settings.batch_size, 2048), 64, world.size)
        size = max(settings.batch_size // world.size // settings.trainer.accumulate, 64)
        # Sets are compared whole, and not with the held-out points, which the scores are against.
        pooled = module.objective.pooled
        held_out = training if pooled else self.inputs.pairs(self.stage, held_out=True)
        objective = module.objective if pooled else CFM()
        for name, pairs in [("val/loss", held_out), ("val/train_loss", training)]:
            generator = stream(settings.seed, name, self.stage.number)
            rows = torch.randperm(len(pairs), generator=generator)[torch.arange(n) % len(pairs)]
            batch = objective.draw(
                module.model, pairs.of_rows(rows, generator), module.time, generator
            )
            own = (slice(n),) if pooled else torch.arange(world.rank, n, world.size).split(size)
            found += [MicroBatch(batch.rows(i), name=name) for i in own]
        return Checks(found)

    def train(self, probes: list[Probe], log: RunLog, loggers: list[Logger], first: int) -> None:
        """`first` is where this stage begins on the run's step axis."""
        run, stage, world, settings = self.run, self.stage, self.world, self.run.settings
        budget = Budget(world, settings.trainer.max_time)
        first_weights(run, stage, self.flow.model)
        module = new_module(run, stage, self.flow)
        if stage.steps == 0:  # A pretrained network, as it is.
            return self.conclude(module, None, KeepEarly(), 0.0)
        budget.start()
        if not stage.pairs and self.inputs.coupling.whole:
            self.inputs.fit_coupling(self.flow.model.conditioning)
        pairs = self.inputs.pairs(stage, held_out=False)
        batches, file = self.batches(module, pairs), run.file("checkpoint.pt", stage)
        named = own_callbacks(run)
        saver = Checkpoints(
            file, stage.title, settings.trainer.checkpoint_seconds, world, budget, batches, named
        )
        keeper, early = KeepBest(auto=settings.keep == "auto"), KeepEarly()

        @contextmanager
        def quick(trainer: Trainer) -> Iterator[Evaluation]:
            with budget.paused():
                saver.check(module)
                folder = run.file(f"step_{trainer.global_step}", stage)
                assert module.template
                yield new_evaluation(
                    self.inputs, stage, module.template, world, folder, final=False
                )

        for probe in probes:
            probe.watch(settings.evaluation.during, quick)
        callbacks = [saver, Follow(log, stage.number, first), budget, *named.values()]
        if not any(isinstance(callback, WeightAverage) for callback in callbacks):
            callbacks.insert(2, WeightAverage(settings.ema))
        callbacks += [*(probe for probe in probes if probe.quick and probe.during), keeper]
        from_scratch = not (settings.init_from or self.inputs.specs.blueprint or stage.number > 1)
        callbacks += [early] if from_scratch and settings.autoguidance != 1 else []
        callbacks += (
            [] if any(isinstance(c, ProgressBar) for c in callbacks) else [Bar(stage.title)]
        )
        # Nothing can be memorised within one pass over the data, so checks need be no closer.
        interval = min(len(pairs) // settings.batch_size, (stage.steps or 4000) // 4)
        interval = (stage.steps or 2000) // 10 if stage.taught else interval
        checked = (stage.steps or math.inf) >= LEAST_CHECK_INTERVAL or bool(named)
        trainer = new_trainer(
            run,
            world,
            callbacks,
            logger=[*loggers, log],
            max_steps=stage.steps or -1,
            val_check_interval=max(interval, LEAST_CHECK_INTERVAL) * settings.trainer.accumulate,
            limit_val_batches=None if checked else 0,
            default_root_dir=run.path / stage.name,
            sync_batchnorm=world.size > 1 and has_batch_norm(module),
        )
        rows = len(self.flow.shape) == 1 and world.device.type == "cpu"
        small = rows and parameters(self.flow) * settings.batch_size < WORTH_THREADS
        with one_thread() if small else nullcontext(), closing(batches):
            checks = self.validation(module, pairs) if checked else None
            trainer.fit(module, batches, checks, ckpt_path=file if file.exists() else None)
        saver.check(module)
        self.conclude(module, None if settings.keep == "last" else keeper, early, budget.read())
        saver.save(trainer, module)
        for probe in probes:  # They outlive the stage, and must not keep its optimiser alive.
            probe.watch(0, None)

    def conclude(
        self, module: FlowMatching, keeper: KeepBest | None, early: KeepEarly, seconds: float
    ) -> None:
        """Write the weights, whose presence marks the stage as trained."""
        stage, steps = self.stage, module.step
        weights, kept = module.average.network.state_dict(), steps
        if keeper and keeper.preferred:
            weights, kept = keeper.weights, keeper.step
        if kept < steps:
            judge = "the distance to the data" if module.objective.pooled else "held-out loss"
            note(
                f"{stage.title.capitalize()} ended at step {steps:,}, and keeps the weights of step"
                f" {kept:,}, where {judge} was lowest. keep=last would keep the last."
            )
        elif steps < (stage.steps or 0):
            note(f"{stage.title.capitalize()} stopped after {steps:,} of {stage.steps:,} steps.")
        if self.world.leads:
            record = {"seconds": seconds, "steps": steps, "kept_step": kept}
            write_json(self.run.file("training.json", stage), record)
            if early.guides(kept):
                write(self.run.file("early.safetensors", stage), weights_file(early.weights))
            write(self.run.file("weights.safetensors", stage), weights_file(weights))
        self.world.barrier()


def own_callbacks(run: Run) -> dict[str, Callback]:
    """The config's callbacks that are not probes. Each stage gets new ones."""
    nodes = {name: node for name, node in run.settings.callbacks.items() if node}
    built = {name: run.build(node) for name, node in nodes.items()}
    for name, callback in built.items():
        require(isinstance(callback, Callback), f"callbacks.{name} is no Lightning Callback.")
    return {name: callback for name, callback in built.items() if not isinstance(callback, Probe)}
