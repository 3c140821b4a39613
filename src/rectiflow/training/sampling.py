"""`rectiflow sample`: new samples, or a file's rows or images carried along the flow."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from rectiflow.data.inputs import Inputs, read_inputs
from rectiflow.errors import Failed, require
from rectiflow.files import printable, read_json
from rectiflow.flows import Need
from rectiflow.flows.flow import chunk_size
from rectiflow.flows.needs import check
from rectiflow.flows.randomness import stream
from rectiflow.runs.assembly import load_flow
from rectiflow.runs.exports import Chunk, exporter
from rectiflow.runs.folder import Run
from rectiflow.training.world import World


def sample(
    folder: str,
    trust: bool,
    config: Any,
    own_sampler: bool,
    round: str,
    n: int | None,
    seed: int,
    label: str | None,
    input: str | None,
    reading: dict[str, Any],
    backwards: bool,
    out: str,
) -> None:
    run = replace(Run.open(folder, trust), config=OmegaConf.create(config))
    world, card = World.join(run.config.trainer.accelerator), read_json(run.file("data.json"))
    flow = load_flow(run, run.trained_stage(round), world.device)
    sampler = flow.backward_sampler if backwards else flow.sampler
    if own_sampler:
        sampler = run.build(
            run.config.sampler, offer={"path": flow.sampling_path or flow.model.path}
        )
    flow.check_sampler(sampler)

    # Each end of the flow: what is known of its data, and its units.
    source = card["source"] or card["data"], flow.source_units
    ends = [source, (card["data"], flow.units)]
    (start, start_units), (end, end_units) = ends[::-1] if backwards else ends
    if backwards:
        check("Inversion", [Need.VELOCITY], flow.facts)
    given: Inputs | None = None
    column = run.config.data.get("label")
    label_column = None if column is None else str(column)
    if input:
        options = reading | {"label": label_column if flow.classes and label is None else None}
        given = read_inputs(Path(input), [*flow.shape], start["columns"], options)
    total = len(given) if given else n or (64 if len(flow.shape) == 3 else 2048)
    asked = flow.labels(label, 1)
    size, counts = chunk_size(flow.shape), []

    def chunk(first: int) -> tuple[Chunk, int]:
        labels: Tensor | None
        if given:
            x, names = given.rows(first, first + size)
            x, generator = start_units.encode(x.to(flow.device)), stream(seed, "given", first)
            labels = flow.labels(names, len(x))
        else:
            x, labels, generator = flow.start((seed,), first, total)
        labels = labels if asked is None else asked.expand(len(x))
        z, nfe = flow.solve(x, labels, generator, sampler, backwards=backwards)
        if not torch.isfinite(z).all():
            raise Failed("The samples are not finite. Use more steps, or less guidance.")
        values = end_units.decode(z) if backwards else flow.decode(z)
        classes = [*flow.classes]
        named = None if labels is None else [classes[i] for i in labels.tolist()]
        return Chunk(values.cpu(), named), nfe

    def chunks() -> Iterator[Chunk]:
        for result, nfe in world.map("sampling", chunk, range(0, total, size)):
            counts.append(nfe)
            yield result

    noise = backwards and not card["source"]
    require(
        not (noise and len(flow.shape) == 3) or out.lower().endswith(".npy"),
        "Noise does not survive being stored as 8-bit pixels: use out=FILE.npy.",
    )
    names = given.files if given else None
    export = exporter(
        Path(out), total, [*flow.shape], end["columns"], label_column or "label", names
    )
    if world.leads:
        export(chunks())
        print(f"Wrote {total:,} samples at NFE {sum(counts) / len(counts):g} to {printable(out)}")
    else:
        for _ in chunks():
            pass
