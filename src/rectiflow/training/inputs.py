"""A run's data, source and coupling: loaded once, and checked against what the run knows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from hashlib import sha256

import torch
from safetensors.torch import save
from torch import Generator

from rectiflow.data.latents import encoded
from rectiflow.data.module import FlowData
from rectiflow.data.pairs import CoupledPairs, PairSource, StoredPairs
from rectiflow.data.points import Dataset, Points
from rectiflow.errors import Refused, require
from rectiflow.files import write
from rectiflow.flows import (
    Codec,
    Conditioning,
    Coupling,
    DataSpec,
    Normal,
    OptimalTransport,
    Pixels,
    Space,
)
from rectiflow.flows.conditions import Condition
from rectiflow.flows.precision import float64_device
from rectiflow.flows.randomness import stream
from rectiflow.flows.sources import Source
from rectiflow.progress import note
from rectiflow.reports.text import console_text
from rectiflow.runs.assembly import (
    Specs,
    new_conditioning,
    new_space,
    read_tensors,
    stage_objective,
)
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.world import World

STORED_SOURCE_BYTES = 2**26


@dataclass
class RunData:
    run: Run
    data: FlowData
    source: FlowData | Normal
    coupling: Coupling
    specs: Specs
    world: World

    @classmethod
    def load(cls, run: Run, world: World) -> RunData:
        settings, trust = run.settings, {"trusted": run.trusted}
        coupling: Coupling = run.build(settings.coupling)
        coupling.check_pool(settings.batch_size)
        coupling.pool = coupling.pool or settings.batch_size
        file = next((f for f in ("data.json", "initial.json") if run.file(f).exists()), None)
        codecs = [run.build(settings.codec) if settings.codec else None for _ in range(2)]
        known, own = Specs.read(run, file) if file else None, file == "data.json"
        with world.leader_first():
            data = run.build(settings.data, offer=trust)
        if getattr(data, "sampled", False):  # A stream may show each process other rows.
            with world.together():
                sample = data.load() if world.leads else None
            data.dataset = world.broadcast(sample)
        with world.leader_first():
            space = run.build(settings.space)
            spec = loaded(data, "data", codecs[0], space, known.data if known else None, own)
            offer = trust | {"shape": spec.shape, "space": new_space(run, spec)}
            source, source_spec = run.build(settings.source, offer=offer), None
            if first := data.own_source():
                require(
                    isinstance(source, Normal), "Snapshots start from the first: leave source out."
                )
                source, source_spec = first, replace(first.dataset.spec(), axes=[])
            elif not isinstance(source, Normal):
                if coupling.by_row:
                    source.pair_with(data)
                codec = None if getattr(source, "generated", False) else codecs[1]
                source_spec = loaded(
                    source, "source", codec, space, known.source if known else None, own
                )
        specs = Specs(spec, source_spec, coupling.independent, known.blueprint if known else None)
        inputs = cls(run, data, source, coupling, specs, world)
        inputs.check()
        if settings.conditional:
            classes = [*spec.classes]
            more = f" and {len(classes) - 12} more" if len(classes) > 12 else ""
            note(console_text(f"Classes: {', '.join(classes[:12])}{more}"))
            require(
                not known or classes == [*known.data.classes],
                "The data has classes that the init_from run lacks. Leave them out.",
            )
        return inputs

    @property
    def source_dataset(self) -> Dataset | None:
        return None if isinstance(self.source, Normal) else self.source.dataset

    @property
    def identity(self) -> str | None:
        """What tells runs on different data apart. Settings tell that which is not held."""
        ends = [end for end in (self.data, self.source) if isinstance(end, FlowData)]
        marks = [m for end in ends if not (end.generated or end.sampled) for m in end.dataset.marks]
        return sha256(repr(marks).encode()).hexdigest()[:8] if marks else None

    def check(self) -> None:
        data, source, settings = self.data.dataset, self.source_dataset, self.run.settings
        require(
            data.classes or not settings.conditional,
            "conditional=true needs labelled data: put every image in a class folder, or name a"
            " table's data.label.",
        )
        if source:
            spaces = [end.space for end in (data, source)]
            require(
                all(space is None or space.continuous for space in spaces)
                and type(spaces[0]) is type(spaces[1]),
                "Data to data needs the same kinds of column at both ends, with no categories or"
                " gaps. Choose them with data.columns and source.columns.",
            )
            require(
                source.shape == data.shape,
                f"The source has shape {source.shape} and the data {data.shape}. They must match.",
            )
            shared = [name for name in data.columns if name in source.columns]
            require(
                all(source.columns.index(name) == data.columns.index(name) for name in shared),
                "The source has the data's columns in another order. Put them in the data's order,"
                f" as in source.columns=[{','.join(data.columns[:20])}].",
            )
            require(
                data.train.codes is None or data.train.codes.shape[1] == 1,
                "Latents are not mirrored together with their source: set data.flip=false.",
            )
            require(
                settings.source.get("label") is None and not settings.source.get("flip"),
                "A source takes no label and no flip of its own: leave them out, and choose its"
                " columns with source.columns.",
            )
        require(
            not getattr(self.source, "sampled", False),
            "A source cannot be streamed: pass an array.",
        )
        pairs = self.pairs(self.run.stages[0], held_out=False)  # It may refuse the coupling.
        if self.specs.data.times:
            require(type(pairs) is not CoupledPairs, "data.time needs recipe=snapshots.")
            require(
                len(self.run.stages) == 1
                and not stage_objective(self.run, self.run.stages[0]).averages,
                "Reflow, distillation and MeanFlow skip the snapshots in between: leave them out.",
            )
        if data.given:
            require(
                not (self.coupling.whole or self.coupling.by_row or source),
                "With data.condition, a flow starts from noise, coupled within a batch: leave"
                " source out, and use coupling=independent or ot.",
            )
            require(not settings.codec or not data.given.partial, "With masks, leave codec out.")
            if self.coupling.matches:
                note("The coupling matches only rows with equal given values, to avoid bias.")
        if self.coupling.by_row:
            require(
                not settings.conditional,
                "coupling=paired takes no classes, since new source points would have none: use"
                " conditional=false.",
            )
            sizes = [(len(d.train), len(d.held_out)) for d in (source, data) if d]
            require(
                source and sizes[0] == sizes[1],
                "coupling=paired needs a source with exactly as many rows or images as the data.",
            )

    def save(self) -> None:
        """Store what the run needs to be loaded without its data."""
        if isinstance(points := self.origins(held_out=True), Points):
            rows = points.spread_over(max(STORED_SOURCE_BYTES // points.values[0].nbytes, 1))
            pixels = points.values.dtype == torch.uint8 and type(points.codec) is Pixels
            kept = points.values[rows] if pixels else points.take(rows)
            write(self.run.file("source.safetensors"), save({"points": kept.contiguous()}))
        self.specs.write(self.run.file("data.json"))

    def source_points(self, held_out: bool) -> Points | Normal:
        if isinstance(self.source, Normal):
            return self.source
        return self.source.dataset.held_out if held_out else self.source.dataset.train

    def origins(self, held_out: bool) -> Source:
        """Where a flow's samples start. Generated sources make fresh points."""
        fresh = getattr(self.source, "generated", False)
        return self.source if fresh else self.source_points(held_out)  # type: ignore[return-value]

    def points(self, held_out: bool) -> Points:
        return self.data.dataset.held_out if held_out else self.data.dataset.train

    def examples(self, held_out: bool) -> Callable[[int, Generator], Condition] | None:
        """Where conditions cannot be made up, those of real points."""
        given, points = self.specs.data.given, self.points(held_out)

        def draw(n: int, generator: Generator) -> Condition:
            index = torch.randint(len(points), (n,), generator=generator)
            return points.conditioned(index, given, generator)[1]

        return draw if given else None

    def pairs(self, stage: Stage, held_out: bool) -> PairSource:
        conditioning = new_conditioning(self.run, self.specs.data)
        if stage.pairs:
            file = self.run.file("held_out_pairs.npy" if held_out else "pairs.npy", stage)
            return StoredPairs(file, [*(self.examples(False) or conditioning.sample)(1, stream())])
        # A coupling that is fitted to the training points has nothing to say of others.
        stand_in = held_out and self.coupling.whole
        offer = {
            "source": self.source_points(held_out),
            "data": self.points(held_out),
            "coupling": OptimalTransport(256) if stand_in else self.coupling,
            "conditioning": conditioning,
            "flip": self.data.flip and not held_out,
            "module": self.data,
            "group": self.world,
            "held_out": held_out,
        }
        pairs: PairSource = self.run.build(self.run.settings.pair_source, offer=offer)
        return pairs

    def fit_coupling(self, conditioning: Conditioning) -> None:
        file, data = self.run.file("potentials.safetensors"), self.points(held_out=False)
        world, device = self.world, float64_device(self.world.device)
        with world.together():
            if world.leads and not file.exists():
                source, generator = self.origins(False), stream(self.run.settings.seed, "fit")
                groups = conditioning.groups(
                    conditioning.of_data(data.values, data.beside(slice(None)), None)
                )
                uneven = self.coupling.fit(
                    data.take(torch.arange(len(data))).to(device),
                    None if groups is None else groups.to(device),
                    lambda n: source.draw(n, generator).to(device),
                )
                note(f"The coupling uses the data evenly to χ² = {uneven:.3f}.")
                write(file, save({name: x.cpu() for name, x in self.coupling.state.items()}))
        self.coupling.state = read_tensors(file)


