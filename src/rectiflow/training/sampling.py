"""`rectiflow sample`: new samples, or a file's rows or images carried along the flow."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from rectiflow.data.inputs import read_given, read_inputs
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
    given: str | None
    times: list[float | None]


def sample(folder: str, trust: bool, config: Any, request: dict[str, Any]) -> None:
    run, asked = (
        replace(Run.open(folder, trust), config=OmegaConf.create(config)),
        Request(**request),
    )
    world, backwards = World.join(run.settings.trainer.accelerator), asked.backwards
    flow = load_flow(run, run.trained_stage(asked.round), world.device).between(*asked.times)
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
    conditioning, inputs, known = flow.model.conditioning, None, None
    if asked.input:
        check("input=", [Need.CONTINUOUS], flow.traits.facts)
        require(not flow.data.given, "This model takes given=, and no input=.")
        labelled = conditioning.blank() != {} and asked.label is None
        options = asked.reading | {"label": flow.data.label if labelled else None}
        inputs = read_inputs(Path(asked.input), start, options)
    total = inputs.count if inputs else asked.n or (64 if end.codec.images else 2048)
    files, each, given = inputs and inputs.files, asked.n or 1, flow.data.given
    if asked.given:
        require(given, "given= needs a model trained with data.condition.")
        known = read_given(Path(asked.given), given, asked.reading)
        total = known.count * each
        files = known.files and [
            f"{f}.{k}" if each > 1 else f for f in known.files for k in range(each)
        ]
    size, counts, shown = chunk_size(flow.shape), [], replace(end, label=flow.data.label)
    tabled = given and asked.out.lower().endswith(".csv")

    def given_rows(first: int, n: int) -> Tensor:
        if not known:
            return given.values(None)  # type: ignore[no-any-return]
        rows = torch.arange(first, first + n) // each
        return known.rows(int(rows[0]), int(rows[-1]) + 1)[0][rows - rows[0]]

    def chunk(first: int) -> tuple[Chunk, int]:
        if inputs:
            x, names = inputs.rows(first, first + size)
            x, generator = start.encode(x), stream(asked.seed, "given", first)
            condition = flow.condition(len(x), names)
        else:
            x, condition, generator = flow.start((asked.seed,), first, total)
        values = given and given_rows(first, len(x))
        condition |= flow.condition(len(x), asked.label, values)
        z, nfe = flow.solve(x, condition, generator, sampler, asked.guidance, backwards)
        if not z.isfinite().all():
            raise Failed("The samples are not finite. Use more steps, or less guidance.")
        x = (end.decode if inputs else end.samples)(z.cpu())
        x = given.complete(x, values) if given else x
        x = given.beside(end, x, values)[1] if tabled else x
        return Chunk(x, conditioning.names(condition)), nfe

    def chunks() -> Iterator[Chunk]:
        for result, nfe in world.map("sampling", chunk, range(0, total, size)):
            counts.append(nfe)
            yield result

    if tabled:
        shown = given.beside(end, torch.zeros(1, *end.value_shape), given_rows(0, 1))[0]
    export = exporter(Path(asked.out), total, shown, files or None)
    if world.leads:
        export(chunks())
        nfe = sum(counts) / len(counts)
        print(f"Wrote {total:,} samples at NFE {nfe:g} to {printable(asked.out)}")
    else:
        deque(chunks(), 0)
