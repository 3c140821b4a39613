"""Starting a job's processes.

Lightning's own launcher would run the command line again, which under a Hydra sweep replays the
sweep. Here the parent starts workers on one task, passes signals on, and reports how they ended.
"""

import atexit
import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from rectiflow.errors import Failed, Refused, require
from rectiflow.files import read_json
from rectiflow.launch import slurm
from rectiflow.runs.folder import Busy
from rectiflow.training.stopping import STOP, Stopped

ERRORS = {kind.__name__: kind for kind in (Busy, Refused)}


def started_outside() -> bool:
    """Whether torchrun or srun started this process as one of several.

    srun's variables are copied to torchrun's names, which the rest of the code reads.
    """
    if "RANK" not in os.environ:
        os.environ.update(slurm.task_variables())
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_leader() -> bool:
    return not started_outside() or os.environ["RANK"] == "0"


def leaders[T](value: T) -> T:
    """The first process's value, on every process that torchrun or srun started."""
    return everyones(value)[0]


def everyones[T](value: T) -> list[T]:
    if not started_outside():
        return [value]
    from rectiflow.training.world import World

    return World.join("cpu").gather(value)


def part_if_different(arguments: list[str]) -> None:
    """srun's tasks make one run if they have one command, and a run each if all differ."""
    if len({*(commands := everyones((*arguments,)))}) == 1:
        return
    require(
        len({*commands}) == len(commands) and "TORCHELASTIC_RUN_ID" not in os.environ,
        "The processes have different arguments. Give all the same to make one run or, under srun,"
        " each its own to make a run each.",
    )
    from torch.distributed import destroy_process_group

    destroy_process_group()
    os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")


def call(task: str, arguments: dict[str, Any]) -> None:
    """Only a process that is ours alone has its allocator and its garbage collector tuned."""
    if own := "RECTIFLOW_OWN_PROCESS" in os.environ:
        keep_freed_memory()
    with STOP.listening(wait=False):
        (imported if own else resolve_name)(task)(**arguments)


@cache
def imported(task: str) -> Any:
    """Imports make a million objects that stay, which the garbage collector need never visit."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000, 10, 1000)
    try:
        return resolve_name(task)
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # Else Triton reports its frozen objects as leaks.
        gc.set_threshold(*usual)


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's activations to the kernel, to fault them in again."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option, size in [(trim_threshold, 2**30), (mmap_threshold, 2**25)]:
            ctypes.CDLL(None).mallopt(option, size)


def launch(task: str, arguments: dict[str, Any], devices: int, gpus: str | None = None) -> None:
    """Run the function named `task` on `devices` processes, which see only `gpus` if given."""
    if started_outside() or (devices == 1 and gpus is None):
        return call(task, arguments)
    threads = int(os.environ.get("OMP_NUM_THREADS") or available_cores())
    with TemporaryDirectory() as folder, STOP.listening(wait=True), ExitStack() as cleanup:
        order = {"task": task, "arguments": arguments, "path": sys.path, "parent": os.getpid()}
        Path(folder, "order.json").write_text(json.dumps(order))
        env = os.environ | {
            "RECTIFLOW_RENDEZVOUS": Path(folder, "rendezvous").as_uri(),
            "RECTIFLOW_OWN_PROCESS": "1",
            "WORLD_SIZE": str(devices),
            "LOCAL_WORLD_SIZE": str(devices),
            "MASTER_ADDR": "127.0.0.1",
            "OMP_NUM_THREADS": str(max(threads // devices, 1)),
            "MKL_NUM_THREADS": str(max(threads // devices, 1)),
            **({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {}),
        }
        workers = []
        for rank in map(str, range(devices)):
            worker = subprocess.Popen(
                [sys.executable, "-m", "rectiflow.launch.worker", folder],
                env=env | {"RANK": rank, "LOCAL_RANK": rank},
            )
            cleanup.callback(worker.wait)
            cleanup.callback(worker.kill)
            workers.append(worker)
        supervise(workers, Path(folder))


def die_with(parent: int) -> None:
    """An orphan must not go on writing to a run that its user believes dead."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def supervise(workers: list[subprocess.Popen[bytes]], folder: Path) -> None:
    told, deadline = False, float("inf")
    while None in (codes := [worker.poll() for worker in workers]) and time.time() < deadline:
        if STOP.signal and not told:
            told = True
            for worker in workers:
                worker.send_signal(signal.SIGTERM)
        # After one has gone, the others get a moment to close their logs. They cannot go on.
        if any(codes):
            deadline = min(deadline, time.time() + (60 if told else 10))
        time.sleep(0.05)
    if not any(codes):
        return
    STOP.check()
    for rank, code in enumerate(codes):
        if code and code < 0 and not (folder / f"{rank}.error").exists():
            raise Failed(f"Worker {rank} was killed by {signal.Signals(-code).name}.")
    # The first error is the cause: later ones only say that a peer has gone.
    errors = sorted((read_json(file) for file in folder.glob("*.error")), key=lambda e: e["time"])
    if not errors:
        raise Failed(f"The workers ended with exit codes {codes}.")
    first = errors[0]
    if first["kind"] == Stopped.__name__:
        raise Stopped(int(first["message"]))
    if first["kind"] in ERRORS:
        raise ERRORS[first["kind"]](first["message"])
    raise Failed(f"Worker {first['rank']} failed: {first['message']}")


@contextmanager
def own_gpus(folder: Path, visible: list[str], count: int) -> Iterator[str]:
    """Wait for `count` GPUs that no other job of the sweep in `folder` holds."""
    shares = [visible[i : i + count] for i in range(0, len(visible) - count + 1, count)] or [
        visible
    ]
    for slot in itertools.cycle(range(len(shares))):
        lock = FileLock(folder / f".gpus_{slot}.lock")
        with suppress(Timeout):
            lock.acquire(timeout=0.05)
            break
    try:
        yield ",".join(shares[slot])
    finally:
        lock.release()
