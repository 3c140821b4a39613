"""Reflow's pairs: a teacher carries source points to the data, and both ends go to disk."""

import math
import os
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rectiflow.data.npy import write_header
from rectiflow.data.pairs import pair_dtype
from rectiflow.data.points import Points
from rectiflow.errors import Failed
from rectiflow.files import read_json, reading, write_json
from rectiflow.flows import Flow
from rectiflow.flows.conditions import rows_of
from rectiflow.flows.sources import chunk_size
from rectiflow.limits import require_disk
from rectiflow.runs.folder import Run
from rectiflow.runs.stages import Stage
from rectiflow.training.inputs import RunData
from rectiflow.training.preparation import teacher_of
from rectiflow.training.world import World

HELD_OUT_PAIRS = 1024


def require_space(run: Run, shape: list[int]) -> None:
    made = ("pairs.npy", "weights.safetensors")
    missing = [s for s in run.stages if not any(run.file(name, s).exists() for name in made)]
    needed = sum(stage.pairs for stage in missing) * (8 * math.prod(shape) + 4)
    written = sum(file.stat().st_size for file in run.path.glob("*/pairs.partial"))
    advice = "Lower reflow.pairs, or put the run elsewhere."
    require_disk("The pairs", needed - written, run.path, advice)


def make_pairs(inputs: RunData, stage: Stage, world: World) -> None:
    run, reflow = inputs.run, inputs.run.settings.reflow
    teacher = teacher_of(run, stage, run.stages[stage.number - 2], world.device)
    teacher.sampler = run.build(reflow.sampler)
    for name, n in [("pairs", stage.pairs), ("held_out_pairs", -(-stage.pairs // 50))]:
        held_out = name != "pairs"
        generate_pairs(
            run.file(f"{name}.npy", stage),
            min(n, HELD_OUT_PAIRS) if held_out else n,
            (run.settings.seed, name, stage.number),
            replace(teacher, source=inputs.origins(held_out), examples=inputs.examples(held_out)),
            inputs.points(held_out),
            reflow.real_share,
            world,
        )


def generate_pairs(
    file: Path,
    n: int,
    name: tuple[object, ...],
    teacher: Flow,
    real: Points,
    real_share: float,
    world: World,
) -> None:
    """Write n pairs, going on from wherever an earlier attempt stopped.

    A share `real_share` comes from carrying `real` data backwards (Lee et al., arXiv 2405.20320).
    The JSON file beside the pairs counts the rows that are safely on disk, and the time they took.
    """
    # Every file has a label, which is −1 in an unconditional run.
    unlabelled, conditioning = {"label": torch.tensor([-1])}, teacher.model.conditioning
    dtype = pair_dtype(teacher.shape, unlabelled | teacher.start(name, 0, 1)[1])
    size = chunk_size(teacher.shape)

    def chunk(first: int) -> bytes:
        x0, condition, generator = teacher.start(name, first, n)
        x1, made = torch.empty_like(x0), len(x0) - round(real_share * len(x0))
        for part, backwards in [(slice(made), False), (slice(made, None), True)]:
            given, found = (x1, x0) if backwards else (x0, x1)
            if not len(given[part]):
                continue
            if backwards:
                index = torch.randint(len(real), (len(x1) - made,), generator=generator)
                x1[part], theirs = real.conditioned(index, conditioning, generator)
                for key, values in theirs.items():
                    condition[key][part] = values
            own = rows_of(condition, part)
            found[part] = teacher.solve(given[part], own, generator, backwards=backwards)[0]
        if not (x0.isfinite().all() and x1.isfinite().all()):
            raise Failed("The teacher made pairs that are not finite. Raise reflow.sampler.steps.")
        rows = np.empty(len(x0), dtype)
        for key, values in ({"x0": x0, "x1": x1} | unlabelled | condition).items():
            rows[key] = values.cpu()
        return rows.tobytes()

    if world.gather(file.exists())[0]:
        return
    partial, record = file.with_suffix(".partial"), file.with_suffix(".json")
    state: dict[str, Any] = {"rows": 0, "seconds": 0.0}
    with reading(record):
        # A file shorter than its record has lost rows, so it is begun again.
        kept = record.exists() and partial.exists() and not partial.is_symlink()
        if kept and partial.stat().st_size >= 64 + read_json(record)["rows"] * dtype.itemsize:
            state = read_json(record)
    state = world.gather(state)[0]
    chunks = world.map("pairs", chunk, range(state["rows"], n, size))
    if world.leads:
        began = time.perf_counter() - state["seconds"]
        file.parent.mkdir(exist_ok=True)
        if not state["rows"]:
            partial.unlink(missing_ok=True)
        partial.touch()
        with partial.open("r+b") as out:
            write_header(out, dtype, (n,))
            out.truncate(out.seek(out.tell() + state["rows"] * dtype.itemsize))
            saved = time.perf_counter()
            for rows in chunks:
                out.write(rows)
                state["rows"] += len(rows) // dtype.itemsize
                if time.perf_counter() > saved + 1 or state["rows"] == n:
                    out.flush()
                    os.fsync(out.fileno())
                    saved = time.perf_counter()
                    write_json(record, state | {"seconds": saved - began})
        partial.replace(file)
    else:
        deque(chunks, 0)
    world.barrier()
