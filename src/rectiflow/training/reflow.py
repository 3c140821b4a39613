"""Reflow's pairs: a teacher carries source points to the data, and both ends go to disk."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import torch

from rectiflow.data.arrays import write_header
from rectiflow.data.pairs import pair_dtype, random_rows
from rectiflow.data.points import Points
from rectiflow.errors import Failed, require
from rectiflow.files import read_json, write_json
from rectiflow.flows import Flow
from rectiflow.flows.flow import chunk_size
from rectiflow.training.world import World


def require_space(folder: Path, pairs: int, shape: list[int], written: int) -> None:
    needed = pairs * pair_dtype(tuple(shape)).itemsize - written
    free = shutil.disk_usage(folder).free
    require(
        needed < free,
        f"The pairs need {needed / 1e9:,.1f} GB, and the run's disk has {free / 1e9:,.1f} GB free."
        " Lower reflow.pairs, or put the run elsewhere.",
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
    dtype, size = pair_dtype(tuple(teacher.shape)), chunk_size(teacher.shape)

    def chunk(first: int) -> bytes:
        x0, label, generator = teacher.start(name, first, n)
        x1, made = torch.empty_like(x0), len(x0) - round(real_share * len(x0))
        for part, backwards in [(slice(made), False), (slice(made, None), True)]:
            given, found = (x1, x0) if backwards else (x0, x1)
            if not len(given[part]):
                continue
            if backwards:
                index = random_rows(len(real), len(x1) - made, generator)
                x1[part] = real.take(index)
                if label is not None and real.labels is not None:
                    label[part] = real.labels[index]
            labels = None if label is None else label[part]
            found[part] = teacher.solve(given[part], labels, generator, backwards=backwards)[0]
        if not (x0.isfinite().all() and x1.isfinite().all()):
            raise Failed("The teacher made pairs that are not finite. Raise reflow.sampler.steps.")
        rows = np.empty(len(x0), dtype)
        rows["x0"], rows["x1"] = x0.cpu(), x1.cpu()
        rows["label"] = -1 if label is None else label.cpu()
        return rows.tobytes()

    if world.gather(file.exists())[0]:
        return
    partial, record = file.with_suffix(".partial"), file.with_suffix(".json")
    state = read_json(record) if record.exists() and partial.exists() else {"rows": 0, "seconds": 0}
    state = world.gather(state)[0]
    chunks = world.map("pairs", chunk, range(state["rows"], n, size))
    if world.leads:
        began = time.perf_counter() - state["seconds"]
        file.parent.mkdir(exist_ok=True)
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
        for _ in chunks:
            pass
    world.barrier()
