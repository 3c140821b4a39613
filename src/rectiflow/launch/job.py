"""Running one job to its end, and recording how it ended."""

import math
import multiprocessing
import os
import sys
from contextlib import nullcontext, suppress

from omegaconf import OmegaConf
from tabulate import tabulate

from rectiflow.errors import Refused, require
from rectiflow.files import printable, write
from rectiflow.launch.processes import is_leader, launch, own_gpus, started_outside
from rectiflow.reports.summary import number, quality_names, summary
from rectiflow.reports.text import console_text
from rectiflow.runs.folder import Busy, Run
from rectiflow.training.stopping import Stopped


def in_parallel() -> bool:
    """Whether this process is one of a parallel launcher's workers."""
    return multiprocessing.current_process().name != "MainProcess"


def execute(run: Run) -> None:
    try:
        devices = run.settings.trainer.devices
        require(
            not started_outside() or devices in (1, int(os.environ["LOCAL_WORLD_SIZE"])),
            "torchrun or srun sets the number of processes: leave trainer.devices at 1.",
        )
        visible = (
            visible_gpus() if in_parallel() and run.settings.trainer.accelerator != "cpu" else []
        )
        with own_gpus(run.path.parent, visible, devices) if visible else nullcontext() as gpus:
            order = {"folder": str(run.path), "trust": run.trusted}
            launch("rectiflow.training.rounds:train", order, devices, gpus)
    except Busy:
        raise
    except BaseException as error:
        stopped = isinstance(error, Stopped | KeyboardInterrupt)
        if is_leader():
            status = "stopped" if stopped else "refused" if isinstance(error, Refused) else "failed"
            with suppress(OSError):  # A full disk must not hide the error that it caused.
                run.record(status=status, error=None if stopped else str(error) or repr(error))
            if stopped:
                print(
                    f"Stopped. Continue with: rectiflow resume {printable(run.path)}",
                    file=sys.stderr,
                )
        raise


def visible_gpus() -> list[str]:
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [*map(str, range(count))]


def reuse_training(run: Run) -> None:
    """Take the weights of a finished job of the same sweep that differs only in how it samples."""

    def training(run: Run) -> object:
        sampling = ("sampler", "sampling_scheduler", "guidance")
        return OmegaConf.masked_copy(run.config, [str(k) for k in run.config if k not in sampling])

    for file in sorted(run.path.parent.glob("*/report.html")):
        other = Run.open(file.parent)
        if other.results["status"] == "finished" and training(other) == training(run):
            for pattern in (
                "*/pairs.json",
                "*/held_out_pairs.npy",
                "*/training.json",
                "*/early.*",
                "*/weights.*",
            ):
                for source in sorted(other.path.glob(pattern)):
                    write(run.path / source.relative_to(other.path), source.read_bytes())
            return


def chosen_metric(run: Run) -> float:
    """What the job returns to Hydra: `metric` of the last stage, or else that of its job.

    W2 comes last, since on a small table it rewards collapse.
    """
    metrics = run.results["rounds"][-1]["metrics"]
    if name := run.settings.metric:
        require(name in metrics, f"The last stage has no {name}. It has: {', '.join(metrics)}.")
        return float(metrics[name])
    quality = [name for name in quality_names(metrics) if not name.endswith("_floor")]
    names = ["crps", "w1", "detector_auc", "spectrum_error", *quality[-1:]]
    return next((float(metrics[name]) for name in names if name in metrics), math.nan)


def print_summary(run: Run) -> None:
    if not is_leader():
        return
    header, rows = summary(run.results["rounds"])
    cells = [[console_text(number(value)) for value in row] for row in rows]
    print(tabulate(cells, header, disable_numparse=True, stralign="right"))
    print(f"\nRun: {printable(run.path)}\nReport: {printable(run.file('report.html'))}")
