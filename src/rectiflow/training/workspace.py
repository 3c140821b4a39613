"""What a job loads once for all its stages: data, source, coupling and features."""

from dataclasses import replace

import torch
from safetensors.torch import load_file, save

from rectiflow.data.module import FlowData
from rectiflow.data.pairs import CoupledPairs
from rectiflow.data.points import Dataset, Points
from rectiflow.data.toy import Toy
from rectiflow.errors import require
from rectiflow.files import read_json, write, write_json
from rectiflow.flows import Coupling, Normal, Semidiscrete
from rectiflow.flows.flow import Source
from rectiflow.flows.randomness import stream
from rectiflow.flows.semidiscrete import MAX_POINTS
from rectiflow.metrics.reference import Reference
from rectiflow.progress import note
from rectiflow.runs.assembly import Card
from rectiflow.runs.folder import Run
from rectiflow.runs.text import console_text
from rectiflow.training.world import World

STORED_SOURCE_BYTES = 2**26


class Workspace:
    reference: Reference | None = None

    def __init__(self, run: Run, world: World) -> None:
        self.run, self.world, config = run, world, run.config
        self.coupling: Coupling = run.build(config.coupling)
        self.coupling.pool = self.coupling.pool or config.batch_size
        self.pair_device = torch.device("cpu") if self.coupling.on_host else world.device
        with world.leader_first():
            self.module: FlowData = run.build(config.data)
            self.data = loaded(self.module)
            self.source_module = run.build(config.source, offer={"shape": self.data.shape})
            normal = isinstance(self.source_module, Normal)
            self.source = None if normal else loaded(self.source_module)
        self.check()
        self.card = self.describe()
        if config.conditional:
            classes = self.data.classes
            more = f" and {len(classes) - 12} more" if len(classes) > 12 else ""
            note(console_text(f"Classes: {', '.join(classes[:12])}{more}"))

    def check(self) -> None:
        data, source, config = self.data, self.source, self.run.config
        require(
            data.classes or not config.conditional,
            "conditional=true needs labelled data: put every image in a class folder, or name a"
            " table's data.label.",
        )
        if source:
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
                config.source.get("label") is None and not config.source.get("flip"),
                "A source takes no label and no flip of its own: leave them out, and choose its"
                " columns with source.columns.",
            )
        if self.coupling.by_row:
            require(
                not config.conditional,
                "coupling=paired takes no classes, since new source points would have none: use"
                " conditional=false.",
            )
            sizes = [(len(d.train), len(d.held_out)) for d in (source, data) if d]
            require(
                source and sizes[0] == sizes[1],
                "coupling=paired needs a source with exactly as many rows or images as the data.",
            )
        require(
            len(data.train) <= MAX_POINTS or not isinstance(self.coupling, Semidiscrete),
            f"coupling=semidiscrete takes at most {MAX_POINTS:,} training points: use coupling=ot.",
        )

    def describe(self) -> Card:
        """The stored card if there is one, once the data is known to be the same."""
        card: Card = {
            "data": self.data.describe(),
            "source": self.source.describe() if self.source else None,
            "independent": self.coupling.independent,
        }
        if not self.run.file("data.json").exists():
            return card
        stored: Card = read_json(self.run.file("data.json"))
        for part, module in [("data", self.module), ("source", self.source_module)]:
            # Generated points can differ in their last bit between machines.
            if stored[part] and not isinstance(module, Toy):
                require(
                    card[part]["fingerprint"] == stored[part]["fingerprint"],
                    f"The {part} is not what this run was trained on. Point {part}.path at the"
                    " original, or start a new run.",
                )
        return stored

    def save(self) -> None:
        """Store what the run needs to be loaded without its data."""
        if self.source and not isinstance(self.source_module, Toy):
            points = self.source.held_out.values
            rows = self.source.held_out.spread_over(max(STORED_SOURCE_BYTES // points[0].nbytes, 1))
            write(self.run.file("source.safetensors"), save({"points": points[rows]}))
        write_json(self.run.file("data.json"), self.card)

    def split(self, held_out: bool) -> Points:
        points = self.data.held_out if held_out else self.data.train
        return points if self.run.config.conditional else replace(points, labels=None)

    def source_points(self, held_out: bool) -> Points | Normal:
        if self.source is None:
            return Normal(self.data.shape)
        return self.source.held_out if held_out else self.source.train

    def origins(self, held_out: bool) -> Source:
        """Where a flow's samples start. Toy sources make fresh points."""
        generated = isinstance(self.source_module, Toy)
        return self.source_module if generated else self.source_points(held_out)

    def coupled(self, held_out: bool) -> CoupledPairs:
        source, data = self.source_points(held_out), self.split(held_out)
        if held_out:
            return CoupledPairs(source, data, self.coupling)
        if isinstance(self.coupling, Semidiscrete):
            self.fit_potentials(self.coupling, data)
        device = self.pair_device
        source = source.on(device) if isinstance(source, Points) else source
        return CoupledPairs(source, data.on(device), self.coupling, self.module.flip)

    def fit_potentials(self, coupling: Semidiscrete, data: Points) -> None:
        file, device = self.run.file("potentials.safetensors"), self.world.device
        with self.world.together():
            if self.world.leads and not file.exists():
                source, generator = self.origins(False), stream(self.run.config.seed, "fit")
                uneven = coupling.fit(
                    data.take(torch.arange(len(data)), device),
                    data.on(device).labels,
                    lambda n: source.draw(n, generator).to(device),
                )
                note(f"Semidiscrete OT uses the data evenly to χ² = {uneven:.3f}.")
                write(file, save(coupling.state))
        coupling.state = load_file(file, str(device))

    def load_reference(self, floor_count: int) -> Reference:
        """Real images in the chosen features."""
        config, world = self.run.config, self.world
        with world.leader_first():
            features = self.run.build(config.features, offer={"dataset": self.data})
        features.to(world.device)
        self.reference = Reference(features, self.data, config.evaluation.reference, world.device)
        self.reference.prepare(floor_count, world.map, world.gather)
        return self.reference


def loaded(module: FlowData) -> Dataset:
    require(
        isinstance(module, FlowData),
        f"{type(module).__name__} must subclass rectiflow.data.module.FlowData.",
    )
    module.prepare_data()
    module.setup("fit")
    return module.dataset
