"""Learning what a run's config would have said, from the data in a user's own Trainer."""

from collections.abc import Callable
from dataclasses import replace
from inspect import signature
from itertools import tee
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Generator, Tensor, nn

from rectiflow import flows
from rectiflow.data.loaders import Unpacked, exists, points_of, shuffled
from rectiflow.data.module import FlowData
from rectiflow.data.points import Dataset, Points, split
from rectiflow.errors import Refused, require
from rectiflow.flows import DataSpec, Flow, Standardise, VelocityModel
from rectiflow.flows.needs import check
from rectiflow.flows.spec import as_floats
from rectiflow.networks.base import Network

UNEVEN = 20  # The ratio of two columns' spreads, from which each gets its own units.


def uneven(x: Tensor) -> bool:
    """Whether these are rows whose small columns would be lost beside their large ones."""
    if x.ndim != 2 or len(x) < 32 or not x.is_floating_point():
        return False
    spreads = x.std(0)
    return bool(0 < UNEVEN * spreads.min() < spreads.max())


def spec_of(trainer: Trainer, space: flows.Space) -> tuple[DataSpec, DataSpec | None]:
    """Of the training data, and of its source if the batches bring one."""
    if isinstance(module := trainer.datamodule, FlowData):  # type: ignore[attr-defined]
        require(not module.own_source(), "Snapshots are chained by a run: use rectiflow.train.")
        own = module.dataset.train.codec.space()
        require(
            not own or not space.normal,
            "These columns are not all numbers: give FlowMatching space=data.dataset.space, and a"
            " network for its network_shapes.",
        )
        return module.dataset.spec(space), None
    loader: Any = trainer.train_dataloader
    batches, again, first = tee(shuffled(loader), 3)
    ends = [batches]
    if next(first).x0 is not None:
        ends.append(Unpacked(b.x0, None, {}) for b in again if b.x0 is not None)
    specs: list[DataSpec | None] = []
    for end in ends:
        points = points_of(end, 2**14)
        count = 0 if points.labels is None else int(points.labels.max()) + 1
        codec = Standardise() if len(ends) == 1 and space.normal and uneven(points.values) else None
        specs.append(Dataset(points, points, [*map(str, range(count))], codec=codec).spec(space))
    data, source = trainer.strategy.broadcast([*specs, None][:2])
    assert data
    return data, source


def dataset_of(trainer: Trainer, rows: int, convert: Callable[[Tensor], Tensor]) -> Dataset:
    """Up to `rows` points of each loader. Without a validation loader, some are held out."""
    if isinstance(module := trainer.datamodule, FlowData):  # type: ignore[attr-defined]
        return module.dataset

    def read(loader: Any) -> Points:
        batches, first = tee(shuffled(loader[0] if isinstance(loader, list) else loader))
        return points_of(batches, rows * next(first).x[0].numel(), convert)

    sets = [*map(read, filter(exists, (trainer.train_dataloader, trainer.val_dataloaders)))]
    train, held_out = sets if len(sets) == 2 else split(sets[0])
    return Dataset(train, held_out)


def takes(network: nn.Module, name: str) -> bool:
    if (
        name == "given"
        and isinstance(network, Network)
        and "given_shape" in signature(type(network)).parameters
    ):
        return "given_shape" in network.built_with
    if name == "label" and isinstance(network, Network):
        return bool(network.built_with.get("classes", getattr(network, "label", None)))
    named = signature(network.forward).parameters
    return name in named or any(p.kind == p.VAR_KEYWORD for p in named.values())


def conditioning_for(
    model: VelocityModel, data: DataSpec, trainer: Any
) -> tuple[flows.Conditioning, bool]:
    """The model's conditioning, and whether the classes' shares have yet to be counted."""
    network, chosen = model.network, model.conditioning
    if data.given:
        wanted = data.given.network_settings()
        require(takes(network, "given"), f"The network must take given: build it with {wanted}.")
        return data.given, False
    if type(chosen) is not flows.Conditioning or not (data.classes and takes(network, "label")):
        return chosen, False
    dropout = 0.1 if isinstance(network, Network) else 0.0  # A user's own need not know label −1.
    return flows.Labels(data.classes, dropout), not isinstance(trainer.datamodule, FlowData)


def new_flow(
    model: VelocityModel,
    conditioning: flows.Conditioning,
    coupling: flows.Coupling,
    objective: flows.Objective,
    data: DataSpec,
    source: DataSpec | None,
) -> Flow:
    space = model.space
    traits = flows.Traits(
        source is None, coupling.independent, None, 1, space.normal, space.continuous
    )
    if isinstance(space, flows.Categorical):
        data = replace(data, codec=flows.Tokens())
    for part in (model.path, coupling, objective):
        check(type(part).__name__, part.needs, traits.facts)
    require(
        not coupling.whole, f"{type(coupling).__name__} is fitted by a run: use rectiflow.train."
    )
    require(source or not coupling.by_row, 'A paired coupling needs batches with "x0".')
    model.conditioning = conditioning
    start = flows.Withheld() if source else flows.Normal(data.shape, model.space)
    return Flow(model, data, start, flows.Midpoint(), traits, source)


def to_pairs(
    batch: Unpacked, flow: Flow, coupling: flows.Coupling, generator: Generator, dtype: torch.dtype
) -> flows.Pairs:
    """Labels that the network does not take are left out. Anything else must reach it."""
    model, codec, condition = flow.model, flow.data.codec.to(batch.x.device), {}
    if given := flow.data.given:
        condition = given.of_data(as_floats(batch.x, codec), batch.condition, generator)
    for name, value in ({} if given else batch.condition).items():
        if takes(model.network, name):
            kind = dtype if value.is_floating_point() else torch.long if name == "label" else None
            condition[name] = value.to(kind or value.dtype)
        elif name != "label":
            raise Refused(f"The batch has {name!r}, which the network's forward does not take.")
    x1 = codec.draw(as_floats(batch.x, codec), generator).to(dtype)
    x0 = model.space.noise(x1.shape, generator) if batch.x0 is None else as_floats(batch.x0, codec)
    x0 = x0.to(dtype)
    if coupling.independent and batch.x0 is not None:  # Else the rows would stay paired.
        x0 = x0[torch.randperm(len(x0), generator=generator, device=generator.device)]
    if coupling.matches:
        x1 = x1[coupling(x0, x1, model.conditioning.groups(condition), generator)]
    return flows.Pairs(x0, x1, condition)
