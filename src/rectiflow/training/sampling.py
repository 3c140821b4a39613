"""`rectiflow sample`: new samples, or a file's rows or images carried along the flow."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from rectiflow.data.inputs import read_inputs
from rectiflow.errors import Failed, require
from rectiflow.files import printable
from rectiflow.flows.needs import ODE, Need, check
from rectiflow.flows.randomness import stream
from rectiflow.flows.sources import chunk_size
from rectiflow.reports.sample_files import Chunk, exporter
from rectiflow.runs.assembly import load_flow
from rectiflow.runs.folder import Run
from rectiflow.training.world import World


@dataclass
class Request:
    round: str
    out: str
    n: int | None
    seed: int
    label: str | None
    guidance: float | None
    own_sampler: bool
    input: str | None
    reading: dict[str, Any]
    backwards: bool


def sample(folder: str, trust: bool, config: Any, request: dict[str, Any]) -> None:
    run, asked = (
        replace(Run.open(folder, trust), config=OmegaConf.create(config)),
        Request(**request),
    )
    world, backwards = World.join(run.settings.trainer.accelerator), asked.backwards
    flow = load_flow(run, run.trained_stage(asked.round), world.device)
    sampler = flow.backward_sampler if backwards else flow.sampler
    if asked.own_sampler:
        offer = {"path": flow.sampling_path or flow.model.path}
        sampler = run.build(run.settings.sampler, offer=offer)
    if backwards:
        check("Inversion", ODE, flow.traits.facts)
        require(
            flow.source_data or not flow.data.codec.images or asked.out.lower().endswith(".npy"),
            "Noise does not survive being stored as 8-bit pixels: use out=FILE.npy.",
        )

    # Noise goes under the data's column names.
    origin = flow.source_data or replace(
        flow.origin, columns=flow.columns if flow.shape == flow.data.value_shape else []
    )
    start, end = (flow.data, origin) if backwards else (origin, flow.data)
    conditioning, given = flow.model.conditioning, None
    if asked.input:
        check("input=", [Need.CONTINUOUS], flow.traits.facts)
        labelled = conditioning.blank() != {} and asked.label is None
        options = asked.reading | {"label": flow.data.label if labelled else None}
        given = read_inputs(Path(asked.input), start, options)
    total = given.count if given else asked.n or (64 if end.codec.images else 2048)
    size, counts = chunk_size(flow.shape), []

    def chunk(first: int) -> tuple[Chunk, int]:
        if given:
            x, names = given.rows(first, first + size)
            x, generator = start.encode(x), stream(asked.seed, "given", first)
            condition = flow.condition(len(x), names)
        else:
            x, condition, generator = flow.start((asked.seed,), first, total)
        condition |= flow.condition(len(x), asked.label)
        z, nfe = flow.solve(x, condition, generator, sampler, asked.guidance, backwards)
        if not z.isfinite().all():
            raise Failed("The samples are not finite. Use more steps, or less guidance.")
        return Chunk(
            (end.decode if given else end.samples)(z.cpu()), conditioning.names(condition)
        ), nfe

    def chunks() -> Iterator[Chunk]:
        for result, nfe in world.map("sampling", chunk, range(0, total, size)):
            counts.append(nfe)
            yield result

    end = replace(end, label=flow.data.label)
    export = exporter(Path(asked.out), total, end, given.files if given else None)
    if world.leads:
        export(chunks())
        nfe = sum(counts) / len(counts)
        print(f"Wrote {total:,} samples at NFE {nfe:g} to {printable(asked.out)}")
    else:
        deque(chunks(), 0)