def adopt(module: FlowData, dataset: Dataset) -> Dataset:
    if dataset.train.codec.operations:
        require(not module.sampled, "A stream cannot be encoded ahead: use data=folder.")
        dataset, module.flip = encoded(dataset, module.flip), False
    module.dataset = dataset
    return dataset


def loaded(
    module: FlowData, end: str, codec: Codec | None, space: Space, known: DataSpec | None, own: bool
) -> DataSpec:
    """Load it under the chosen codec, or in the units `known` from this run or an earlier one."""
    if not isinstance(module, FlowData):
        raise Refused(f"{type(module).__name__} must subclass rectiflow.data.module.FlowData.")
    module.prepare_data()
    module.setup("fit")
    if known is None:
        numeric = all(c["kind"] != "category" and "missing" not in c for c in module.dataset.schema)
        require(
            numeric or not codec, "Categories and gaps need the table's own codec: leave codec out."
        )
        return adopt(module, replace(module.dataset, codec=codec)).spec(space)
    different = (
        f"The {end} is not what this run was trained on. Point {end}.path at the original, or start"
        " a new run."
    )
    shape, columns = [*module.dataset.train.values.shape[1:]], module.dataset.columns
    require(
        shape == known.value_shape
        and (columns == known.columns or not (columns and known.columns)),
        different
        if own
        else f"The init_from run's {end} has shape {known.value_shape} and columns {known.columns},"
        f" and this one's {shape} and {columns}. They must match.",
    )
    spec = adopt(module, module.dataset.in_units_of(known)).spec(space)
    if not own:
        require(spec.times == known.times, "The init_from run has other snapshots' times.")
        return replace(known, classes=spec.classes, label=spec.label, fingerprint=spec.fingerprint)
    if known.fingerprint is None:  # A table of format 1 is known by the mean of its training rows.
        varying = known.codec.stretch(torch.zeros(known.shape))[1] > 0
        same = bool(
            (torch.tensor(spec.mean) - torch.tensor(known.mean))[varying].abs().max() < 2e-6
        )
    else:  # Generated points can differ in their last bit between machines, and samples at will.
        same = module.generated or module.sampled or spec.fingerprint == known.fingerprint
    require(same, different)
    return replace(known, fingerprint=spec.fingerprint)
