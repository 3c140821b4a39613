"""Putting a stage's parts together into a model and a flow."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from rectiflow.data.points import Points
from rectiflow.errors import Refused, require
from rectiflow.files import read_json, reading, write_json
from rectiflow.flows import (
    Conditioning,
    DataSpec,
    Euclidean,
    Euler,
    Flow,
    Interpolant,
    Objective,
    Space,
    Traits,
    VelocityModel,
)
from rectiflow.flows.needs import SCORE, check
from rectiflow.flows.randomness import seeded
from rectiflow.flows.sources import Normal, Source
from rectiflow.limits import require_memory
from rectiflow.networks import Pretrained
from rectiflow.runs.folder import Run
from rectiflow.runs.migrations import migrate_specs
from rectiflow.runs.stages import Stage


@dataclass
class Specs:
    """data.json: all that a run's models need to know of its data."""

    data: DataSpec
    source: DataSpec | None  # None for noise.
    independent: bool  # Whether round 1's coupling was.
    blueprint: dict[str, Any] | None = None  # A pretrained network's architecture.

    @classmethod
    def read(cls, run: Run, name: str = "data.json") -> Specs:
        with reading(run.file(name)):
            stored = migrate_specs(read_json(run.file(name)), run.config)
            data, source = (restore_spec(stored[end], run.trusted) for end in ("data", "source"))
            assert data
            return cls(data, source, stored["independent"], stored.get("blueprint"))

    def write(self, file: Path) -> None:
        ends = {"data": self.data.state(), "source": self.source and self.source.state()}
        write_json(file, vars(self) | ends)


def restore_spec(state: dict[str, Any] | None, trusted: bool) -> DataSpec | None:
    if state and trusted:
        with suppress(ImportError):  # Restoring then says what is missing.
            import_module(state["codec"]["kind"].rpartition(".")[0])
    return DataSpec.restore(state) if state else None


def stage_objective(run: Run, stage: Stage) -> Objective:
    with seeded(run.settings.seed, "objective", stage.number):
        objective = run.build(stage.objective, offer=stage.objective_offer)
    if not isinstance(objective, Objective):
        raise Refused(f"{type(objective).__name__} must subclass rectiflow.flows.Objective.")
    return objective


@contextmanager
def within_memory() -> Iterator[None]:
    """Count parameters as they are made, which is before their memory is filled."""
    total, advice = 0, "Choose a smaller network."

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal total
        total += parameter.nbytes
        require_memory("The network and its average", 2 * total, advice)

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        require("allocate" not in str(error), f"The network does not fit in memory. {advice}")
        raise


def new_conditioning(run: Run, data: DataSpec) -> Conditioning:
    if data.given:
        require(
            not run.settings.conditional, "data.condition takes no classes: set conditional=false."
        )
        data.given.dropout = run.settings.label_dropout
        return data.given  # type: ignore[no-any-return]
    offer = {"classes": data.classes, "dropout": run.settings.label_dropout}
    conditional = run.settings.conditional
    return run.build(run.settings.conditioning, offer=offer) if conditional else Conditioning()


def new_space(run: Run, data: DataSpec) -> Space:
    chosen: Space = run.build(run.settings.space)
    own = data.codec.space()
    require(
        not own or type(chosen) is Euclidean, "The table's columns choose its space: leave it out."
    )
    return own or chosen


def new_model(run: Run, stage: Stage, specs: Specs, device: torch.device) -> VelocityModel:
    settings, objective = run.settings, stage_objective(run, stage)
    averages, lead = (
        objective.averages,
        objective.lead if stage.number == 2 and stage.distilled_steps == 1 else 0,
    )
    conditioning = new_conditioning(run, specs.data)
    # A network is asked only for what this run uses, so a user's own need not support more.
    given = conditioning.network_settings() | {"spans": averages, "blueprint": specs.blueprint}
    used = {name: value for name, value in given.items() if value}
    space = new_space(run, specs.data)
    with seeded(settings.seed, "weights"), within_memory():
        shape = space.network_shapes(specs.data.shape)[0]
        offer = {"shape": shape, "attended": conditioning.attended}
        network = run.build(settings.network, offer=offer, **used)
    path = run.build(stage.path, scheduler=run.build(stage.scheduler))
    prediction = run.build(settings.prediction)
    if isinstance(network, Pretrained):
        prediction = network.prediction(path, prediction, as_trained=stage.number == 1)
    bfloat16 = uses_bfloat16(settings.trainer.precision, specs.data.shape, device)
    model = VelocityModel(network, path, prediction, space, conditioning, averages, bfloat16, lead)
    model.precondition(specs.data, specs.source)
    return model.to(device)


def uses_bfloat16(precision: str, shape: list[int], device: torch.device) -> bool:
    """`auto` means convolutions on hardware with bfloat16 instructions. Elsewhere it loses."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return len(shape) > 2 and torch.cuda.get_device_capability(device)[0] >= 8
    return len(shape) > 2 and device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def assemble(run: Run, stage: Stage, specs: Specs, model: VelocityModel, source: Source) -> Flow:
    settings, k = run.settings, stage.distilled_steps
    noise, independent = specs.source is None, specs.independent and stage.number == 1
    traits = Traits(
        noise, independent, k, stage.held_guidance, model.space.normal, model.space.continuous
    )
    sampling_path = None
    if settings.sampling_scheduler:
        check("A change of scheduler", SCORE, traits.facts)
        require(not model.averages, "A MeanFlow model keeps its scheduler: leave it out.")
        sampling_path = Interpolant(run.build(settings.sampling_scheduler))
    offer = {"path": sampling_path or model.path}
    sampler = Euler(k) if k else run.build(settings.sampler, offer=offer)
    guidance = traits.held_guidance if traits.guidance_is_fixed else settings.guidance
    traits.check_sampler(sampler)
    traits.guidance_left(guidance, model.conditioning.blank())
    return Flow(
        model=model,
        data=specs.data,
        source=source,
        sampler=sampler,
        traits=traits,
        source_data=specs.source,
        guidance=guidance,
        autoguidance=settings.autoguidance if model.early else 1.0,
        sampling_path=sampling_path,
        batch_size=settings.evaluation.batch_size or default_batch(specs.data.shape, model),
        run=run.path,
    )


def default_batch(shape: list[int], model: VelocityModel) -> int:
    """A processor is fastest on a large image network when the activations fit in its cache."""
    work = sum(weight.numel() for weight in model.network.parameters()) * math.prod(shape)
    return 32 if len(shape) > 2 and work > 4e9 and model.mean.is_cpu else 2**31


def read_tensors(file: Path) -> dict[str, Tensor]:
    with reading(file):
        return load_file(file)


def stored_source(run: Run, specs: Specs, model: VelocityModel) -> Source:
    if specs.source is None:
        return Normal(specs.data.shape, model.space)
    if (file := run.file("source.safetensors")).exists():
        return Points(read_tensors(file)["points"])
    generated: Source = run.build(run.settings.source)
    return generated


def load_flow(run: Run, stage: Stage, device: torch.device | str = "cpu") -> Flow:
    """A finished stage's kept weights, from the run folder alone."""
    specs, file = Specs.read(run), run.file("weights.safetensors", stage)
    model = new_model(run, stage, specs, torch.device(device)).eval().requires_grad_(False)
    with reading(file):
        model.network.load_state_dict(load_file(file))
    if run.settings.autoguidance != 1 and (file := run.file("early.safetensors", stage)).exists():
        with reading(file):
            model.remember(load_file(file))
    return assemble(run, stage, specs, model, stored_source(run, specs, model))
